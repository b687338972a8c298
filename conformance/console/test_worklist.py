"""Cases: what is counted, in which order, and that none looks clear before it is."""

import csv
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from console.samples import with_lesion
from node.harness import route
from node.pacs import send
from node.samples import CLEAR, small_bundle
from support.bundles import write_bundle
from support.drawing import Box, Drawing, Lesion
from support.edits import assign, everywhere
from support.processes import wait_for

FORMAT_1 = Path(__file__).parents[1] / "node" / "format-1"


def numbers(cases):
    return [case["accession_number"] for case in cases]


def test_every_slide_is_counted_and_what_was_not_seen_stands_above_what_was(new_console, new_slide):
    held = new_slide(CLEAR, "HELD", parts=2)
    assign(held.instances[1].dataset, PatientID="SYNTHETIC-0002")
    with new_console() as console:
        for paths in [
            new_slide(with_lesion(0.27), "UNDER").paths,
            new_slide(CLEAR, "UNDER").paths,
            new_slide(with_lesion(0.5), "LOW").paths,
            new_slide(CLEAR, "SKIPPED", container_id="1").paths,
            new_slide(CLEAR, "SKIPPED", container_id="2", stains=("p53",)).paths,
            new_slide(CLEAR, "CUT", container_id="1").paths,
            new_slide(CLEAR, "CUT", container_id="2", cut_at=(100, 100)).paths,
            new_slide(with_lesion(0.9), "HIGH", cut_at=(100, 100)).paths,
        ]:
            send(console.port, paths)
        send(console.port, held.save(held.folder).paths)
        console.settled(9)
        send(console.port, new_slide(CLEAR, "WAITING", parts=2).paths[:1])

        cases = console.cases()
        said = [(it["received"], it["flagged"], it["not_flagged"], it["gaps"]) for it in cases]
        assert dict(zip(numbers(cases), said, strict=True)) == {
            "HIGH": (1, 1, 0, {"partly_read": 1}),
            "LOW": (1, 1, 0, {}),
            "CUT": (2, 0, 1, {"not_assessed": 1}),
            "HELD": (1, 0, 0, {"held": 1}),
            "WAITING": (1, 0, 0, {"waiting": 1}),
            "SKIPPED": (2, 0, 1, {"skipped": 1}),
            "UNDER": (2, 0, 2, {}),
        }
        assert numbers(cases) == ["HIGH", "LOW", "CUT", "HELD", "WAITING", "SKIPPED", "UNDER"]
        assert [it["rescans"] for it in cases] == [0] * 6 + [1]
        assert numbers(console.cases(show="none_flagged")) == ["UNDER"]
        assert numbers(console.cases(order="newest", limit=1)) == ["WAITING"]
        assert numbers(console.cases(offset=1, limit=2)) == ["LOW", "CUT"]
        assert numbers(console.cases(text="drawing, SYNTHETIC hi", days=1)) == ["HIGH"]
        assert console.cases(text="%") == console.cases(text="'") == console.cases(days=0) == []
        assert console.get("/api/cases?show=flagged").json()["counts"] == {
            "all": 7,
            "to_review": 2,
            "flagged": 2,
            "incomplete": 5,
            "none_flagged": 1,
        }
        assert console.get("/api/cases?text=synthetic").status == 400

        # A command in another process shows at the next request.
        console.ask("dismiss", 9)
        assert console.cases(text="held")[0]["gaps"] == {"dismissed": 1}


def test_two_patients_never_share_a_case_and_a_correction_moves_the_slide(new_console, new_slide):
    wrong = new_slide(with_lesion(0.8), patient_id="SYNTHETIC-0002")
    with new_console() as console:
        send(console.port, new_slide(CLEAR).paths + wrong.paths)
        send(console.port, new_slide(CLEAR, "").paths + new_slide(CLEAR, "").paths)
        console.settled(4)
        said = [(it["patient"]["id"], it["flagged"], it["has_namesake"]) for it in console.cases()]
        assert said[0] == ("SYNTHETIC-0002", 1, 1) and ("SYNTHETIC-0001", 0, 1) in said
        assert len(said) == 4 and console.cases(text="synthetic-a1", show="none_flagged") == []

        everywhere(PatientID="SYNTHETIC-0001")(wrong)
        send(console.port, wrong.save(wrong.folder).paths)
        console.settled(4)
        (joined,) = console.cases(text="synthetic-a1")
        assert (joined["received"], joined["flagged"], joined["has_namesake"]) == (2, 1, 0)


def test_a_case_knows_of_its_slides_that_are_listed_elsewhere(new_console, new_slide):
    torn = new_slide(CLEAR, "ONE", parts=2)
    assign(torn.instances[1].dataset, PatientID="SYNTHETIC-0002", AccessionNumber="TWO")
    numbered = new_slide(CLEAR, "THREE")
    unnumbered = new_slide(with_lesion(0.8), "", study_uid=numbered.options.study_uid)
    with new_console() as console:
        send(console.port, new_slide(CLEAR, "TWO", patient_id="SYNTHETIC-0002").paths)
        send(console.port, numbered.paths)
        console.settled(2)
        assert len(console.cases(show="none_flagged")) == 2
        send(console.port, torn.save(torn.folder).paths + unnumbered.paths)
        console.settled(4)
        assert console.cases(show="none_flagged") == []
        assert [it["has_namesake"] for it in console.cases()] == [True] * 4
        assert numbers(console.cases(text="two")) == ["ONE", "TWO"]


def test_a_slide_that_was_only_measured_is_not_among_those_not_flagged(
    new_console, new_slide, tmp_path
):
    with new_console(write_bundle(tmp_path / "measuring", verdict=None)) as console:
        send(console.port, new_slide(with_lesion(0.8)).paths)
        console.settled()
        (case,) = console.cases()
        assert (case["measured"], case["not_flagged"]) == (1, 0)
        assert console.cases(show="none_flagged") == []


def test_a_gap_that_only_a_withheld_analysis_saw_is_shown(new_console, new_slide):
    slide = new_slide(with_lesion(0.8), spacing_um=0.5, levels=(1, 2))
    slide.instances[1].frames[-1] = slide.instances[1].frames[-1][:200]
    slide.save(slide.folder)
    with new_console(dicom={"quiet_s": 0.3}) as console:
        for path in slide.paths:
            send(console.port, [path])
            (view,) = console.settled()
        assert [job["state"] for job in view["jobs"]] == ["current", "withheld"]
        console.post("/api/results/1/reviews", object=1, decision="rejected")
        (case,) = console.cases(show="to_review")
        assert (case["gaps"], case["slides"][0]["later_result"]) == ({"partly_read": 1}, 2)


def test_a_slide_that_another_finding_flags_ranks_by_that_finding(new_console, new_slide, bundle):
    carcinoma = Lesion("carcinoma", 0.9, (Box(32, 32, 32, 32),), finding="invasive")
    with new_console(bundle) as console:
        send(console.port, new_slide(Drawing(192, 192, CLEAR.tissue, (carcinoma,)), "ALSO").paths)
        send(console.port, new_slide(with_lesion(0.5), "LOW").paths)
        console.settled(2)
        assert numbers(console.cases(show="flagged")) == ["ALSO", "LOW"]


def test_a_trial_does_not_speak_for_a_slide(new_console, new_slide, model, tmp_path):
    eager = small_bundle(tmp_path / "eager", {"threshold": 0.21}, name="eager")
    with new_console(route=[route(model), route(eager, [])]) as console:
        send(console.port, new_slide(with_lesion(0.27)).paths)
        (view,) = console.settled()
        assert {job["verdict"] for job in view["jobs"]} == {"suspicious", "not_suspicious"}
        assert console.cases()[0]["flagged"] == 0


def test_text_stays_text_in_the_csv(new_console, new_slide):
    name = '=HYPERLINK("x")^Zoë,"Synthetic"'
    with new_console() as console:
        send(console.port, new_slide(CLEAR, "@SUM(1)", patient_name=name, patient_id="-1;=2").paths)
        console.settled()
        text = console.post("/api/cases.csv", text="ZOË").body.decode("utf-8-sig")
        (row,) = csv.DictReader(text.splitlines())
        texts = [row[column] for column in ("accession_number", "patient_name", "patient_id")]
        assert texts == ["'@SUM(1)", f"'{name}", "'-1;'=2"]
        assert (row["received"], row["not_flagged"], row["not_assessed"]) == ("1", "1", "0")
        assert len(console.audit("exported")) == 1


def restore_format_1(console):
    shutil.copytree(FORMAT_1 / "data", console.data)
    with closing(sqlite3.connect(console.data / "ledger.sqlite")) as database:
        database.executescript((FORMAT_1 / "ledger.sql").read_text())


def test_a_ledger_of_format_1_shows_whole(new_console):
    console = new_console(storage={"keep_pixels_days": 36500})
    restore_format_1(console)
    with console:
        wait_for(lambda: console.logged("analysed"), "the queued slide")
        console.settled(3)
        (case,) = console.cases()
        assert (case["received"], case["flagged"], case["not_flagged"]) == (3, 2, 1)
        assert case["patient"]["name"] == "Synthetic^Drawing"
        (found,) = console.get("/api/results/1").json()["objects"]
        assert found["outline_um"] is None
        assert [round(at) for at in found["centroid_um"]] == [48, 48]
        heat = console.get("/api/results/1/layers/probability-aberrant/0/0/0").pixels()
        assert heat[48, 48, 3] == 255 and heat[100, 100, 3] == 0
        assert console.get("/api/slides/1/tiles/0/0/0?result=1").pixels()[48, 48, 1] < 100
        assert console.post("/api/results/1/reviews", object=1, decision="rejected").status == 200
        (example,) = console.get("/api/results/1/hard-examples").json()["features"]
        assert example["geometry"]["type"] == "Point"
        head = (FORMAT_1 / "audit-head").read_text().strip()
        assert console.command("audit", "verify", "--head", head).returncode == 0
