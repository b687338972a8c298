"""Shows that memory and open files do not grow. In `conformance/`:

../.venv/bin/python -m node.stress slides 1000
"""

import argparse
import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from node.harness import Node
from node.pacs import Archive, verdict
from node.samples import CLEAR, LESION_AT_BOTTOM, small_bundle, small_slide
from support.dcmtk import storescu
from support.slides import Slide

# Allocators and SQLite's page cache, which is capped at 2 MB, settle by a few megabytes.
GROWTH_LIMIT_KB = 4096
# Left alone, it holds freed memory in pages of 2 MB, whose steps would hide a leak or pass for one.
EAGER_ALLOCATOR = {"MIMALLOC_PURGE_DELAY": "0", "MIMALLOC_ALLOW_THP": "0"}


class Scanner:
    """Makes slides and sends them. What was acknowledged it never sends again."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.expected: dict[str, str] = {}
        self.unsent: list[Path] = []

    def scan(self, count: int) -> None:
        for _ in range(count):
            number = len(self.expected)
            drawing, word = [(LESION_AT_BOTTOM, "suspicious"), (CLEAR, "not_suspicious")][
                number % 2
            ]
            slide: Slide = small_slide(self.folder / str(number), drawing)
            self.expected[slide.options.study_uid] = word
            self.unsent += slide.paths

    def send(self, port: int) -> None:
        acknowledged = storescu(port, self.unsent).stdout.count("Store Response (Success)")
        del self.unsent[:acknowledged]

    def assert_each_has_its_results_once(self, node: Node, archive: Archive) -> None:
        assert not self.unsent
        views = node.settled(len(self.expected))
        assert [(it["status"], len(it["jobs"])) for it in views] == [("done", 1)] * len(
            self.expected
        )
        stored, verdicts = defaultdict(set), defaultdict(set)
        for dataset in archive.stored():
            stored[dataset.StudyInstanceUID].add(dataset.SOPInstanceUID)
        for report in archive.reports():
            verdicts[report.StudyInstanceUID].add((report.SOPInstanceUID, verdict(report)))
        said = {study: [word for _, word in reports] for study, reports in verdicts.items()}
        assert said == {study: [word] for study, word in self.expected.items()}
        for view in views:
            owed = {delivery["sop_instance_uid"] for delivery in view["jobs"][0]["deliveries"]}
            assert stored[view["study_uid"]] == owed
        archive.assert_repeats_are_identical()
        assert len(node.spooled()) == len(views)
        assert len(list((node.data / "results").iterdir())) == len(views)
        assert len(node.audit("analysed")) == len(views)
        assert node.command("audit", "verify").returncode == 0


@dataclass(frozen=True)
class Footprint:
    """Resident memory that no file backs, in kB, and open files."""

    memory_kb: int
    files: int

    @classmethod
    def of(cls, pid: int) -> "Footprint":
        (memory_kb,) = re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
        return cls(int(memory_kb), len(list(Path(f"/proc/{pid}/fd").iterdir())))


def slides(folder: Path, count: int) -> dict[str, list[Footprint]]:
    """The footprints of the node and its analysis process, after each fifth of the slides."""
    scanner = Scanner(folder / "slides")
    footprints: dict[str, list[Footprint]] = {"node": [], "analysis": []}
    with (
        patch.dict(os.environ, EAGER_ALLOCATOR),
        Archive() as archive,
        Node(folder / "node", small_bundle(folder / "bundle"), archive.port) as node,
    ):
        (child,) = node.children()
        for _ in range(5):
            scanner.scan(count // 5)
            scanner.send(node.port)
            archive.wait_for_reports(len(scanner.expected))
            node.settled()
            footprints["node"].append(Footprint.of(node.pid))
            footprints["analysis"].append(Footprint.of(child))
        scanner.assert_each_has_its_results_once(node, archive)
    for first, *_, last in footprints.values():
        assert last.files <= first.files, footprints
        assert last.memory_kb - first.memory_kb < GROWTH_LIMIT_KB, footprints
    return footprints


def main() -> None:
    parser = argparse.ArgumentParser(description="Long runs against the node.")
    parser.add_argument("run", choices=["slides"])
    parser.add_argument("count", type=int)
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        for name, footprints in slides(Path(folder), arguments.count).items():
            print(name, *(f"{it.memory_kb} kB, {it.files} files;" for it in footprints))
    print("No slide was lost or doubled.")


if __name__ == "__main__":
    main()
