// A login link carries its token after #, which the browser sends nowhere.
const token = location.hash.slice(1);
if (token) {
  history.replaceState(null, "", location.pathname + location.search);
  const form = document.querySelector("form");
  form.token.value = token;
  form.submit();
}
