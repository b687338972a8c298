"""Long runs. The tests make short ones of both. In `conformance/`:

../.venv/bin/python -m node.stress kills 200
../.venv/bin/python -m node.stress slides 1000
"""

import argparse
import os
import random
import re
import threading
import time
from collections import Counter, defaultdict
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


class Laboratory:
    """Makes slides and sends them. What was acknowledged it never sends again."""

    def __init__(self, folder: Path, parts: int) -> None:
        self.folder, self.parts = folder, parts
        self.expected: dict[str, str] = {}
        self.unsent: list[Path] = []

    def scan(self, count: int) -> None:
        for _ in range(count):
            number = len(self.expected)
            drawing, word = [(LESION_AT_BOTTOM, "suspicious"), (CLEAR, "not_suspicious")][
                number % 2
            ]
            slide: Slide = small_slide(self.folder / str(number), drawing, parts=self.parts)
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
        assert len(node.spooled()) == self.parts * len(views)
        assert len(list((node.data / "results").iterdir())) == len(views)
        assert len(node.audit("analysed")) == len(views)
        assert node.command("audit", "verify").returncode == 0


def kills(folder: Path, count: int, seed: int = 1) -> Counter[str]:
    """Returns what the kills cut short, and how many files were sent twice."""
    chance, laboratory = random.Random(seed), Laboratory(folder / "slides", parts=2)
    seen: Counter[str] = Counter()
    with Archive() as archive:
        node = Node(folder / "node", small_bundle(folder / "bundle"), archive.port)
        node.configure(dicom={"settle_s": 0.01})
        began = time.monotonic()
        with node:
            # Moments are drawn as shares of an undisturbed round, so that they fit any machine.
            starting_s = time.monotonic() - began
            laboratory.scan(2)
            began = time.monotonic()
            laboratory.send(node.port)
            archive.wait_for_reports(2)
            round_s = time.monotonic() - began
            node.kill()
            for _ in range(count):
                if chance.random() < 0.1:
                    node.launch()
                    time.sleep(chance.random() * starting_s)
                    node.kill()
                    seen["starting"] += 1
                    continue
                laboratory.scan(0 if len(laboratory.unsent) > 4 else 2)
                node.start()
                sender = threading.Thread(target=laboratory.send, args=(node.port,))
                sender.start()
                time.sleep(chance.random() * 1.5 * round_s)
                node.kill()
                sender.join()
                seen.update({view["status"] for view in node.slides()} - {"done"})
                seen["receiving"] += bool(laboratory.unsent)
            node.start()
            if laboratory.unsent:
                laboratory.send(node.port)
            laboratory.assert_each_has_its_results_once(node, archive)
    seen["slides in all"] = len(laboratory.expected)
    uids = [dataset.SOPInstanceUID for dataset in archive.stored()]
    seen["files sent again"] = len(uids) - len(set(uids))
    return seen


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
    laboratory = Laboratory(folder / "slides", parts=1)
    footprints: dict[str, list[Footprint]] = {"node": [], "analysis": []}
    with (
        patch.dict(os.environ, EAGER_ALLOCATOR),
        Archive() as archive,
        Node(folder / "node", small_bundle(folder / "bundle"), archive.port) as node,
    ):
        (child,) = node.children()
        for _ in range(5):
            laboratory.scan(count // 5)
            laboratory.send(node.port)
            archive.wait_for_reports(len(laboratory.expected))
            node.settled()
            footprints["node"].append(Footprint.of(node.pid))
            footprints["analysis"].append(Footprint.of(child))
        laboratory.assert_each_has_its_results_once(node, archive)
    for first, *_, last in footprints.values():
        assert last.files <= first.files, footprints
        assert last.memory_kb - first.memory_kb < GROWTH_LIMIT_KB, footprints
    return footprints


def main() -> None:
    parser = argparse.ArgumentParser(description="Long runs against the node.")
    parser.add_argument("run", choices=["kills", "slides"])
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        if arguments.run == "kills":
            print(dict(kills(Path(folder), arguments.count, arguments.seed)))
        else:
            for name, footprints in slides(Path(folder), arguments.count).items():
                print(name, *(f"{it.memory_kb} kB, {it.files} files;" for it in footprints))
    print("No slide was lost or doubled.")


if __name__ == "__main__":
    main()
