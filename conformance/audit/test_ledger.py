"""What `audit archive` takes to be owed after a renaming, an edit of tables, or a dismissal."""

from pathlib import Path

import pytest

from audit.service import Service
from audit.site import Site, change_ledger
from audit.test_archive import REPORT, audited, faults, holding, uid
from node.harness import Node, destination, route
from node.pacs import Archive, send
from node.samples import small_slide
from support.processes import free_port


def test_a_renamed_destination_hides_no_missing_result(site, tmp_path):
    copy = site.copy(tmp_path)
    copy.node.configure(
        destination=[destination(free_port(), "new")], route=[route(site.model, ["new"])]
    )
    code, answer = audited(copy, Service())
    renamed, nothing = answer["doubts"]
    assert code == 3 and "--formerly pacs" in renamed and "Nothing was checked" in nothing
    assert audited(copy, holding(site))[0] == 3
    assert audited(copy, holding(site), "--formerly", "pacs")[0] == 0
    assert audited(copy, holding(site), "--elsewhere", "pacs")[0] == 0
    assert audited(copy, Service(), "--elsewhere", "pacs")[0] == 3
    code, answer = audited(copy, Service(), "--formerly", "pacs")
    assert (code, faults(answer)[uid(site.result(REPORT))][0]) == (1, "missing")


def test_a_period_with_no_results_is_not_in_order(site):
    assert audited(site, holding(site), "--to", "2020")[0] == 3


@pytest.mark.parametrize("script", ["UPDATE job SET summary = NULL", "DELETE FROM job"])
def test_the_log_says_what_was_delivered(script, site, tmp_path):
    copy = site.copy(tmp_path)
    change_ledger(copy, f"{script}; DELETE FROM delivery")
    for service, state in ((Service(), "missing"), (holding(site), "unknown")):
        code, answer = audited(copy, service)
        found, detail = faults(answer)[uid(site.result(REPORT))]
        assert (code, found) == (1, state) and "no job in the ledger" in detail


REVIEW = "(job_id, object, flagged, decision, reader, time) VALUES (1, 1, 1, 'rejected', 'x', 0)"
EDITS = {
    "UPDATE job SET summary = replace(summary, '\"susp', '\"not_susp')": "is not as entry",
    "UPDATE job SET state = 'superseded' WHERE id = 1": "job 1 is not as entry",
    "UPDATE job SET state = 'withheld' WHERE id = 1": "job 1 is not as entry",
    "UPDATE job SET state = 'doubled' WHERE id = 1": "job 1 was set aside",
    "UPDATE bundle SET version = '9'": "another name than in the log",
    f"INSERT INTO review {REVIEW}": "the reviews of job 1",
    "DROP TRIGGER audit_is_never_cut; DELETE FROM audit WHERE sequence = 3": "entry 3 is missing",
}


@pytest.mark.parametrize("script", EDITS)
def test_the_tables_are_held_against_the_log(script, site, tmp_path):
    copy = site.copy(tmp_path)
    change_ledger(copy, script)
    code, answer = audited(copy, holding(site))
    assert code == 3 and EDITS[script] in str(answer["doubts"])
    code, export = copy.audit("export", "--shares")
    assert code == 1 and EDITS[script] in str(export["faults"]) and export["shares"]


def test_dismissed_withheld_and_trial_results(site, tmp_path):
    halves, down = small_slide(tmp_path / "halves", parts=2), Archive()
    routes = [
        route(site.model, [], called_ae_title="TRIAL"),
        route(site.model, called_ae_title="FIMBRIA"),
    ]
    timers = {"deadline_s": 0.2, "quiet_s": 0.2}
    with Node(tmp_path / "node", site.model, down.port, route=routes, dicom=timers) as node:
        send(node.port, halves.paths[:1])
        node.until(lambda view: view["status"] == "delivering")
        send(node.port, halves.paths[1:])
        node.until(lambda view: view["jobs"][-1]["state"] == "withheld")
        node.ask("dismiss", 1)
        send(node.port, small_slide(tmp_path / "trial").paths, called="TRIAL")
        jobs = [job for view in node.settled(2) for job in view["jobs"]]
    dismissed, *kept = (node.folder / Path(job["folder"]) / REPORT for job in jobs)
    code, answer = audited(Site(node, site.model, {}, {}), Service().store(kept))
    found = [faults(answer)[uid(path)] for path in (dismissed, *kept)]
    assert [state for state, _ in found] == ["missing", "unissued", "unissued"]
    for (_, detail), word in zip(found, ("dismissed", "withheld", "trial"), strict=True):
        assert word in detail
    assert (code, answer["doubts"]) == (1, [])
