"""Reviews stand beside a result, and become hard examples."""

import csv
import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from console.client import READER
from console.samples import with_lesion
from console.test_pictures import corners
from node.pacs import send
from node.samples import CLEAR
from support.drawing import LESIONS, Box, Drawing, Lesion
from support.edits import everywhere
from support.headers import decimal
from support.processes import wait_for

JSON = "application/json"
BOXES = {0.9: Box(32, 32, 32, 32), 0.6: Box(112, 128, 48, 32)}
TWO = Drawing(192, 192, CLEAR.tissue, tuple(Lesion("", p, (box,)) for p, box in BOXES.items()))


def review(console, place, decision, job=1):
    return console.post(f"/api/results/{job}/reviews", object=place, decision=decision)


def results(console):
    return {path: path.read_bytes() for path in (console.data / "results").rglob("*.*")}


def test_a_review_is_added_and_changes_no_result(new_console, new_slide):
    with new_console() as console:
        send(console.port, new_slide(TWO).paths)
        console.settled()
        before = results(console)

        def standing():
            (case,) = console.cases(show="flagged")
            return len(console.cases(show="to_review")), case["confirmed"], case["rejected"]

        steps = [
            (1, "rejected", (1, 0, 0)),
            (2, "rejected", (0, 0, 1)),
            (2, "withdrawn", (1, 0, 0)),
            (2, "confirmed", (0, 1, 0)),
        ]
        for place, decision, expected in steps:
            record = review(console, place, decision).json()
            assert standing() == expected
        kept = [(it["object"], it["decision"], it["reader"]) for it in record]
        assert kept == [(place, decision, READER) for place, decision, _ in steps]
        assert [review(console, place, "rejected").status for place in (0, 3)] == [404, 404]
        assert [it["user"] for it in console.audit("reviewed")] == [READER] * 4
        assert results(console) == before
    with closing(sqlite3.connect(console.data / "ledger.sqlite")) as database:
        for statement in ("DELETE FROM review", "UPDATE review SET reader = ''"):
            with pytest.raises(sqlite3.IntegrityError, match="append-only"):
                database.execute(statement)


def test_a_new_result_starts_unreviewed_and_the_old_keeps_its_reviews(new_console, new_slide):
    slide = new_slide(with_lesion(0.8))
    with new_console() as console:
        send(console.port, slide.paths)
        console.settled()
        review(console, 1, "rejected")
        everywhere(PatientID="SYNTHETIC-0002")(slide)
        send(console.port, slide.save(slide.folder).paths)
        console.settled()
        assert len(console.cases(show="to_review")) == 1
        assert review(console, 1, "confirmed").status == 409
        assert review(console, 1, "confirmed", job=2).status == 200
        assert console.post("/api/slides/1/requests", action="rerun").status == 200
        console.settled()
        counts = [len(console.get(f"/api/results/{job}/reviews").json()) for job in (1, 2, 3)]
        assert counts == [1, 1, 0] and len(console.cases(show="to_review")) == 1


def test_what_a_reader_has_confirmed_never_reads_as_none_flagged(new_console, new_slide):
    with new_console() as console:
        send(console.port, new_slide(with_lesion(0.27)).paths)
        console.settled()

        def shelves():
            return {
                name for name, count in console.get("/api/cases").json()["counts"].items() if count
            }

        assert shelves() == {"all", "none_flagged"}
        review(console, 1, "confirmed")
        assert shelves() == {"all", "flagged"}
        console.ask("rerun", 1)
        console.settled()
        assert shelves() == {"all", "flagged"}
        assert console.cases()[0]["slides"][0]["confirmed_elsewhere"] == 1
        review(console, 1, "withdrawn")
        assert shelves() == {"all", "none_flagged"}


def test_a_reader_cannot_undo_another_and_a_ring_is_no_example_of_its_hole(new_console, new_slide):
    with new_console() as console:
        send(console.port, new_slide(LESIONS.only("ring")).paths)
        console.settled()
        review(console, 1, "confirmed")
        other = {"Authorization": f"Bearer {console.add_token('other')}"}
        for decision, expected in [("rejected", []), ("withdrawn", ["Point"])]:
            body = json.dumps({"object": 1, "decision": decision}).encode()
            console.http("/api/results/1/reviews", "POST", body, Content_Type=JSON, **other).json()
            (case,) = console.cases()
            assert (case["confirmed"], case["rejected"]) == (1, 0)
            examples = console.get("/api/results/1/hard-examples").json()["features"]
            assert [it["geometry"]["type"] for it in examples] == expected


def test_hard_examples_are_in_pixels_of_a_base_level_that_came_late(
    new_console, new_slide, tmp_path
):
    slide = new_slide(TWO, spacing_um=0.25, levels=(1, 4), container_id="=1+1")
    with new_console() as console:
        send(console.port, slide.paths[1:])
        console.settled()
        send(console.port, slide.paths[:1])
        console.settled()
        review(console, 1, "confirmed")
        review(console, 2, "rejected")
        console.restart(storage={"keep_pixels_days": 0}, dicom={"deadline_s": 0.2})
        wait_for(lambda: not console.spooled(), "the pixels to be deleted")
        downloaded = console.get("/api/results/1/hard-examples").json()

    out = tmp_path / "examples"
    assert console.command("reviews", "export", "--out", out).returncode == 0
    assert console.command("reviews", "export", "--out", out).returncode == 2
    (row,) = csv.DictReader((out / "index.csv").read_text().splitlines())
    assert (row["container_id"], row["series_uid"]) == ("'=1+1", slide.options.series_uid)
    assert json.loads((out / row["annotations"]).read_text()) == downloaded
    classes = [it["properties"]["classification"]["name"] for it in downloaded["features"]]
    assert classes == ["aberrant", "not aberrant"]
    for feature, box in zip(downloaded["features"], BOXES.values(), strict=True):
        (ring,) = np.array(feature["geometry"]["coordinates"]) * 0.25
        expected = [box.x, box.y, box.x + box.width, box.y + box.height]
        assert [*ring.min(axis=0), *ring.max(axis=0)] == pytest.approx(expected, abs=1.01)


def test_a_base_level_that_starts_elsewhere_moves_no_outline(new_console, new_slide):
    slide = new_slide(with_lesion(0.8), spacing_um=0.5, levels=(1, 2), codec="native")
    (origin,) = slide.instances[0].dataset.TotalPixelMatrixOriginSequence
    # X falls from row to row, so by this header each point lies 50 µm further down the base level.
    origin.XOffsetInSlideCoordinateSystem = decimal(origin.XOffsetInSlideCoordinateSystem + 0.05)
    with new_console(dicom={"settle_s": 1}) as console:
        send(console.port, slide.save(slide.folder).paths)
        console.settled()
        job = console.get("/api/slides/1").json()["result"]
        (found,) = console.get(f"/api/results/{job}").json()["objects"]
        assert corners(found["outline_um"]) == pytest.approx([32, 32, 64, 64], abs=1)
        review(console, 1, "confirmed", job)
        (example,) = console.get(f"/api/results/{job}/hard-examples").json()["features"]
        (ring,) = example["geometry"]["coordinates"]
        assert corners(ring) * 0.5 == pytest.approx([32, 82, 64, 114], abs=1)
