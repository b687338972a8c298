"""Which result stands for which, once bundles have come into service or left it."""

import pytest

from node.harness import route
from node.pacs import send, standing, verdict
from node.samples import copy_with, counting_bundle, small_bundle, stained
from support.headers import EOSIN, HAEMATOXYLIN
from support.reports import parameters


@pytest.fixture
def lenient(tmp_path):
    """Writes a screening bundle of this name, which flags none of the slides."""
    return lambda name: small_bundle(tmp_path / name, {"threshold": 0.95}, name=name)


def by_bundle(archive):
    """The archive's current reports."""
    reports = standing(archive.reports())
    return sorted((parameters(it)["bundle"]["name"], verdict(it)) for it in reports)


def rerun(node):
    node.ask("rerun", 1)
    assert node.settled()[0]["status"] == "done"


@pytest.mark.parametrize("kind", ["measured", "not_suspicious"])
def test_a_new_route_screens_a_slide_whose_bundle_has_gone(
    kind, new_node, new_slide, archive, model, lenient, tmp_path
):
    old = counting_bundle(tmp_path / "old", name="old") if kind == "measured" else lenient("old")
    slide = new_slide()
    with new_node(route=[route(old)]) as node:
        send(node.port, slide.paths)
        node.settled()
        node.restart(route=[route(model)])
        send(node.port, slide.paths)
        assert node.settled()[0]["status"] == "done"
    assert by_bundle(archive) == [("drawn", "suspicious"), ("old", kind)]


def test_a_corrected_stain_is_screened_after_another_bundle_was_upgraded(
    new_node, new_slide, archive, model, tmp_path
):
    def routes(version):
        counts = counting_bundle(tmp_path / version, version=version, stains=["Ki-67"])
        return [route(counts), route(model)]

    slide = new_slide(stains=("Ki-67",))
    with new_node(route=routes("1.0.0")) as node:
        send(node.port, slide.paths)
        node.settled()
        node.restart(route=routes("2.0.0"))
        send(node.port, [copy_with(slide.paths[0], **stained(slide, HAEMATOXYLIN, EOSIN))])
        node.settled()
    assert ("drawn", "suspicious") in by_bundle(archive)


@pytest.mark.parametrize("replaces", ["drawn", ["second", "drawn"]], ids=["a name", "a list"])
def test_what_a_route_replaces_stands_until_a_rerun(
    replaces, new_node, new_slide, archive, model, lenient
):
    slide = new_slide()
    old = [model] if replaces == "drawn" else [model, lenient("second")]
    with new_node(route=list(map(route, old))) as node:
        send(node.port, slide.paths)
        (before,) = node.settled()
        node.restart(route=[route(lenient("new"), replaces=replaces)])
        send(node.port, slide.paths)
        assert node.settled()[0]["jobs"] == before["jobs"]
        # With two newcomers, only the key says whose place is whose.
        node.restart(route=[route(lenient("other")), *node.config["route"]])
        rerun(node)
    assert by_bundle(archive) == [("new", "not_suspicious"), ("other", "not_suspicious")]


def test_a_rerun_supersedes_the_flag_of_the_one_bundle_whose_place_was_taken(
    new_node, new_slide, archive, lenient, tmp_path
):
    with new_node() as node:
        send(node.port, new_slide().paths)
        node.settled()
        node.restart(route=[route(counting_bundle(tmp_path / "counts")), route(lenient("new"))])
        rerun(node)
        states = {job["bundle"]: job["state"] for job in node.slides()[0]["jobs"]}
    assert states == {"drawn": "superseded", "counts": "current", "new": "current"}
    assert by_bundle(archive) == [("counts", "measured"), ("new", "not_suspicious")]


@pytest.mark.parametrize("second_ran", ["at once", "later"])
def test_a_bundle_that_ran_beside_another_never_withdraws_its_flag(
    second_ran, new_node, new_slide, archive, model, lenient
):
    titles = ["FIMBRIA"] if second_ran == "at once" else ["FIMBRIA", "SECOND"]
    slide, second = new_slide(), route(lenient("second"), called_ae_title=titles[-1])
    with new_node(route=[route(model), second]) as node:
        for title in titles:
            send(node.port, slide.paths, called=title)
            node.settled()
        node.restart(route=[second])
        rerun(node)
    assert len(archive.reports()) == 3
    assert by_bundle(archive) == [("drawn", "suspicious"), ("second", "not_suspicious")]
