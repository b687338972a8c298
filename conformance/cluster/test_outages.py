"""The broker, the store or the node goes away in mid-run. It loses nothing, and costs no try."""

import shutil
import signal

import pytest

from cluster.servers import paths_named
from cluster.stores import each_store, in_a_folder
from node.pacs import send, verdict
from node.samples import CLEAR
from support.processes import wait_for


@pytest.fixture
def busy(pool, archive, new_slide):
    """One job is being analysed, a second is on offer, and a third is in the ledger alone."""
    worker, node = pool.worker(held=True), pool.node(archive.port)
    send(node.port, new_slide().paths)
    node.await_analysis()
    send(node.port, new_slide(CLEAR).paths + new_slide(CLEAR).paths)
    node.until(lambda view: view["status"] == "queued", 3)
    wait_for(
        lambda: sum(it.endswith("label.json") for it in pool.store.listing()) == 2, "two offers"
    )
    return worker, node


def assert_outage_shows(node, part):
    wait_for(lambda: node.metric("cluster_up", part=part) == 0, "the outage to show")
    assert f"the {part} at" in node.cluster()[part]["outage"]["problem"]
    node.until(lambda view: f"Jobs wait for the {part}" in str(view["reason"]), 3)
    assert node.logged(f"the {part} is down")


def assert_all_is_well(pool, node, archive, clear=2):
    node.settled(1 + clear)
    assert sorted(map(verdict, archive.reports())) == ["not_suspicious"] * clear + ["suspicious"]
    assert node.tries_used() == 0 and not node.audit("analysis_failed")
    pool.await_empty_store()
    wait_for(lambda: not node.cluster()["hindrances"], "the trouble to clear")


@in_a_folder
@pytest.mark.parametrize("files", ["kept", "lost"])
def test_the_broker_is_killed(pool, archive, new_slide, busy, files):
    worker, node = busy
    pool.broker.kill()
    assert_outage_shows(node, "broker")
    send(node.port, new_slide(CLEAR).paths)
    worker.let_go()
    wait_for(
        lambda: sum(it.endswith("label.json") for it in pool.store.listing()) == 3, "an answer"
    )
    if files == "lost":
        pool.broker.lose_files()
    pool.broker.start()
    assert_all_is_well(pool, node, archive, clear=3)
    assert len(worker.logged("job taken")) == 4


@in_a_folder
def test_the_broker_freezes(pool, archive, busy):
    worker, node = busy
    pool.broker.freeze()
    assert_outage_shows(node, "broker")
    pool.broker.send_signal(signal.SIGCONT)
    worker.let_go()
    assert_all_is_well(pool, node, archive)


@each_store
def test_the_store_is_killed(pool, archive, busy):
    worker, node = busy
    pool.store.fail()
    worker.let_go()
    assert_outage_shows(node, "store")
    wait_for(lambda: node.workers() == {worker.name: "unfit"}, "the worker to sit out")
    pool.store.recover()
    assert_all_is_well(pool, node, archive)


@in_a_folder
@pytest.mark.parametrize("harm", ["emptied", "altered"])
def test_the_store_loses_or_alters_files(pool, archive, busy, harm):
    worker, node = busy
    for piece in pool.store.path.glob("*/*/*/order/0"):
        if harm == "emptied":
            shutil.rmtree(piece.parent)
        else:
            piece.write_bytes(piece.read_bytes()[:-9] + b"different")
    worker.let_go()
    assert_all_is_well(pool, node, archive)
    words = {"emptied": "a file is missing", "altered": "its hash differs"}
    assert words[harm] in node.logged("job put off")[0]["reason"]


@in_a_folder
def test_an_answer_that_the_store_has_altered_does_not_count(pool, archive, busy):
    worker, node = busy
    pool.broker.kill()
    worker.let_go()

    def answers():
        labels = paths_named("label.json", pool.store.path)
        return [label for label in labels if label.parent.name != "order"]

    (label,) = wait_for(answers, "an answer")
    piece = label.with_name("0")
    piece.write_bytes(piece.read_bytes().replace(b'"suspicious"', b'"measured"  '))
    pool.broker.start()
    assert_all_is_well(pool, node, archive)
    assert "its hash differs" in node.logged("job put off")[0]["reason"]


@each_store
def test_the_node_is_killed_and_clears_what_it_left(pool, archive, busy):
    worker, node = busy
    node.kill()
    worker.await_log("job given up")
    worker.kill()
    left = set(pool.store.listing())
    node.start()
    wait_for(lambda: not left & set(pool.store.listing()), "the sweep")
    pool.worker()
    assert_all_is_well(pool, node, archive)


@in_a_folder
def test_a_half_written_file_is_swept_away(pool, archive, busy, tmp_path):
    worker, node = busy
    (home,) = {path.parents[2] for path in pool.store.path.glob("*/*/*/order/0")}
    (attempt := tmp_path / "late" / "attempt").mkdir(parents=True)
    (attempt / "0#1").write_bytes(b"what a killed worker was writing")
    late = attempt.parent.rename(home / "00000000-0000-0000-0000-000000000001")
    wait_for(lambda: not late.exists(), "the sweep")
    worker.let_go()
    assert_all_is_well(pool, node, archive)


@in_a_folder
def test_what_cannot_be_deleted_is_shown_and_stops_nothing(pool, archive, busy):
    worker, node = busy
    (home,) = pool.store.path.glob("fimbria/*")
    assert node.stop() == 0
    home.write_text("A file, where a folder is to be deleted.")
    node.start()
    worker.let_go()
    node.settled(3)
    assert home.name in wait_for(lambda: node.cluster()["leftovers"], "the warning")
    home.unlink()
    wait_for(lambda: not node.cluster()["leftovers"], "the warning to go")
    assert_all_is_well(pool, node, archive)


@in_a_folder
def test_a_node_that_leaves_the_cluster_says_what_it_has_left_there(pool, archive, busy):
    _, node = busy
    (home,) = pool.store.path.glob("fimbria/*")
    node.kill()
    del node.config["cluster"]
    node.configure(engine={"device": "cpu"})
    assert f"{home} may still hold slides" in node.command("check").stdout
    node.start().settled(3)
    assert f"{home} may still hold slides" in node.log_text() and len(archive.reports()) == 3


@in_a_folder
def test_node_and_worker_start_before_broker_and_store(pool, archive, new_slide):
    pool.broker.kill(), pool.store.fail()
    worker, node = pool.enter_context(pool.new_worker()), pool.node(archive.port)
    send(node.port, new_slide().paths)
    worker.await_log("taking no jobs")
    node.until(lambda view: "Connection refused" in str(view["reason"]))
    pool.broker.start(), pool.store.recover()
    assert_all_is_well(pool, node, archive, clear=0)
