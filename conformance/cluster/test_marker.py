"""The store's marker tells a folder from its empty mount point, and one store from another."""

import os
from uuid import uuid4

import pytest

from cluster.servers import Folder
from cluster.stores import in_a_folder
from node.pacs import send, verdict
from support.processes import wait_for


@pytest.fixture(params=["gone", "unmounted"])
def stranded(request, pool, archive, new_slide):
    """A node that has stopped while its folder, with a slide in it, was away; and its home."""
    worker, node = pool.worker(held=True), pool.node(archive.port)
    send(node.port, new_slide().paths)
    node.await_analysis()
    (home,) = pool.store.path.glob("fimbria/*")
    pool.store.fail()
    if request.param == "unmounted":
        pool.store.path.mkdir(exist_ok=True)
    assert node.stop() == 0
    worker.let_go()
    return node, home


@in_a_folder
def test_a_slide_is_deleted_once_its_folder_is_back(pool, archive, stranded):
    node, home = stranded
    for _ in range(5):
        node.start()
        wait_for(lambda: node.cluster()["store"]["outage"], "the outage to show")
        assert node.stop() == 0
    checked = node.command("check")
    assert checked.returncode == 1 and "marker is missing" in checked.stdout
    assert not pool.store.listing() and not pool.store.marker.exists()

    pool.store.recover()
    assert home.exists()
    node.start().settled()
    wait_for(lambda: not home.exists(), "the sweep")
    pool.await_empty_store()
    assert list(map(verdict, archive.reports())) == ["suspicious"] and node.tries_used() == 0


@in_a_folder
def test_a_slide_in_a_folder_that_was_away_is_not_forgotten(stranded):
    node, home = stranded
    del node.config["cluster"]
    node.configure(engine={"device": "cpu"})
    checked = node.command("check")
    assert checked.returncode == 1 and f"{home} may still hold slides" in checked.stdout


@in_a_folder
def test_an_empty_marker_admits_a_folder_that_was_emptied_for_good(pool, archive, stranded):
    node, _ = stranded
    pool.store.path.mkdir(exist_ok=True)
    node.start()
    outage = wait_for(lambda: node.cluster()["store"]["outage"], "the outage to show")
    assert f"make the empty file {pool.store.marker}" in outage["problem"]
    pool.store.marker.touch()
    node.settled()
    assert list(map(verdict, archive.reports())) == ["suspicious"]


@in_a_folder
def test_a_node_soon_follows_another_that_marked_the_store_with_it(pool, archive, new_slide):
    # Longer than any test, so that no sweep comes to the rescue.
    pool.settings["lease_s"] = 600
    node, marker = pool.node(archive.port), pool.store.marker
    wait_for(node.has_a_home, "the marker")
    marker.write_text(f"{uuid4()}\n")
    pool.worker()
    send(node.port, new_slide().paths)
    node.settled()
    assert list(map(verdict, archive.reports())) == ["suspicious"]


@in_a_folder
def test_an_old_marker_is_written_again_before_it_can_expire(pool, archive):
    pool.node(archive.port)
    marker = pool.store.marker
    wait_for(marker.exists, "the marker")
    number = marker.read_text()
    os.utime(marker, (0, 0))
    wait_for(lambda: marker.stat().st_mtime > 0, "a new marker")
    assert marker.read_text() == number


@pytest.mark.parametrize(
    ("store", "other"),
    [("folder", "unmarked"), ("folder", "another node's"), ("s3", "unmarked")],
    indirect=["store"],
)
def test_a_worker_with_another_store_is_shown_and_gets_nothing(
    pool, archive, new_slide, tmp_path, other
):
    is_folder = isinstance(pool.store, Folder)
    store = Folder(tmp_path / "other") if is_folder else pool.store.server.new_bucket()
    elsewhere = pool.settings | {"store": store.settings}
    stray, node = pool.worker(cluster=elsewhere), pool.node(archive.port)
    if other == "unmarked":
        code, output = stray.check()
        assert code == 1 and "has no node's marker" in output
    else:
        pool.node(archive.port, cluster=elsewhere)
    send(node.port, new_slide().paths)
    why = f"Worker {stray.name}: its store is not this node's"
    node.until(lambda view: why in str(view["reason"]))
    checked = node.command("check")
    assert checked.returncode == 1 and why in checked.stdout
    assert node.workers() == {stray.name: "unfit"} and not pool.store.listing()

    # Or the worker might finish the slide before it is held.
    assert node.stop() == 0
    right = pool.worker(held=True)
    node.start().await_analysis()
    send(node.port, new_slide().paths)
    wait_for(lambda: pool.broker.log_text().count("-NAK") > 1, "it to be turned away")
    right.let_go()
    node.settled(2)
    assert not stray.logged("job taken") and not node.logged("job put off")
    assert right.check()[0] == 0
