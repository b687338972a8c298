"""A thumbnail or a base level that comes after the analysis."""

import shutil
import subprocess
from pathlib import Path

import pytest

from node.pacs import send, standing, verdict
from node.samples import CLEAR, LESION_AT_TOP
from node.test_corrections import HASTY
from node.test_late_base_level import LESION_UM, current_folder, rings
from support.drawing import EPITHELIUM
from support.harm import as_thumbnail, paint
from support.needs import tool, unavailable
from support.processes import wait_for


def jobs(view):
    return [(job["cause"], job["state"], job["verdict"]) for job in view["jobs"]]


def send_one_by_one(node, slide):
    for path in slide.save(slide.folder).paths:
        send(node.port, [path])
        (view,) = node.settled()
    return view


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
def test_a_late_thumbnail_withdraws_an_all_clear(sparse, new_node, new_slide, archive):
    slide = new_slide(LESION_AT_TOP, levels=(1, 4), sparse=sparse)
    analysed, coarse = slide.instances
    paint(analysed, LESION_AT_TOP.lesions[0].boxes[0], EPITHELIUM)
    as_thumbnail(coarse)
    with new_node(dicom=HASTY) as node:
        view = send_one_by_one(node, slide)
    assert jobs(view) == [
        ("first", "superseded", "not_suspicious"),
        ("late_instance", "current", "not_assessed"),
    ]
    assert list(map(verdict, standing(archive.reports()))) == ["not_assessed"]


def test_a_late_thumbnail_that_agrees_adds_no_report(new_node, new_slide, archive):
    with new_node() as node:
        view = send_one_by_one(node, new_slide(CLEAR, extras=("THUMBNAIL",)))
    assert [state for _, state, _ in jobs(view)] == ["current", "withheld"]
    assert view["status"] == "done" and list(map(verdict, archive.reports())) == ["not_suspicious"]


def test_outlines_are_rescaled_once_there_is_room(new_node, new_slide, tmp_path):
    """The job's folder gets a small file system of its own, so that the ledger still has room."""
    base, level = new_slide(spacing_um=0.25, levels=(1, 4), codec="native").paths
    with new_node() as node:
        send(node.port, [level])
        folder = current_folder(node)
        copy = shutil.copytree(folder, tmp_path / "copy")
        script = 'mount -t tmpfs -o size=1m tmpfs "$0" && cp "$1"/* "$0" && shift && exec "$@"'
        isolate = [tool("unshare", "util-linux"), "--map-root-user", "--mount"]
        node.launcher = [*isolate, "sh", "-c", script, folder, copy]
        if subprocess.run([*node.launcher, "true"], check=False).returncode:
            unavailable("needs a mount namespace")
        node.restart()
        folder = Path(f"/proc/{node.pid}/root/{folder}")

        def extents():
            return [[*ring.min(0), *ring.max(0)] for ring in rings(folder)]

        (folder / "filler").write_bytes(bytes(shutil.disk_usage(folder).free))
        send(node.port, [base])
        wait_for(lambda: "No space left" in node.log_text(), "the rescaling to fail")
        assert extents() == [pytest.approx(LESION_UM)] * 2
        # The failure holds up no other slide.
        send(node.port, new_slide().paths)
        node.settled(2)
        (folder / "filler").unlink()
        wait_for(lambda: extents() == [pytest.approx(LESION_UM * 4)] * 2, "the new outlines")
