"""`analyze` on a disk that is really full."""

import json
import subprocess

from support.needs import fimbria_binary, tool, unavailable
from support.product import HANG_S, environment

# In a mount namespace: one run with room, then one for each number of free KiB. Each leaves a copy.
RUNS = """
disk=$1 copies=$2 rooms=$3; shift 3
mount -t tmpfs -o size=8m tmpfs "$disk" || exit 77
for room in plenty $rooms; do
    rm -f "$disk/filler"
    [ -z "$AFRESH" ] || rm -rf "$disk/out"
    if [ "$room" != plenty ]; then
        cat /dev/zero >"$disk/filler" 2>/dev/null
        truncate --size "-${room}K" "$disk/filler"
    fi
    "$@" --out "$disk/out" 2>"$copies/$room.stderr"
    echo $? >"$copies/$room.exit"
    cp -r "$disk/out" "$copies/$room"
done
"""
# The first have room for nothing, or for a report that says "not assessed". The last has enough.
ROOMS_KIB = [0, 8, 16, 32, 64, 128, 4096]


def run_in_each_room(slide, bundle, tmp_path, **variables):
    (disk := tmp_path / "disk").mkdir()
    isolate = [tool("unshare", "util-linux"), "--map-root-user", "--mount"]
    script = ["sh", "-c", RUNS, "sh", disk, tmp_path, " ".join(map(str, ROOMS_KIB))]
    analysis = [fimbria_binary(), "analyze", slide.folder, "--model", bundle]
    variables = environment(tmp_path) | variables
    subprocess.run([*isolate, *script, *analysis], env=variables, timeout=HANG_S)
    if not (tmp_path / "plenty.exit").exists():
        unavailable("needs a mount namespace")


def test_a_first_run_with_no_room_for_the_flag_gives_no_result(suspicious_slide, bundle, tmp_path):
    run_in_each_room(suspicious_slide, bundle, tmp_path, AFRESH="yes")
    for room in ROOMS_KIB[:-1]:
        assert int((tmp_path / f"{room}.exit").read_text()) == 1
        assert not list((tmp_path / str(room)).rglob("result.json"))
        assert "The disk is full" in (tmp_path / f"{room}.stderr").read_text()


def test_the_earlier_result_stands_until_the_new_one_is_whole(suspicious_slide, bundle, tmp_path):
    run_in_each_room(suspicious_slide, bundle, tmp_path)

    def after(room):
        (folder,) = (tmp_path / str(room)).glob("*/")
        files = {path.name: path.read_bytes() for path in folder.iterdir()}
        assert json.loads(files["result.json"])["verdict"] == "suspicious"
        assert ",suspicious," in next(folder.parent.glob("*.csv")).read_text().replace('"', "")
        return int((tmp_path / f"{room}.exit").read_text()), files

    _, first = after("plenty")
    for room in ROOMS_KIB[:-1]:
        assert after(room) == (1, first)
        assert "No space left" in (tmp_path / f"{room}.stderr").read_text()
    exit_code, last = after(ROOMS_KIB[-1])
    assert (exit_code, last.keys()) == (0, first.keys()) and last != first
