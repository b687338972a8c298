// Builds elements. Text only ever becomes text nodes, so nothing from a slide can be markup.

/** `h("a.quiet", {href, onclick}, "text", child)`. Absent and false children are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

const drawn = new WeakMap();

/** Refills `element` only if `state` has changed, and gives the focus back to its `data-key`. */
export function update(element, state, draw) {
  const signature = JSON.stringify(state);
  if (drawn.get(element) === signature) return;
  drawn.set(element, signature);
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  const opened = [...element.querySelectorAll("details[open]")].map((it) => it.dataset.name);
  const { scrollTop } = element;
  fill(element, draw(state));
  for (const it of element.querySelectorAll("details")) it.open = opened.includes(it.dataset.name);
  element.scrollTop = scrollTop;
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

/** Keeps a name in a right-to-left script from reordering the words round it. */
export const foreign = (text) => h("bdi", text);

export const chip = (tone, text) => h(`span.chip.${tone}`, text);

export const empty = (title, advice) => h("div.empty", h("strong", title), advice && h("p", advice));

export function progressBar({ name, done, total }) {
  const bar = h("progress", { max: total || 1, value: done, "aria-label": name });
  return h("span.progress", bar, `${name} ${Math.floor((100 * done) / (total || 1))} %`);
}

let toastTimer;

export function toast(text, isProblem = false) {
  const element = document.getElementById("toast");
  element.textContent = text;
  element.className = isProblem ? "shown problem" : "shown";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.className = ""), isProblem ? 10000 : 3000);
}
