"""Sends a node some work, and then ten times as much, and takes the CPU time of each."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from math import gcd
from pathlib import Path

import numpy as np
from pydicom.uid import Comprehensive3DSRStorage

from bench.runs import CannotRun
from node.copies import Original, encoded
from node.harness import MOVING, Node
from node.laboratory import DRAWINGS
from node.quick_peers import Encoded, QuickArchive, QuickSender
from node.samples import small_bundle
from support.drawing import EPITHELIUM
from support.edits import assign
from support.headers import new_uid
from support.processes import wait_for
from support.slides import build_slide

FACTOR, LIMIT = 10, 15
TILE = 32
# Long enough that no quiet period ends between two instances of a slide.
QUIET_S = 1


@dataclass(frozen=True)
class Work:
    # Takes the count.
    title: str
    smaller_count: int
    instances: Callable[[int], Iterator[Encoded]]
    is_one_slide: bool = False
    # If so, only the time after the archive has returned is taken.
    is_backlog: bool = False


def one_study(container_id: str, count: int) -> Iterator[Encoded]:
    """Each slide's label, overview and thumbnail come before its levels, as a scanner's do."""
    extras = ("LABEL", "OVERVIEW", "THUMBNAIL")
    options = {"levels": (1, 2), "tile": (96, 96), "container_id": container_id, "extras": extras}
    slide = build_slide(DRAWINGS["suspicious"].render(1.0), 1.0, **options)
    original = Original(slide.instances[2:] + slide.instances[:2], [slide.options.study_uid])
    for number in range(count):
        yield from original.copy(number)


def own_studies(count: int) -> Iterator[Encoded]:
    slide = build_slide(DRAWINGS["suspicious"].render(1.0), 1.0, levels=(1,), tile=(96, 96))
    original = Original(slide.instances)
    for number in range(count):
        yield from original.copy(number)


def single_frames(is_sparse: bool, count: int) -> Iterator[Encoded]:
    """One level, as a concatenation, or as sparse instances that nothing says belong together."""
    columns = gcd(count, 10)
    tissue = np.full((count // columns * TILE, columns * TILE, 3), EPITHELIUM, np.uint8)
    (whole,) = build_slide(tissue, 1.0, levels=(1,), tile=(TILE, TILE), sparse=is_sparse).instances
    groups = whole.dataset.get("PerFrameFunctionalGroupsSequence")
    assign(whole.dataset, PerFrameFunctionalGroupsSequence=None)
    part = replace(whole)
    assign(part.dataset, NumberOfFrames=1)
    if not is_sparse:
        assign(part.dataset, ConcatenationUID=new_uid(), InConcatenationTotalNumber=count)
        assign(part.dataset, SOPInstanceUIDOfConcatenationSource=whole.uid)
    for index, frame in enumerate(whole.frames):
        part.frames, part.dataset.SOPInstanceUID = [frame], new_uid()
        if groups:
            assign(part.dataset, PerFrameFunctionalGroupsSequence=[groups[index]])
            assign(part.dataset, InstanceNumber=index + 1)
        else:
            assign(part.dataset, InConcatenationNumber=index + 1)
            assign(part.dataset, ConcatenationFrameOffsetNumber=index)
        yield encoded(part)


WORKS = (
    Work("One study of {} slides, with no container identifier", 20, partial(one_study, "")),
    Work("One study of {} slides, with one container identifier", 20, partial(one_study, "A1")),
    Work("{} frames, each a part of a concatenation", 200, partial(single_frames, False), True),
    Work("{} frames, each a sparse instance", 200, partial(single_frames, True), True),
    Work("A backlog of {} results, for an archive that returns", 100, own_studies, False, True),
)


def cpu_s(node: Node) -> float:
    """With its analysis process, and those that have ended."""
    # The clock of another process, as `clock_getcpuclockid` names it. /proc is coarser.
    living_s = sum(time.clock_gettime(~pid << 3 | 2) for pid in (node.pid, *node.children()))
    user, system = Path(f"/proc/{node.pid}/stat").read_text().rpartition(")")[2].split()[13:15]
    return living_s + (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def measure(work: Work, count: int, folder: Path) -> float:
    """The CPU seconds of a node that has started, until the archive has every report."""
    instances, slides = list(work.instances(count)), 1 if work.is_one_slide else count
    archive = QuickArchive()
    timers = {"settle_s": QUIET_S, "quiet_s": QUIET_S}
    node = Node(folder / "node", small_bundle(folder / "bundle"), archive.port, dicom=timers)
    with node, closing(sqlite3.connect(node.data / "ledger.sqlite", timeout=60)) as ledger:

        def await_slides_past(statuses: set[str]) -> None:
            sql = f"SELECT 1 FROM slide WHERE status IN {tuple(statuses)} LIMIT 1"
            wait_for(lambda: not ledger.execute(sql).fetchall(), "the slides", timeout_s=3600)

        def send() -> None:
            sender = QuickSender(node.port)
            if not all(map(sender.store, instances)):
                raise CannotRun(f"the node has refused an instance: {node.log_text()[-500:]}")
            sender.release()

        if work.is_backlog:
            send()
            await_slides_past(MOVING - {"delivering"})
        with archive:
            before_s = cpu_s(node)
            if not work.is_backlog:
                send()
            await_slides_past(MOVING)
            taken_s = cpu_s(node) - before_s
    reports = sum(it.sop_class_uid == Comprehensive3DSRStorage for it in archive.arrivals)
    if reports < slides:
        raise CannotRun(f"{slides} slides got {reports} reports")
    return taken_s
