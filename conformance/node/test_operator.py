"""What an operator sees of `serve`, `check` and `slides`."""

import json
import socket

import pytest

from node.harness import destination, route
from node.pacs import send
from support.needs import REPOSITORY
from support.processes import LOOPBACK, free_port


def problems(node):
    done = node.command("check", "--json")
    found = {it["subject"]: it["detail"] for it in json.loads(done.stdout) if not it["ok"]}
    assert done.returncode == bool(found)
    return found


def test_check_passes_a_sound_node_and_changes_nothing(new_node):
    node = new_node()
    done = node.command("check")
    assert done.returncode == 0 and "answers C-ECHO" in done.stdout and "drawn 1.0.0" in done.stdout
    assert not node.data.exists()
    with node:
        assert problems(node) == {}


def test_check_says_what_to_change(new_node, archive, model, tmp_path):
    node = new_node(
        storage={"min_free_mb": 10**12},
        destination=[
            destination(free_port()),
            destination(archive.port, "mistitled", ae_title="OTHER"),
        ],
        route=[route(model), route(tmp_path / "absent")],
    )
    with socket.create_server((LOOPBACK, node.port)):
        found = problems(node)
    advice = {
        "data folder": "min_free_mb",
        "DICOM port": "Change listen",
        "route 2": "cannot read bundle.toml",
        "destination pacs": "that the archive is running",
        "destination mistitled": "Check ae_title",
    }
    assert found.keys() == advice.keys()
    assert all(words in found[subject] for subject, words in advice.items()), found


def test_a_device_that_does_not_work_stops_the_node(new_node):
    """The tests' ONNX Runtime is built without CUDA."""
    node = new_node(engine={"device": "cuda"})
    done = node.command("serve")
    assert done.returncode == 2 and "cuda" in done.stderr.lower() and "listening" not in done.stderr
    assert "cuda" in problems(node)["route 1"].lower()


def test_an_unknown_key_is_an_error_that_shows_its_line(new_node):
    done = new_node(dicom={"setle_s": 5}).command("serve")
    assert done.returncode == 2 and "setle_s = 5" in done.stderr and "settle_s" in done.stderr


def test_the_example_configuration_serves(new_node, archive):
    node = new_node()
    example = (REPOSITORY / "deploy" / "fimbria.toml").read_text()
    example = example.replace("11112", str(node.port)).replace("4242", str(archive.port))
    node.config_path.write_text(example)
    with node:
        assert "bundle loaded" in node.log_text()


def test_every_line_of_a_json_log_is_json(new_node, new_slide):
    with new_node() as node:
        send(node.port, new_slide().paths)
        node.settled()
    records = [json.loads(line) for line in node.log_text().splitlines()]
    assert all({"timestamp", "level", "message"} <= record.keys() for record in records)
    assert node.logged("analysed")[0]["verdict"] == "suspicious"


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_slides_are_listed_and_shown_as_text_that_cannot_steer_a_terminal(new_node, new_slide):
    with new_node() as node:
        send(node.port, new_slide(container_id="A1\x1b[2J\a").paths + new_slide().paths)
        node.settled(2)
        listed, shown = (node.command("slides", *it).stdout for it in (["list", "a1"], ["show", 1]))
        assert len(node.ask("list", "drawn")) == 1
    assert "done" in listed and "suspicious 0." in listed and "DRAWN-1" in listed
    assert "To pacs" in shown and "delivered" in shown
    assert not {"\x1b", "\a"} & set(listed + shown + node.log_text())


def test_a_request_waits_for_a_stopped_node(new_node, new_slide, archive):
    node = new_node()
    assert "no node has run" in node.command("slides", "list").stderr
    with node:
        send(node.port, new_slide().paths)
        node.settled()
    for wrong, message in [
        (["rerun", 1, 7], "no slide 7"),
        (["retry", 1], "nothing has failed"),
        (["resend", 1, "--to", "elsewhere"], "no destination named"),
    ]:
        done = node.command("slides", *wrong)
        assert done.returncode and message in done.stderr
    assert node.slides()[0]["status"] == "done"
    assert "not running" in node.command("slides", "rerun", 1).stderr
    with node:
        archive.wait_for_reports(2)
