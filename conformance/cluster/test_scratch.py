"""A worker's scratch folder is cleared, or can't be written. That costs a slide no try."""

import shutil
import signal

import pytest

from cluster.stores import in_a_folder
from node.pacs import send, verdict
from support.processes import freeze, wait_for

RENEWED = "its folder in scratch_dir was cleared, and is made anew"


def assert_analysed_at_no_cost(node, archive):
    node.settled()
    assert list(map(verdict, archive.reports())) == ["suspicious"]
    assert node.tries_used() == 0 and not node.audit("analysis_failed")


@in_a_folder
@pytest.mark.parametrize("lost", ["all", "a network"])
def test_it_is_cleared_while_the_worker_idles(pool, archive, new_slide, lost):
    worker, node = pool.worker(), pool.node(archive.port)
    if lost == "all":
        worker.scratch.rename(worker.folder / "cleared")
    else:
        worker.scratch_paths("*.onnx")[0].unlink()
    worker.await_log(RENEWED)
    send(node.port, new_slide().paths)
    assert_analysed_at_no_cost(node, archive)
    assert len(worker.logged("job taken")) == len(list(worker.scratch.iterdir())) == 1


@in_a_folder
@pytest.mark.parametrize("lost", ["all", "the slide"])
def test_it_is_cleared_in_mid_run(pool, archive, new_slide, lost):
    worker, node = pool.worker(held=True), pool.node(archive.port, analysis={"tries": 1})
    send(node.port, new_slide().paths)
    worker.await_hold()
    if lost == "all":
        shutil.rmtree(worker.scratch)
    else:
        worker.scratch_paths("0.dcm")[0].unlink()
    worker.let_go()
    assert_analysed_at_no_cost(node, archive)
    assert "its scratch_dir" in node.logged("job put off")[0]["reason"]


@in_a_folder
def test_it_is_full_in_mid_run(pool, archive, new_slide):
    worker, node = pool.worker(held=True), pool.node(archive.port, analysis={"tries": 1})
    send(node.port, new_slide().paths)
    worker.await_hold()
    child = worker.child()
    freeze(child)
    worker.let_go()
    # As the analysis words it.
    with open(f"/proc/{child}/fd/1", "w") as output:  # noqa: PTH123
        print('\n{"Fault": "No space left on device (os error 28)"}', file=output)
    assert_analysed_at_no_cost(node, archive)
    assert "no storage space" in node.logged("job put off")[0]["reason"]


@in_a_folder
def test_a_worker_takes_no_job_until_it_can_write_there(pool, archive, new_slide):
    worker, node = pool.worker(), pool.node(archive.port)
    worker.freeze()
    shutil.rmtree(worker.scratch)
    worker.scratch.write_text("A file, where a folder is to be made.")
    worker.send_signal(signal.SIGCONT)
    wait_for(lambda: "scratch_dir" in str(node.cluster()["workers"]), "the worker to sit out")
    send(node.port, new_slide().paths)
    node.until(lambda view: f"Worker {worker.name}: scratch_dir" in str(view["reason"]))
    assert node.workers() == {worker.name: "unfit"} and not worker.logged("job taken")
    worker.scratch.unlink()
    assert_analysed_at_no_cost(node, archive)
