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
is_done() { node slides list --status 'done' | grep 'not.assessed'; }
reports() { curl --silent 'localhost:8042/series?expand' | grep --count '"Modality" : "SR"'; }
process() { systemctl show --property MainPID --value "$1"; }

follow 2
[ "$(systemctl is-enabled fimbria) $(systemctl is-active fimbria)" = "disabled inactive" ]
node check | grep 'runs on onnxruntime'
fimbria tokens add root && exit 1
systemd-analyze verify fimbria.service fimbria-worker.service
systemd-analyze security fimbria.service fimbria-worker.service | grep Overall
man --where fimbria-restore
follow 3
eventually curl --fail --silent --output /dev/null localhost:8042/system
storescu --propose-jpeg8 localhost 4242 /usr/share/fimbria/sample-slide/level-4.dcm && exit 1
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
sudo -u fimbria /usr/share/fimbria/orthanc/ask-orthanc export-reports /var/lib/fimbria/exported
node restore /mnt/backup/fimbria --reports /var/lib/fimbria/exported
systemctl start fimbria
eventually /usr/share/fimbria/orthanc/ask-orthanc send-again --since 2000-01-01
node audit verify --head "$head"

: A worker
systemd-run nats-server --addr 127.0.0.1 --jetstream --store_dir /tmp/queue
install -d -o fimbria -g fimbria -m 700 /srv/store
printf 'scratch_dir = "/var/cache/fimbria-worker"\nmodels = ["demo"]\n' >/etc/fimbria/worker.toml
printf '[cluster.broker]\nurl = "nats://127.0.0.1:4222"\n[cluster.store]\nfolder = "/srv/store"\n' |
    tee --append /etc/fimbria/{fimbria,worker}.toml
for folder in /run/systemd/system/fimbria{,-worker}.service.d; do
    mkdir -p "$folder"
    printf '[Service]\nReadWritePaths=/srv/store\n' >"$folder/store.conf"
done
systemctl daemon-reload
systemctl restart fimbria
eventually node worker --config /etc/fimbria/worker.toml --check
systemctl enable --now fimbria-worker
node slides rerun 1
eventually is_done
[ "$(reports)" = 2 ]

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
[ "$(reports)" = 2 ]

: A purge, and a new start
dpkg --remove fimbria
[ "$(process fimbria) $(process fimbria-worker)" = "0 0" ]
rm /etc/fimbria/worker.toml
dpkg --purge fimbria
[ -z "$(find /etc -name '*fimbria*')" ]
dpkg --install target/debian/*.deb
[ "$(systemctl is-enabled fimbria)" = disabled ]
node audit verify --head "$head"
is_done
echo "All is as the docs say."
