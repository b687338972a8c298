"""A case shows a slide of which only a label, or only what was refused, has come."""

import csv

import pytest
from playwright.sync_api import expect

from console.test_browser import logged_in
from node.pacs import offer, send
from node.samples import CLEAR, copy_with
from support.headers import new_uid
from support.processes import wait_for
from wire import raw

CANNOT_UNDERSTAND = 0xC000


@pytest.fixture
def case(new_slide):
    """Two slides of one study, each a level and a label."""
    shared = {"study_uid": new_uid(), "extras": ("LABEL",)}
    return [new_slide(CLEAR, container_id=name, **shared) for name in ("A1", "A2")]


def cut_short(console, slide):
    cut = slide.folder / "cut.dcm"
    cut.write_bytes(slide.paths[0].read_bytes()[:-300])
    assert [it.Status for it in offer(console.port, [cut])] == [CANNOT_UNDERSTAND]


def broken_off(console, slide):
    refusals = len(console.audit("instance_refused"))
    with raw.associate(console.port) as link:
        link.sendall(b"".join(raw.store_pdus(slide.paths[0], 512)[:-1]))
    wait_for(lambda: len(console.audit("instance_refused")) > refusals, "the break to be noticed")


def label_alone(console, slide):
    """Some scanners put it in a series of its own."""
    own = {"SeriesInstanceUID": new_uid(), "FrameOfReferenceUID": new_uid()}
    send(console.port, [copy_with(slide.paths[1], **own)])


def categories(console):
    return {name for name, count in console.get("/api/cases").json()["counts"].items() if count}


def names(slides):
    return [slide["container_id"] for slide in slides]


@pytest.mark.parametrize("mishap", [cut_short, broken_off, label_alone])
def test_a_case_that_lacks_a_slide_is_not_under_none_flagged(mishap, new_console, case):
    first, second = case
    with new_console() as console:
        send(console.port, first.paths)
        console.settled()
        assert categories(console) == {"all", "none_flagged"}
        mishap(console, second)
        assert categories(console) == {"all", "incomplete"}
        console.restart()
        (listed,) = console.cases()
        assert listed["gaps"] == {"missing": 1} and names(listed["missing"]) == ["A2"]
        summary = console.ask("summary")
        assert summary["missing"] == listed["missing"]
        assert sum(summary["refused"].values()) == (mishap is not label_alone)
        (row,) = csv.DictReader(console.post("/api/cases.csv").body.decode().splitlines())
        assert (row["received"], row["missing"]) == ("1", "1")

        send(console.port, second.paths[:1])
        console.settled(2)
        assert categories(console) == {"all", "none_flagged"}
        # After a level, the same mishap leaves no gap.
        mishap(console, second)
        assert categories(console) == {"all", "none_flagged"}
        assert console.ask("summary")["missing"] == console.cases()[0]["missing"] == []


def test_a_case_whose_only_slide_is_missing_is_listed_until_it_comes(new_console, case):
    slide, _ = case
    with new_console() as console:
        for mishap in (label_alone, cut_short, cut_short):
            mishap(console, slide)
        assert categories(console) == {"all", "incomplete"}
        (listed,) = console.cases(text="A1")
        assert (listed["received"], listed["slides"]) == (0, [])
        (missing,) = listed["missing"]
        assert listed["patient"]["id"] == "SYNTHETIC-0001" and "cut short" in missing["reason"]
        send(console.port, slide.paths[:1])
        console.settled()
        assert [(it["received"], it["missing"]) for it in console.cases()] == [(1, [])]


def test_an_operator_dismisses_a_slide_that_will_never_come(new_console, case):
    first, second = case
    with new_console() as console:
        send(console.port, first.paths)
        console.settled()
        cut_short(console, second)
        assert console.command("slides", "dismiss-missing", "2.25.1").returncode != 0
        assert categories(console) == {"all", "incomplete"}
        series_uid = second.instances[0].dataset.SeriesInstanceUID
        assert series_uid in console.command("slides", "summary").stdout
        console.ask("dismiss-missing", series_uid)
        assert categories(console) == {"all", "none_flagged"}
        assert len(console.audit("dismissed")) == 1


def test_a_refusal_that_names_no_case_is_counted(new_console, case):
    slide, _ = case
    content = slide.paths[0].read_bytes()
    (nameless := slide.folder / "nameless.dcm").write_bytes(content[: content.index(b"Synthetic^")])
    with new_console() as console:
        offer(console.port, [nameless, nameless])
        summary = console.ask("summary")
        assert summary["refused"] == {"the file is cut short or unreadable": 2}
        assert summary["missing"] == console.cases() == []
        assert "cut short" in console.command("slides", "summary").stdout


def test_a_pathologist_sees_what_is_missing(chromium, new_console, new_slide, case):
    first, second = case
    alone = new_slide(CLEAR, "SYNTHETIC-A2", container_id="<u>B1</u>", extras=("LABEL",))
    with new_console() as console:
        send(console.port, first.paths)
        console.settled()
        cut_short(console, second)
        label_alone(console, alone)
        send(console.port, new_slide(CLEAR, "SYNTHETIC-A3").paths)
        console.settled(2)
        with logged_in(chromium, console) as page:
            rows = page.locator(".cases tbody tr")
            expect(rows).to_contain_text(["1 missing", "1 missing", "SYNTHETIC-A3"])
            expect(rows.filter(has_text="SYNTHETIC-A2")).to_contain_text("<u>B1</u> is missing.")
            rows.filter(has_text="SYNTHETIC-A1").click()
            expect(page.locator(".case")).to_contain_text("1 missing")
            expect(page.locator(".rail .missing")).to_contain_text("A2Missing.")
            # The next case has no page, and is passed over.
            page.keyboard.press(".")
            expect(page.locator(".case")).to_contain_text("SYNTHETIC-A3")
