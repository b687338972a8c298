"""deploy/orthanc, when the node is down. The other checks with Orthanc use it when all is well."""

import subprocess
import sys
from datetime import datetime, timedelta

from node.harness import destination
from support.needs import REPOSITORY
from support.orthanc import ROUTE_SLIDES, orthanc
from support.processes import LOOPBACK, free_port, wait_for


def test_what_the_node_missed_follows_the_next_slide(new_node, new_slide, tmp_path):
    port = free_port()
    node = new_node(destination=[destination(port)])
    with orthanc(tmp_path / "orthanc", node.port, ROUTE_SLIDES, port) as pacs:
        pacs.upload(new_slide().paths[0])
        wait_for(lambda: [it["State"] for it in pacs.get("/jobs?expand")] == ["Failure"], "a try")
        with node:
            pacs.upload(new_slide().paths[0])
            node.settled(2)
        assert len(pacs.instances("SR")) == 2


def test_send_again_sends_the_slides_since_a_time(new_node, new_slide, tmp_path):
    def send_again(minutes_ago):
        since = (datetime.now() - timedelta(minutes=minutes_ago)).isoformat()
        url = f"http://{LOOPBACK}:{pacs.http_port}"
        command = [sys.executable, REPOSITORY / "deploy/orthanc/send-again", since, "--url", url]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, done.stdout.strip()

    port = free_port()
    node = new_node(destination=[destination(port)])
    with orthanc(tmp_path / "orthanc", node.port, dicom_port=port) as pacs:
        pacs.upload(new_slide().paths[0])
        assert send_again(20) == (1, "0 series sent, 1 failed.")
        with node:
            assert send_again(-20) == (0, "0 series sent, 0 failed.")
            for _ in range(2):
                assert send_again(20) == (0, "1 series sent, 0 failed.")
                node.settled()
        assert len(pacs.instances("SR")) == 1
