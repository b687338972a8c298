"""A copy from before another source's correction never undoes it, and no correction is lost."""

import json
from pathlib import Path

import pytest
from pydicom import dcmread

from node.pacs import offer, said, send, standing
from node.samples import CLEAR, copy_with, stained
from node.test_corrections import HASTY
from support.headers import SRGB
from support.processes import LOOPBACK, wait_for
from support.product import analyze

CANNOT_UNDERSTAND = 0xC000
SOURCES = [{"ae_title": title, "address": LOOPBACK} for title in ("PACS", "SCANNER", "GATEWAY")]
WRONG = "SYNTHETIC-0001"
# The first is not copied into results, the second is, and the third identifies a patient.
ADDITIONS = [{"StationName": "GW"}, {"StudyDescription": "GW"}, {"IssuerOfPatientID": "GW"}]


def send_and_correct(node, path, **correction):
    """The scanner sends it, and the archive corrects it. Returns the corrected file."""
    right = copy_with(path, PatientID="RIGHT", **correction)
    for file, source in [(path, "SCANNER"), (right, "PACS")]:
        send(node.port, [file], calling=source)
        node.settled()
    return right


def test_a_stale_copy_is_discarded_whatever_was_added(new_node, new_slide, archive):
    (old,) = new_slide().paths
    with new_node(source=SOURCES) as node:
        right = send_and_correct(node, old)
        copies = [copy_with(old, **added) for added in ADDITIONS]
        for source in ("SCANNER", "GATEWAY"):
            send(node.port, copies, calling=source)
        (view,) = node.settled()
        assert said(archive.reports()) == [(WRONG, "suspicious"), ("RIGHT", "suspicious")]
        discarded = [(it["slide"], it["peer"]["ae_title"]) for it in node.audit("discarded")]
        assert discarded == [(1, "SCANNER")] * 3 + [(1, "GATEWAY")] * 3
        assert len(view["jobs"]) == 2 and list(map(dcmread, node.spooled())) == [dcmread(right)]

        send(node.port, copies[:1], calling="PACS")
        node.settled()
    assert said(standing(archive.reports())) == [(WRONG, "suspicious")]


def test_a_source_that_may_not_correct_can_come_last(new_node, new_slide, archive):
    """The node never saw the old version, so only the configuration tells which is right."""
    (old,) = new_slide().paths
    with new_node(source=[SOURCES[0], SOURCES[2] | {"corrects": False}]) as node:
        send(node.port, [copy_with(old, PatientID="RIGHT")])
        node.settled()
        send(node.port, [old], calling="GATEWAY")
        node.settled()
        assert len(node.audit("discarded")) == 1
    assert said(archive.reports()) == [("RIGHT", "suspicious")]


def test_a_source_that_may_not_correct_can_pass_on_a_correction_first(new_node, new_slide, archive):
    (old,) = new_slide().paths
    right = copy_with(old, PatientID="RIGHT")
    with new_node(source=[SOURCES[0], SOURCES[2] | {"corrects": False}]) as node:
        for path, source in [
            (old, "GATEWAY"),
            (right, "GATEWAY"),
            (right, "PACS"),
            (old, "GATEWAY"),
        ]:
            send(node.port, [path], calling=source)
            node.settled()
    assert said(standing(archive.reports())) == [("RIGHT", "suspicious")]


def test_a_stale_copy_is_discarded_after_the_pixels_have_gone(new_node, new_slide, archive):
    old = copy_with(new_slide().paths[0], PatientSex="M")
    with new_node(source=SOURCES, storage={"keep_pixels_days": 0}, dicom=HASTY) as node:
        for path, source in [
            (old, "SCANNER"),
            (copy_with(old, PatientSex="F"), "PACS"),
            (old, "SCANNER"),
        ]:
            send(node.port, [path], calling=source)
            node.settled()
            wait_for(lambda: not node.spooled(), "the pixels to be deleted")
    assert [it.PatientSex for it in standing(archive.reports())] == ["F"]


def test_the_archive_names_a_patient_where_a_gateway_added_a_case(new_node, new_slide, archive):
    nameless = copy_with(new_slide().paths[0], PatientID="", AccessionNumber="")
    changes = [
        ({}, "PACS"),
        ({"AccessionNumber": "A1"}, "GATEWAY"),
        ({"PatientID": "RIGHT"}, "PACS"),
    ]
    with new_node(source=SOURCES) as node:
        for change, source in changes:
            send(node.port, [copy_with(nameless, **change)], calling=source)
            node.settled()
    assert said(standing(archive.reports())) == [("RIGHT", "suspicious")]


def test_a_copy_from_between_two_corrections_is_stale_too(new_node, new_slide, archive):
    (old,) = new_slide().paths
    with new_node(source=SOURCES) as node:
        between = send_and_correct(node, old)
        send(node.port, [copy_with(between, AccessionNumber="RIGHT-A")])
        node.settled()
        send(node.port, [copy_with(it, StationName="GW") for it in (between, old)], "GATEWAY")
        node.settled()
    (report,) = standing(archive.reports())
    assert (report.PatientID, report.AccessionNumber) == ("RIGHT", "RIGHT-A")
    assert len(archive.reports()) == 3


def test_a_stale_copy_that_also_brings_a_change_is_refused(new_node, new_slide, archive):
    slide = new_slide()
    (old,) = slide.paths
    changes = [
        stained(slide, "p53"),
        {"ImageOrientationSlide": [0, 1, 0, 1, 0, 0]},
        {"PatientName": "Third^Person"},
    ]
    with new_node(source=SOURCES) as node:
        send_and_correct(node, old)
        responses = offer(node.port, [copy_with(old, **it) for it in changes], calling="SCANNER")
        assert [it.Status for it in responses] == [CANNOT_UNDERSTAND] * 3
        assert node.settled()[0]["status"] == "done" and len(node.audit("instance_refused")) == 3
    assert said(archive.reports()) == [(WRONG, "suspicious"), ("RIGHT", "suspicious")]


def test_a_refused_stale_copy_is_no_missing_slide_of_the_wrong_patient(new_node, new_slide):
    slide = new_slide()
    (old,) = slide.paths
    with new_node(source=SOURCES) as node:
        send_and_correct(node, old, StudyInstanceUID="2.25.7")
        (response,) = offer(node.port, [copy_with(old, **stained(slide, "p53"))], "SCANNER")
        assert response.Status == CANNOT_UNDERSTAND
        assert node.ask("summary")["missing"] == []


def test_a_stale_copy_after_the_slide_was_split_and_joined(new_node, new_slide, archive):
    old = new_slide(CLEAR, parts=2).paths
    with new_node(source=SOURCES, dicom=HASTY) as node:
        send(node.port, old, calling="SCANNER")
        node.settled()
        for path, slides in zip(old[::-1], (2, 1), strict=True):
            send(node.port, [copy_with(path, StudyInstanceUID="2.25.7")])
            assert len(node.settled(slides)) == slides
        before = len(archive.reports())
        send(node.port, [*old, *(copy_with(it, StationName="GW") for it in old)], "GATEWAY")
        assert len(node.audit("discarded")) == 4 and len(node.settled()) == 1
    assert len(archive.reports()) == before
    assert [it.StudyInstanceUID for it in standing(archive.reports())] == ["2.25.7"]


@pytest.mark.parametrize("added", ADDITIONS[1:], ids=lambda added: next(iter(added)))
def test_what_a_gateway_added_blocks_no_correction(added, new_node, new_slide, archive):
    """The archive's own copy never had the addition."""
    (old,) = new_slide().paths
    with new_node(source=SOURCES) as node:
        send(node.port, [old])
        send(node.port, [copy_with(old, **added)], calling="GATEWAY")
        node.settled()
        send(node.port, [copy_with(old, PatientID="RIGHT")])
        node.settled()
    assert said(standing(archive.reports())) == [("RIGHT", "suspicious")]


def misplace_frames(dataset):
    """Those of the top row change places."""
    left, right, *_ = dataset.PerFrameFunctionalGroupsSequence
    places = left.PlanePositionSlideSequence, right.PlanePositionSlideSequence
    right.PlanePositionSlideSequence, left.PlanePositionSlideSequence = places


def swap_red_and_green(dataset):
    swapped = SRGB.replace(b"rXYZ", b"????").replace(b"gXYZ", b"rXYZ").replace(b"????", b"gXYZ")
    dataset.OpticalPathSequence[0].ICCProfile = swapped


@pytest.mark.parametrize("spoil", [misplace_frames, swap_red_and_green])
def test_corrected_positions_and_colours_are_kept_and_analysed(
    spoil, new_node, new_slide, archive, model, tmp_path
):
    slide, wrong = new_slide(sparse=True), tmp_path / "wrong.dcm"
    dataset = dcmread(slide.paths[0])
    spoil(dataset)
    dataset.save_as(wrong)
    with new_node(source=SOURCES, dicom=HASTY) as node:
        for path, source in [(wrong, "SCANNER"), (slide.paths[0], "PACS"), (wrong, "SCANNER")]:
            send(node.port, [path], calling=source)
            (view,) = node.settled()
        assert list(map(dcmread, node.spooled())) == [dcmread(slide.paths[0])]
        assert len(node.audit("corrected")) == len(node.audit("discarded")) == 1
    jobs = [(job["cause"], job["state"]) for job in view["jobs"]]
    assert jobs == [("first", "superseded"), ("correction", "current")]
    found = json.loads((Path(view["jobs"][1]["folder"]) / "result.json").read_text())
    assert found["objects"] == analyze(slide.folder, model, tmp_path / "out").only()["objects"]
    assert standing(archive.reports()) == archive.reports()[1:]
