"""deploy/orthanc, when the node is down or restored. Other checks use it when all is well."""

import re
import shutil
import subprocess
import sys

from node.harness import destination
from node.pacs import predecessors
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


def test_a_restore_with_the_reports_and_the_slides_from_orthanc(new_node, new_slide, tmp_path):
    def ask(*arguments):
        script = REPOSITORY / "deploy" / "orthanc" / "ask-orthanc"
        url = f"http://{LOOPBACK}:{pacs.http_port}"
        done = subprocess.run(
            [sys.executable, script, *arguments, "--url", url], capture_output=True, text=True
        )
        return done.returncode, done.stdout.strip()

    port, backup, exported = free_port(), tmp_path / "backup", tmp_path / "exported"
    node = new_node(destination=[destination(port)])
    with orthanc(tmp_path / "orthanc", node.port, dicom_port=port) as pacs:
        # Orthanc has it before the backup, and the node after.
        pacs.upload(new_slide().paths[0])
        assert ask("send-again", "--since", "2000-01-01") == (1, "0 series sent, 1 failed.")
        with node:
            assert node.command("backup", backup).returncode == 0
            assert ask("send-again", "--since", "2200-01-01") == (0, "0 series sent, 0 failed.")
            assert ask("send-again", "--since", "2000-01-01") == (0, "1 series sent, 0 failed.")
            node.settled()
        shutil.rmtree(node.data)
        assert ask("export-reports", exported) == (0, "1 reports exported.")
        said = node.command("restore", backup, "--reports", exported).stdout
        since, series = re.search(r"stored since (.*), and the series in (.*)\.", said).groups()
        with node:
            for options in (["--since", since], ["--since", "2200-01-01", "--series", series]):
                assert ask("send-again", *options) == (0, "1 series sent, 0 failed.")
                node.settled()
        assert sorted(len(predecessors(it)) for it in pacs.instances("SR")) == [0, 1]
