"""Short versions of the runs in `faults` and `stress`."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from node import stress
from node.laboratory import Report, Scan, check_reports
from node.quick_peers import Encoded
from support.needs import fimbria_binary, isolating_launcher


def test_nothing_is_lost_or_doubled_by_a_hundred_faults(tmp_path):
    command = [*isolating_launcher(), sys.executable, "-m", "node.faults", "100", "--isolated"]
    variables = os.environ | {"FIMBRIA": str(fimbria_binary()), "TMPDIR": str(tmp_path)}
    done = subprocess.run(
        command, cwd=Path(__file__).parents[1], env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "100 faults lost and doubled nothing" in done.stdout


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"cited": set()}, "Two are current"),
        ({"cited": {"1", "2"}}, "Out of order"),
        ({"patient": "OLD"}, "Not the right"),
        ({"verdict": "not_suspicious"}, "Not the right"),
        ({"evidence": {"8"}}, "An overlay is lost"),
    ],
)
def test_the_check_of_the_archive_notices_a_wrong_report(change, words):
    scan, files = Scan("2.25.1", "suspicious", [], ["OLD", "NEW"]), {"9": Encoded("9", b"NEW")}
    first = Report("1", "OLD", "suspicious", set(), set())
    last = Report("2", "NEW", "suspicious", {"1"}, {"9"})
    check_reports(scan, [first, last], files)
    with pytest.raises(AssertionError, match=words):
        check_reports(scan, [first, replace(last, **change)], files)


def test_memory_and_open_files_do_not_grow(tmp_path):
    footprints = stress.slides(tmp_path, 50)
    assert len(footprints["node"]) == 5
