"""Damaged results, a full disk and a stop: what leaves is sound, and leaves once."""

import shutil
import threading
from collections import Counter
from pathlib import Path

import pytest

from node.pacs import SUCCESS, predecessors, send, standing, verdict
from node.test_corrections import is_delivering
from node.test_storage import AT_ONCE, on_a_small_disk
from support.processes import wait_for


def result_file(view, name):
    (path,) = Path(view["jobs"][-1]["folder"]).glob(name)
    return path


def reword(path):
    """The file stays valid DICOM of the same length."""
    path.write_bytes(path.read_bytes().replace(b"SYNTHETIC-0001", b"SYNTHETIC-0007"))


def times_stored(archive):
    return list(Counter(it.SOPInstanceUID for it in archive.stored()).values())


@pytest.mark.parametrize(("name", "harm"), [("report.dcm", reword), ("probability-*", Path.unlink)])
def test_a_damaged_result_is_made_again(name, harm, new_node, new_slide, archive):
    archive.stop()
    with new_node() as node:
        send(node.port, new_slide().paths)
        view = node.until(is_delivering)
        assert node.stop() == 0
        harm(path := result_file(view, name))
        archive.start()
        (view,) = node.start().settled()
        assert [it.PatientID for it in archive.stored()] == ["SYNTHETIC-0001"] * 3
        (entry,) = node.audit("result_damaged")
    assert entry["job"] == 1 and path.name in entry["detail"]
    jobs = [(job["cause"], job["state"]) for job in view["jobs"]]
    assert jobs == [("first", "superseded"), ("damaged_result", "current")]
    assert view["status"] == "done" and list(map(verdict, archive.reports())) == ["suspicious"]


def test_without_pixels_a_damaged_result_holds_the_slide(new_node, new_slide, archive):
    slide = new_slide()
    with new_node(**AT_ONCE) as node:
        send(node.port, slide.paths)
        reword(result_file(node.until(lambda view: not view["spooled_bytes"]), "report.dcm"))
        node.ask("resend", 1)
        (view,) = node.settled()
        assert times_stored(archive) == [1] * 3
        assert view["status"] == "held" and "Send the whole slide again" in view["reason"]
        node.ask("retry", 1)
        assert node.settled()[0]["status"] == "held"
        send(node.port, slide.paths)
        assert node.settled()[0]["status"] == "done"
    first, second = archive.reports()
    assert standing([first, second]) == [second] and predecessors(second) == {first.SOPInstanceUID}
    assert (second.PatientID, verdict(second)) == ("SYNTHETIC-0001", "suspicious")


def test_a_full_disk_repeats_no_delivery(new_node, new_slide, archive):
    node = new_node(storage={"min_free_mb": 0})
    disk = on_a_small_disk(node, 8)

    def fill(dataset):
        if dataset.Modality == "SR" and not archive.reports():
            (disk() / "filler").write_bytes(bytes(shutil.disk_usage(disk()).free))
        return SUCCESS

    archive.answer = fill
    with node:
        send(node.port, new_slide().paths)
        wait_for(lambda: node.log_text().count("is full") >= 2, "a second try to note the delivery")
        (disk() / "filler").unlink()
        send(node.port, new_slide().paths)
        wait_for(lambda: len(standing(archive.reports())) == 2, "a later slide's report")
    assert times_stored(archive) == [1] * 6


def test_a_stop_during_a_slow_send_repeats_nothing_that_was_stored(new_node, new_slide, archive):
    began, stopped = threading.Event(), threading.Event()

    def dawdle(dataset):
        if dataset.Modality == "SR":
            began.set()
            stopped.wait(180)
        return SUCCESS

    archive.answer = dawdle
    with new_node() as node:
        send(node.port, new_slide().paths)
        assert began.wait(180)
        try:
            assert node.stop() == 0
        finally:
            stopped.set()
        assert node.start().settled()[0]["status"] == "done"
    # The node never heard that the report was stored.
    assert times_stored(archive)[:2] == [1, 1] and len(times_stored(archive)) == 3
    archive.assert_repeats_are_identical()


def test_a_destination_with_nothing_to_send_is_seen_to_return(new_node, new_slide, archive):
    def outage():
        return node.ask("summary")["destinations"]["pacs"]["outage"]

    archive.stop()
    with new_node() as node:
        send(node.port, new_slide().paths)
        wait_for(outage, "the outage")
        node.ask("dismiss", 1)
        failures = outage()["failures"]
        wait_for(lambda: outage()["failures"] > failures + 1, "probes that fail")
        archive.start()
        wait_for(lambda: not outage(), "the outage to end")
    assert not archive.arrivals
