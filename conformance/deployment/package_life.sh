# What fresh_machine runs, as root, in the machine that it has booted.
# shellcheck shell=bash
trap 'journalctl --no-pager --lines 30 --unit "fimbria*"' EXIT
export DEBIAN_FRONTEND=noninteractive
useradd --create-home reader
echo 'reader ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/reader

# The commands under that heading of the guide, word for word.
follow() {
    awk "/^## /{here = /^## $1\\./} /^\`\`\`/{code = !code; next} here && code" first-steps.md >step
    [ -s step ] && sudo -u reader bash -ex step
}
node() { sudo -u fimbria fimbria "$@"; }
eventually() { for _ in $(seq 600); do "$@" && return; sleep 1; done; false; }
is_done() { node slides list --status 'done' | grep suspicious; }
reports() { curl --silent 'localhost:8042/series?expand' | grep --count '"Modality" : "SR"'; }
process() { systemctl show --property MainPID --value "$1"; }

follow 2
[ "$(systemctl is-enabled fimbria) $(systemctl is-active fimbria)" = "disabled inactive" ]
node check | grep 'runs on onnxruntime'
fimbria tokens add root && exit 1
systemd-analyze verify --man=no fimbria.service fimbria-worker.service
systemd-analyze security fimbria.service fimbria-worker.service | grep Overall
man --where fimbria-restore
follow 3
eventually curl --fail --silent localhost:8042/system
follow 4
follow 5
eventually is_done
follow 6
[ "$(reports)" = 1 ]
curl --fail --silent localhost:8080/readyz

: With no Python, from files
env PATH=/nowhere /usr/bin/fimbria runtime install --system --from /wheels

: A restore
install -d -o fimbria -g fimbria -m 700 /mnt/backup/fimbria
head=$(node backup /mnt/backup/fimbria | grep --only-matching '[0-9]*:.*')
systemctl stop fimbria
mv /var/lib/fimbria/data /mnt/aside
node restore /mnt/backup/fimbria --without-archive
systemctl start fimbria
eventually /usr/share/fimbria/orthanc/send-again 2000-01-01
node audit verify --head "$head"

: An upgrade
dpkg-deb --raw-extract target/debian/*.deb next
sed -i 's/^Version: .*/&.1/' next/DEBIAN/control
dpkg-deb -Znone --build next next.deb
before=$(process fimbria)
dpkg --install next.deb
[ "$(process fimbria)" != "$before" ]
eventually curl --fail --silent localhost:8080/readyz
grep '^send_to = \["pacs"\]' /etc/fimbria/fimbria.toml
is_done
[ "$(reports)" = 1 ]

: A purge, and a new start
dpkg --remove fimbria
[ "$(process fimbria)" = 0 ]
dpkg --purge fimbria
[ -z "$(find /etc -name '*fimbria*')" ]
dpkg --install target/debian/*.deb
[ "$(systemctl is-enabled fimbria)" = disabled ]
node audit verify --head "$head"
is_done
echo "All is as the docs say."
