"""When the node takes a slide to be whole, and what it does when more comes after that."""

import socket
import threading
import time
from datetime import datetime

import pytest

from node.pacs import predecessor, send, verdict
from node.samples import CLEAR, LESION_AT_BOTTOM, LESION_AT_TOP
from support.dcmtk import storescu
from support.drawing import EPITHELIUM, Box, Drawing
from support.edits import everywhere, identity_of
from support.headers import new_uid
from support.processes import LOOPBACK, wait_for


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("options", "sent", "timer"),
    [
        ({"spacing_um": 0.5}, 1, "quiet_s"),
        ({"sparse": True, "parts": 2, "state_total": False}, 2, "quiet_s"),
        ({"parts": 2}, 1, "deadline_s"),
        ({"spacing_um": 2.0}, 1, "deadline_s"),
    ],
    ids=["only a finer level", "no stated total", "a part missing", "too coarse"],
)
def test_structure_chooses_the_timer(options, sent, timer, new_node, new_slide, archive):
    timers = {"quiet_s": 1000, "deadline_s": 2000}
    with new_node(dicom=timers) as node:
        send(node.port, new_slide(**options).paths[:sent])
        node.until(lambda view: f"{timers[timer]} s" in (view["reason"] or ""))
        assert not archive.arrivals
        node.restart(dicom={timer: 0.3})
        assert node.settled()[0]["status"] == "done"
    assert len(archive.reports()) == 1


@pytest.mark.parametrize(("coarser", "waits"), [(4, False), (16, True)])
def test_only_a_level_that_can_vouch_ends_the_wait_for_pieces(coarser, waits, new_node, new_slide):
    """A frame of 96 pixels is 24 in one level, and too few to judge in the other."""
    corner = Drawing(192, 192, tissue=((Box(8, 8, 64, 64), EPITHELIUM),))
    with new_node() as node:
        send(node.port, new_slide(corner, sparse=True, omit_glass=True, levels=(1, coarser)).paths)
        if waits:
            view = node.until(lambda view: view["instances"] == 2 and view["reason"])
            assert "More parts" in view["reason"] and view["jobs"] == []
        else:
            assert node.settled()[0]["status"] == "done"


def test_parts_come_in_any_order_over_many_associations(new_node, new_slide, archive):
    slide = new_slide(LESION_AT_BOTTOM, parts=4)
    with new_node() as node:
        for part in (3, 0, 2):
            send(node.port, [slide.paths[part]])
            node.until(lambda view: view["reason"])
        send(node.port, [slide.paths[1]])
        (view,) = node.settled()
    assert len(view["jobs"]) == 1
    assert [verdict(report) for report in archive.reports()] == ["suspicious"]


def test_an_operator_need_not_wait_for_the_deadline(new_node, new_slide, archive):
    with new_node() as node:
        send(node.port, new_slide(CLEAR, parts=2).paths[:1])
        node.until(lambda view: view["reason"])
        node.ask("rerun", 1)
        node.settled()
    assert list(map(verdict, archive.reports())) == ["not_assessed"]


def test_timers_do_not_run_while_the_node_is_down(new_node, new_slide):
    with new_node() as node:
        send(node.port, new_slide(parts=2).paths[:1])
        node.kill()
        time.sleep(1.5)
        node.configure(dicom={"deadline_s": 1.5})
        node.start()
        (view,) = node.settled()
        started = node.audit("started")[-1]
    assert seconds(view["jobs"][0]["created"]) - seconds(started["time"]) >= 1.49


def relay(listener, port, limit, resume):
    """Passes on one connection, but holds the sender's bytes past `limit` until `resume`."""

    def pump(source, sink, limit):
        while chunk := source.recv(4096):
            sink.sendall(chunk)
            if (limit := limit - len(chunk)) < 0:
                resume.wait()
        sink.shutdown(socket.SHUT_WR)

    with listener.accept()[0] as sender, socket.create_connection((LOOPBACK, port)) as node:
        back = threading.Thread(target=pump, args=(node, sender, float("inf")))
        back.start()
        pump(sender, node, limit)
        back.join()


def test_a_slide_is_not_calm_while_one_of_its_instances_is_arriving(new_node, new_slide, archive):
    slide = new_slide(CLEAR, spacing_um=0.25, levels=(1, 8), codec="native")
    base, coarse = slide.paths
    resume = threading.Event()
    with new_node(dicom={"quiet_s": 0.2, "deadline_s": 0.2}) as node:
        listener = socket.create_server((LOOPBACK, 0))
        proposal = (listener.getsockname()[1], [base], "--propose-little")
        threads = [
            threading.Thread(target=relay, args=(listener, node.port, 1_000_000, resume)),
            threading.Thread(target=storescu, args=proposal),
        ]
        for thread in threads:
            thread.start()
        try:
            scratch = node.data / "scratch"
            wait_for(lambda: any(it.stat().st_size > 500_000 for it in scratch.iterdir()), "bytes")
            send(node.port, [coarse])
            # Another slide is not held up, and outlasts the first one's deadline.
            send(node.port, new_slide().paths)
            node.until(lambda view: view["status"] == "done", slide=2)
            assert node.slides()[0]["jobs"] == []
        finally:
            resume.set()
            for thread in threads:
                thread.join()
            listener.close()
        node.settled(2)
    assert [verdict(report) for report in archive.reports()] == ["suspicious", "not_suspicious"]


@pytest.mark.parametrize(
    ("drawing", "verdicts"),
    [
        (LESION_AT_BOTTOM, ["not_assessed", "suspicious"]),
        (CLEAR, ["not_assessed", "not_suspicious"]),
        (LESION_AT_TOP, ["suspicious"]),
    ],
    ids=["flags", "clears", "changes nothing"],
)
def test_a_late_part(drawing, verdicts, new_node, new_slide, archive):
    top, bottom = new_slide(drawing, parts=2).paths
    with new_node(dicom={"deadline_s": 0.3}) as node:
        send(node.port, [top])
        node.settled()
        send(node.port, [bottom])
        (view,) = node.settled()
    reports = archive.reports()
    assert [verdict(report) for report in reports] == verdicts
    assert list(map(predecessor, reports)) == [None, *(it.SOPInstanceUID for it in reports[:-1])]
    assert [job["state"] for job in view["jobs"]].count("current") == 1


def test_a_late_level_never_withdraws_a_flag_not_even_with_a_correction(
    new_node, new_slide, archive
):
    base = new_slide(spacing_um=0.5)
    level = new_slide(CLEAR, **identity_of(base))
    with new_node(dicom={"quiet_s": 0.3}) as node:
        send(node.port, base.paths)
        node.settled()
        send(node.port, level.paths)
        (view,) = node.settled()
        states = [(job["state"], job["verdict"]) for job in view["jobs"]]
        assert states == [("current", "suspicious"), ("withheld", "not_assessed")]
        for slide in (base, level):
            everywhere(PatientID="SYNTHETIC-0002")(slide)
            send(node.port, slide.save(slide.folder).paths)
        assert node.settled()[0]["status"] == "done"
    said = [(report.PatientID, verdict(report)) for report in archive.reports()]
    assert said == [("SYNTHETIC-0001", "suspicious"), ("SYNTHETIC-0002", "suspicious")]


@pytest.mark.parametrize("new", ["series_uid", "pyramid_uid"])
def test_a_rescan_is_a_slide_of_its_own_and_supersedes_nothing(new, new_node, new_slide, archive):
    first = new_slide()
    changes = {new: new_uid(), "acquisition_uid": new_uid()}
    rescan = new_slide(CLEAR, **identity_of(first) | changes)
    with new_node() as node:
        send(node.port, first.paths)
        node.settled()
        send(node.port, rescan.paths)
        views = node.settled(2)
    assert [[job["state"] for job in view["jobs"]] for view in views] == [["current"]] * 2
    said = [(verdict(report), predecessor(report)) for report in archive.reports()]
    assert said == [("suspicious", None), ("not_suspicious", None)]


def test_levels_in_series_of_their_own_are_one_slide(new_node, new_slide, archive):
    slide = new_slide(levels=(1, 2, 4), extras=("THUMBNAIL",))
    everywhere(SeriesInstanceUID=new_uid)(slide)
    with new_node() as node:
        send(node.port, slide.save(slide.folder).paths[::-1])
        (view,) = node.settled()
    assert (view["instances"], len(archive.reports())) == (4, 1)
