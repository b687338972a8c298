"""A restore goes by what cites what, whatever the clock said, and changes no slide's bundle."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from deployment.test_backup import restore, succeed
from node.harness import route
from node.pacs import said, send, standing, verdict
from node.samples import copy_with, small_bundle
from support.reports import parameters


@pytest.fixture
def lenient(tmp_path):
    """Another version of `model`, which does not flag the slides."""
    return small_bundle(tmp_path / "lenient", {"threshold": 0.95}, version="0.9.0")


def set_back(report, by):
    """As if the node's clock had been behind when it made the report."""
    then = datetime.now(UTC) - by
    before = parameters(report)["created"]
    for it in report.iterall():
        if it.keyword == "TextValue":
            it.value = re.sub(r"(?m)^(created = \W?)[\d-]+T[\d:]+", rf"\g<1>{then:%FT%T}", it.value)
    report.ContentDate, report.ContentTime = f"{then:%Y%m%d}", f"{then:%H%M%S}"
    assert parameters(report)["created"] != before


@pytest.mark.parametrize(
    ("all_clear", "by"), [("in the backup", timedelta(minutes=10)), ("lost too", timedelta(400))]
)
def test_a_flag_that_is_dated_before_the_all_clear_that_it_cites_stands(
    all_clear, by, new_node, new_slide, archive, model, lenient, tmp_path
):
    slide, folder = new_slide(), tmp_path / "backup"
    with new_node(route=[route(lenient)]) as node:
        succeed(node, "backup", folder)
        send(node.port, slide.paths)
        node.settled()
        if all_clear == "in the backup":
            succeed(node, "backup", folder)
        node.restart(route=[route(model)])
        node.ask("rerun", 1)
        node.settled()
    assert list(map(verdict, archive.reports())) == ["not_suspicious", "suspicious"]
    set_back(archive.reports()[1], by)
    restore(node, folder, archive)
    with node:
        send(node.port, [copy_with(slide.paths[0], AccessionNumber="RIGHT")])
        assert node.settled()[0]["status"] == "done"
    (report,) = standing(archive.reports())
    assert (report.AccessionNumber, verdict(report)) == ("RIGHT", "suspicious")


def test_a_copy_from_before_a_lost_correction_is_held(new_node, new_slide, archive, tmp_path):
    (old,), folder = new_slide().paths, tmp_path / "backup"
    right = copy_with(old, PatientID="RIGHT")
    with new_node() as node:
        succeed(node, "backup", folder)
        send(node.port, [right])
        node.settled()
    restore(node, folder, archive)
    with node:
        send(node.port, [old])
        assert "names another patient ID" in node.settled()[0]["reason"]
        assert len(archive.reports()) == 1
        send(node.port, [right])
        assert node.settled()[0]["status"] == "done"
    assert said(standing(archive.reports())) == [("RIGHT", "suspicious")]


def test_a_queued_slide_keeps_its_bundle(
    new_node, new_slide, archive, lenient, stopped_analysis, tmp_path
):
    folder = tmp_path / "backup"
    with new_node() as node:
        archive.stop()
        with stopped_analysis(node):
            send(node.port, new_slide().paths + new_slide().paths)
            node.until(lambda view: view["status"] == "analysing")
            node.until(lambda view: view["status"] == "queued", 2)
            succeed(node, "backup", folder)
    node.configure(data_dir="new disk", route=[route(lenient)])
    succeed(node, "restore", folder, "--without-archive")
    archive.start()
    with node:
        views = node.settled(2)
    assert [[job["bundle_version"] for job in it["jobs"]] for it in views] == [["1.0.0"]] * 2
    assert list(map(verdict, archive.reports())) == ["suspicious"] * 2
