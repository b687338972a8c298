"""A slide that crashes or hangs the analysis, and a machine that can't do the work."""

import os
import shutil
import signal
from pathlib import Path

from node.pacs import predecessor, send, verdict
from node.samples import CLEAR
from support.needs import fimbria_binary
from support.processes import wait_for


def make_it_hang(node, slide, stopped_analysis):
    """Puts a named pipe in place of the slide's file, so that opening it never returns."""
    with stopped_analysis(node):
        before = set(node.spooled())
        send(node.port, slide.paths)
        (path,) = set(node.spooled()) - before
        path.unlink()
        os.mkfifo(path)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def test_a_slide_that_hangs_is_reported_and_blocks_no_other(
    new_node, new_slide, archive, stopped_analysis
):
    slide = new_slide()
    with new_node() as node:
        make_it_hang(node, slide, stopped_analysis)
        node.restart(analysis={"stall_s": 1, "tries": 2})
        (view,) = node.settled()
        assert "no progress" in view["reason"] and len(node.audit("analysis_failed")) == 2

        node.restart(analysis={"stall_s": 600})
        send(node.port, slide.paths)
        node.ask("retry", 1)
        node.settled()
    failed, sound = archive.reports()
    assert (verdict(failed), verdict(sound)) == ("not_assessed", "suspicious")
    assert predecessor(sound) == failed.SOPInstanceUID
    assert archive.stored()[0] == failed


def test_a_slide_that_crashes_is_reported_after_three_tries(
    new_node, new_slide, archive, stopped_analysis
):
    with new_node() as node:
        make_it_hang(node, new_slide(), stopped_analysis)
        send(node.port, new_slide().paths)
        for tries in (1, 2, 3):
            wait_for(
                lambda n=tries: sum(it["slide"] == 1 for it in node.logged("analysing")) == n,
                "a try",
            )
            os.kill(wait_for(node.children, "the analysis process")[0], signal.SIGABRT)
        crashed, sound = node.settled(2)
    assert "3 tries" in crashed["reason"] and "SIGABRT" in crashed["reason"]
    assert [crashed["jobs"][0]["verdict"], sound["jobs"][0]["verdict"]] == [
        "not_assessed",
        "suspicious",
    ]
    assert len(archive.reports()) == 2


def test_a_slide_that_keeps_taking_the_node_down_is_given_up(
    new_node, new_slide, archive, stopped_analysis
):
    with new_node(analysis={"retry_s": 0.001}) as node:
        make_it_hang(node, new_slide(), stopped_analysis)
        for tries in range(1, 21):
            wait_for(
                lambda n=tries: len(node.logged("analysing")) == n or node.ask("retry", 1) is None,
                "a try",
            )
            node.kill()
            node.start()
        node.ask("retry", 1)
        (view,) = node.settled()
    assert "cut off 20 times" in view["reason"]
    assert list(map(verdict, archive.reports())) == ["not_assessed"]


def test_the_analysis_dies_with_the_node(new_node, new_slide, stopped_analysis):
    with new_node() as node:
        make_it_hang(node, new_slide(), stopped_analysis)
        node.until(lambda view: view["status"] == "analysing")
        (child,) = node.children()
        node.kill()
    wait_for(lambda: not is_alive(child), "the analysis process to end")


def test_a_fault_of_the_machine_is_retried_and_not_blamed_on_the_slide(
    new_node, new_slide, archive, model, stopped_analysis
):
    with new_node(analysis={"retry_s": 0.02}) as node:
        (copy,) = (node.data / "bundles").glob("*/*.onnx")
        copy.unlink()
        (child,) = node.children()
        os.kill(child, signal.SIGKILL)
        wait_for(lambda: not is_alive(child), "the analysis process to end")
        send(node.port, new_slide().paths)
        wait_for(lambda: len(node.logged("analysis failed")) > 3, "more tries than a crash gets")
        shutil.copy(model / copy.name, copy)
        node.settled()
    assert list(map(verdict, archive.reports())) == ["suspicious"]


def test_a_file_that_the_disk_has_altered_is_never_cleared(
    new_node, new_slide, archive, stopped_analysis
):
    with new_node() as node:
        with stopped_analysis(node):
            send(node.port, new_slide(CLEAR, codec="native").paths)
            (path,) = node.spooled()
            path.write_bytes(path.read_bytes()[:-1] + b"\xf0")
        node.settled()
    assert list(map(verdict, archive.reports())) == ["not_assessed"]


def test_the_process_is_kept_and_outlives_an_upgrade_of_the_binary(
    new_node, new_slide, archive, tmp_path, monkeypatch
):
    node = new_node()
    with monkeypatch.context() as patch:
        patch.setenv("FIMBRIA", str(shutil.copy(fimbria_binary(), tmp_path / "fimbria")))
        node.start()
    try:
        (child,) = node.children()
        send(node.port, new_slide().paths + new_slide().paths)
        node.settled(2)
        assert node.children() == [child]
        (tmp_path / "fimbria").unlink()
        os.kill(child, signal.SIGKILL)
        send(node.port, new_slide().paths)
        node.settled(3)
    finally:
        node.stop()
    assert list(map(verdict, archive.reports())) == ["suspicious"] * 3
