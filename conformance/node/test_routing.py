"""Which bundle a slide gets, in what order, and where the results go."""

import shutil
from pathlib import Path

from node.harness import destination, route
from node.pacs import Archive, predecessors, send, verdict
from node.samples import small_bundle
from support.edits import everywhere
from support.headers import HAEMATOXYLIN

COLON = ("71854001", "SCT", "Colon")


def test_a_bundle_runs_once_for_all_its_destinations(new_node, new_slide, archive, model, tmp_path):
    other = small_bundle(tmp_path / "other", name="other")
    with Archive() as second:
        node = new_node(
            destination=[destination(archive.port), destination(second.port, "second")],
            route=[route(model), route(model, ["second", "pacs"]), route(other, ["second"])],
        )
        with node:
            send(node.port, new_slide().paths)
            (view,) = node.settled()
    assert [job["bundle"] for job in view["jobs"]] == ["drawn", "other"]
    (report,) = archive.reports()
    assert len(second.reports()) == 2 and second.reports()[0] == report


def test_a_slide_that_matches_no_route_is_listed_with_the_reason(
    new_node, new_slide, archive, model
):
    sources = [{"ae_title": title, "address": "127.0.0.0/8"} for title in ("PACS", "LAB")]
    routes = [route(model, source="PACS", organ="fallopian tube")]
    with new_node(source=sources, route=routes) as node:
        send(node.port, new_slide(stains=("p53", HAEMATOXYLIN)).paths)
        send(node.port, new_slide(organ=COLON).paths)
        send(node.port, new_slide().paths, calling="LAB")
        send(node.port, new_slide(stains=(), organ=None).paths)
        views = node.settled(4)
        assert [view["status"] for view in views] == ["unrouted"] * 3 + ["done"]
        for view, cause in zip(views, ["p53", "Colon", "from LAB"], strict=False):
            assert cause in view["reason"]
        assert len(node.ask("list", "--status", "unrouted")) == len(node.audit("unrouted")) == 3

        node.restart(route=[route(model)])
        assert node.settled(4) == views
        node.ask("retry", 1, 2)
        assert [view["status"] for view in node.settled(4)] == [
            "unrouted",
            "done",
            "unrouted",
            "done",
        ]
    assert len(archive.reports()) == 2


def test_a_trial_run_stays_on_the_node_until_it_is_asked_for(new_node, new_slide, archive, model):
    routes = [route(model, [], called_ae_title="TRIAL"), route(model, called_ae_title="FIMBRIA")]
    first, second = new_slide(), new_slide()
    with new_node(route=routes) as node:
        send(node.port, first.paths + second.paths, called="TRIAL")
        views = node.settled(2)
        assert [view["status"] for view in views] == ["done"] * 2 and not archive.arrivals
        assert (Path(views[0]["jobs"][0]["folder"]) / "result.json").exists()

        node.ask("resend", 1, "--to", "pacs")
        send(node.port, second.paths)
        assert [len(view["jobs"]) for view in node.settled(2)] == [1, 1]
    assert len(archive.reports()) == 2


def test_todays_case_overtakes_a_cohort(new_node, new_slide, archive, model, stopped_analysis):
    routes = [
        route(model, called_ae_title="COHORT", priority=-1),
        route(model, called_ae_title="FIMBRIA"),
    ]
    with new_node(route=routes) as node:
        with stopped_analysis(node):
            for slide in range(1, 4):
                send(node.port, new_slide().paths, called="COHORT")
                node.until(lambda view: view["jobs"], slide)
            send(node.port, new_slide().paths)
            node.until(lambda view: view["jobs"], 4)
        node.settled(4)
        assert [entry["slide"] for entry in node.audit("analysed")] == [1, 4, 2, 3]


def test_a_job_keeps_its_bundle_and_a_new_one_reruns_nothing_unasked(
    new_node, new_slide, archive, tmp_path, stopped_analysis
):
    folder, slide = small_bundle(tmp_path / "bundle"), new_slide()
    with new_node(route=[route(folder)]) as node:
        with stopped_analysis(node):
            send(node.port, slide.paths)
            node.until(lambda view: view["jobs"])
            assert node.stop() == 0
        shutil.rmtree(folder)
        small_bundle(folder, {"threshold": 0.99}, version="2.0.0")
        node.start()
        node.settled()
        send(node.port, slide.paths)
        everywhere(PatientName="Synthetic^Renamed")(slide)
        send(node.port, slide.save(slide.folder).paths)
        assert [job["bundle_version"] for job in node.settled()[0]["jobs"]] == ["1.0.0"] * 2

        node.ask("rerun", 1)
        assert node.settled()[0]["jobs"][-1]["bundle_version"] == "2.0.0"
        assert len(node.audit("bundle_changed")) == 3
    reports = archive.reports()
    assert list(map(verdict, reports)) == ["suspicious", "suspicious", "not_suspicious"]
    assert predecessors(reports[2]) == {report.SOPInstanceUID for report in reports[:2]}


def test_a_trial_result_never_follows_the_one_in_service_unasked(
    new_node, new_slide, archive, model, tmp_path
):
    on_trial = small_bundle(tmp_path / "next", {"threshold": 0.99}, version="2.0.0")
    base, level, coarse = new_slide(spacing_um=0.5, levels=(1, 2, 4)).paths
    with new_node(route=[route(model), route(on_trial, [])]) as node:
        send(node.port, [base, level])
        node.settled()
        node.ask("resend", 1, "--to", "pacs")
        node.settled()
        node.restart(route=[route(on_trial)])
        send(node.port, [coarse])
        node.settled()
        assert list(map(verdict, archive.reports())) == ["suspicious"] * 2
        node.ask("rerun", 1)
        node.settled()
    first, _, promoted = archive.reports()
    assert (verdict(promoted), predecessors(promoted)) == ("not_suspicious", {first.SOPInstanceUID})


def test_a_successor_under_another_name_waits_to_be_asked(new_node, new_slide, archive, tmp_path):
    sources = [{"ae_title": title, "address": "127.0.0.1"} for title in ("PACS", "VNA")]
    slide = new_slide()
    with new_node(source=sources) as node:
        send(node.port, slide.paths)
        node.settled()
        successor = small_bundle(tmp_path / "successor", name="successor")
        node.restart(route=[route(successor, replaces="drawn")])
        send(node.port, slide.paths, calling="VNA")
        assert len(node.settled()[0]["jobs"]) == 1
        node.ask("rerun", 1)
        assert [job["bundle"] for job in node.settled()[0]["jobs"]] == ["drawn", "successor"]
