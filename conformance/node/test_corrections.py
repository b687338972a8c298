"""News that comes in pieces, late, or while results are on their way."""

import threading

import pytest

from node.pacs import SUCCESS, predecessors, send, verdict
from node.samples import CLEAR, LESION_AT_BOTTOM
from support.edits import assign, everywhere, identity_of
from support.headers import Identity, specimen

MOVED = {"StudyInstanceUID": "2.25.7", "PatientID": "RIGHT"}
HASTY = {"quiet_s": 0.3, "deadline_s": 0.3}


def corrected(slide, **attributes):
    everywhere(**attributes)(slide)
    return slide.save(slide.folder).paths


def is_delivering(view):
    return view["status"] == "delivering"


def current(view):
    return [job["verdict"] for job in view["jobs"] if job["state"] == "current"]


def let_the_outbox_run(node, new_slide, archive):
    """Starts the archive, and sees a later slide delivered. Returns what else was."""
    archive.start()
    later, number = new_slide(), node.slides()[-1]["id"] + 1
    send(node.port, later.paths)
    node.until(lambda view: view["status"] == "done", number)
    return [it for it in archive.stored() if it.StudyInstanceUID != later.options.study_uid]


def test_a_new_level_in_the_middle_of_a_correction(new_node, new_slide, archive):
    slide = new_slide(spacing_um=0.5, levels=(1, 2, 4))
    archive.stop()
    with new_node() as node:
        send(node.port, slide.paths[:2])
        node.until(is_delivering)
        base, *others = corrected(slide, **MOVED)
        send(node.port, others)
        assert [view["status"] for view in node.settled()] == ["held"]
        assert let_the_outbox_run(node, new_slide, archive) == []
        send(node.port, [base])
        view, _ = node.settled(2)
    assert (view["instances"], current(view)) == (3, ["suspicious"])
    assert [it.PatientID for it in archive.reports()[1:]] == ["RIGHT"]


def test_a_slide_of_a_thumbnail_alone_follows_its_correction(new_node, new_slide, archive):
    slide = new_slide(extras=("THUMBNAIL",))
    with new_node(dicom=HASTY) as node:
        send(node.port, slide.paths[1:])
        node.settled()
        level, thumbnail = corrected(slide, PatientID="RIGHT")
        for path in (thumbnail, level):
            send(node.port, [path])
            node.settled()
    _, *later = archive.reports()
    found = [(report.PatientID, verdict(report).lower()) for report in later]
    assert found == [("RIGHT", "not_assessed"), ("RIGHT", "suspicious")]


@pytest.mark.parametrize("order", [1, -1], ids=["thumbnail last", "thumbnail first"])
def test_a_thumbnail_that_is_not_corrected_gets_no_report(order, new_node, new_slide, archive):
    slide = new_slide(extras=("THUMBNAIL",))
    with new_node() as node:
        send(node.port, slide.paths[::order])
        node.settled()
        send(node.port, corrected(slide, **MOVED)[:1])
        (view,) = node.settled()
    said = [(report.PatientID, verdict(report)) for report in archive.reports()]
    assert said == [("SYNTHETIC-0001", "suspicious"), ("RIGHT", "suspicious")]
    assert view["study_uid"] == MOVED["StudyInstanceUID"]


def test_parts_that_a_correction_brings_together_are_one_slide(new_node, new_slide, archive):
    slide = new_slide(CLEAR, parts=2)
    with new_node() as node:
        send(node.port, slide.paths[:1])
        send(node.port, corrected(slide, StudyInstanceUID="2.25.7")[::-1])
        assert len(node.settled()) == 1
    assert list(map(verdict, archive.reports())) == ["not_suspicious"]


def test_slides_that_rejoin_have_one_result_that_supersedes_all(new_node, new_slide, archive):
    slide = new_slide(CLEAR, parts=2)
    with new_node(dicom=HASTY) as node:
        send(node.port, slide.paths)
        node.settled()
        first, second = corrected(slide, StudyInstanceUID="2.25.7")
        send(node.port, [first])
        assert list(map(current, node.settled(2))) == [["not_assessed"]] * 2
        send(node.port, [second])
        (view,) = node.settled()
    *earlier, last = archive.reports()
    assert current(view) == [verdict(last)] == ["not_suspicious"]
    assert {job["state"] for job in view["jobs"][:-1]} == {"superseded"}
    assert predecessors(last) >= {report.SOPInstanceUID for report in earlier}


def test_a_report_cites_the_last_that_the_archive_has(new_node, new_slide, archive):
    slide = new_slide()
    with new_node() as node:
        send(node.port, slide.paths)
        node.settled()
        archive.stop()
        for jobs, patient_id in [(2, "CLOSER"), (3, "RIGHT")]:
            send(node.port, corrected(slide, PatientID=patient_id))
            node.until(lambda view, n=jobs: is_delivering(view) and len(view["jobs"]) == n)
        archive.start()
        node.settled()
    first, last = archive.reports()
    assert last.PatientID == "RIGHT" and first.SOPInstanceUID in predecessors(last)


def test_a_report_does_not_follow_overlays_that_a_correction_overtook(new_node, new_slide, archive):
    slide, began, resume = new_slide(), threading.Event(), threading.Event()

    def dawdle(_):
        began.set()
        resume.wait(180)
        return SUCCESS

    archive.answer = dawdle
    with new_node() as node:
        send(node.port, slide.paths)
        assert began.wait(180)
        send(node.port, corrected(slide, PatientID="RIGHT"))
        resume.set()
        node.settled()
    assert [report.PatientID for report in archive.reports()] == ["RIGHT"]


def test_only_the_source_that_corrected_can_undo_it(new_node, new_slide, archive, tmp_path):
    sources = [{"ae_title": title, "address": "127.0.0.1"} for title in ("PACS", "SCANNER")]
    slide, old = new_slide(), tmp_path / "old.dcm"
    old.write_bytes(slide.paths[0].read_bytes())
    with new_node(source=sources) as node:
        steps = [([old], "SCANNER"), (corrected(slide, PatientID="RIGHT"), "PACS")]
        for paths, source in [*steps, ([old], "SCANNER")]:
            send(node.port, paths, calling=source)
            node.settled()
        assert len(archive.reports()) == 2 and len(node.audit("discarded")) == 1
        send(node.port, [old])
        node.settled()
    ids = [report.PatientID for report in archive.reports()]
    assert ids == ["SYNTHETIC-0001", "RIGHT", "SYNTHETIC-0001"]


@pytest.mark.parametrize(
    "other",
    [{"IssuerOfPatientID": "B"}, {"PatientName": "Other^Person"}, {"PatientBirthDate": "19991231"}],
    ids=lambda other: next(iter(other)),
)
def test_one_id_for_two_people_holds_the_slide_and_its_results(other, new_node, new_slide, archive):
    slide = new_slide(spacing_um=0.5, levels=(1, 2, 4))
    everywhere(IssuerOfPatientID="A")(slide)
    assign(slide.instances[2].dataset, **other)
    archive.stop()
    with new_node() as node:
        send(node.port, slide.save(slide.folder).paths[:2])
        node.until(is_delivering)
        send(node.port, slide.paths[2:])
        assert node.settled()[0]["status"] == "held"
        assert let_the_outbox_run(node, new_slide, archive) == []


def test_a_flag_that_cannot_follow_a_correction_is_held(new_node, new_slide, archive):
    slide = new_slide()
    restained = specimen(Identity(**identity_of(slide) | {"stains": ("p53",)}))
    with new_node() as node:
        send(node.port, slide.paths)
        node.settled()
        send(node.port, corrected(slide, SpecimenDescriptionSequence=[restained]))
        (view,) = node.settled()
        assert view["status"] == "held" and "did not confirm the flag" in view["reason"]
        node.ask("dismiss", 1)
        assert "outdated" in node.command("slides", "resend", 1).stderr
    assert list(map(verdict, archive.reports())) == ["suspicious"]


def test_the_first_piece_of_a_sparse_level_waits_for_more(new_node, new_slide, archive):
    slide = new_slide(LESION_AT_BOTTOM, sparse=True, parts=2)
    marks = [it.keyword for it in slide.instances[0].dataset if "Concatenation" in it.keyword]
    first, second = corrected(slide, **dict.fromkeys(marks))
    with new_node() as node:
        send(node.port, [first])
        node.until(lambda view: "More parts" in (view["reason"] or ""))
        send(node.port, [second])
        node.restart(dicom=HASTY)
        node.settled()
    assert list(map(verdict, archive.reports())) == ["suspicious"]


def test_an_all_clear_stays_while_a_level_has_not_been_seen(new_node, new_slide, archive):
    level = new_slide(CLEAR, parts=2)
    base = new_slide(CLEAR, spacing_um=0.5, **identity_of(level))
    archive.stop()
    with new_node(dicom=HASTY) as node:
        send(node.port, base.paths)
        node.until(is_delivering)
        node.restart(dicom={"quiet_s": 3600, "deadline_s": 3600})
        send(node.port, level.paths[:1])
        assert let_the_outbox_run(node, new_slide, archive) == []
        send(node.port, level.paths[1:])
        node.settled(2)
    assert list(map(verdict, archive.reports())) == ["suspicious", "not_suspicious"]
