"""Injects faults into a node at work, and checks that nothing is lost or doubled.

    ../.venv/bin/python -m node.faults 10000 --seed 1

The seed chooses the slides and the faults. Where each strikes also depends on the machine's timing.
A fault counts only if the node has work, and a full disk only if a write has failed.
"""

import argparse
import math
import os
import random
import shutil
import signal
import sqlite3
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

from node.harness import MOVING, Node
from node.laboratory import Laboratory
from node.machine import Clock, Disk
from node.quick_peers import QuickArchive, Refusal
from node.samples import small_bundle
from support.needs import isolating_launcher
from support.processes import wait_for

NODE_KILLS, ANALYSIS_KILLS = "kills of the node", "kills of the analysis"
REFUSALS, FULL_DISKS, CLOCK_JUMPS = "refusals", "full disks", "clock jumps"
PERCENT = {NODE_KILLS: 15, ANALYSIS_KILLS: 15, FULL_DISKS: 15, CLOCK_JUMPS: 33, REFUSALS: 22}
# No kind runs further ahead of another, as a number of all faults. So they stay mixed.
LEAD = 30
# The laboratory sends more while fewer slides are under way, or no fault has struck for so long.
SLIDES_UNDER_WAY, STALL_S = 8, 0.5
TICK_S = 0.01
LONGEST_FULL_DISK_S = 0.1
LONGEST_JUMP_S = 30 * 86_400
# A restart would free a slide that is stuck. So after this many faults the node must catch up.
ROUND = 500
STUCK_S = 60
# Of the node, between two tries of a job.
LONGEST_PAUSE_S = 300
LACK_OF_ROOM = ("No space left on device", "database or disk is full", "disk I/O error")


class Run:
    def __init__(self, folder: Path, disk: Disk, count: int, seed: int) -> None:
        self.disk, self.clock, self.chance = disk, Clock(folder), random.Random(seed)
        deck = [kind for kind, percent in PERCENT.items() for _ in range(percent)]
        self.wanted = Counter(deck[len(deck) * place // count] for place in range(count))
        self.struck: Counter[str] = Counter()
        self.details: Counter[str] = Counter()
        self.archive = QuickArchive(self.refuse)
        self.node = Node(
            folder / "node",
            small_bundle(folder / "bundle"),
            self.archive.port,
            data_dir=str(disk.path / "data"),
            dicom={"settle_s": 0.005},
            # The kills are no slide's fault, and must not use up its tries.
            analysis={"retry_s": 0.002, "tries": 1000},
            delivery={"retry_s": 0.002, "retry_max_s": 0.02},
            storage={"min_free_mb": 0},
        )
        self.node.variables = self.clock.variables
        self.laboratory = Laboratory(self.node.port, seed)
        self.log = self.node.log_path.open("rb")
        self.ledger: sqlite3.Connection | None = None
        self.next_refusal: Refusal | None = None
        self.offered: set[str | None] = set()
        self.full_until = 0.0
        self.has_write_failed = False
        self.starting_s = 0.0

    def inject(self) -> None:
        with self.archive:
            self.start_node()
            self.laboratory.start()
            count = self.wanted.total()
            for goal in [*range(ROUND, count, ROUND), count]:
                struck, since = self.struck.total(), time.monotonic()
                while self.struck.total() < goal:
                    self.tick(is_stalled=time.monotonic() - since > STALL_S)
                    if self.struck.total() > struck:
                        struck, since = self.struck.total(), time.monotonic()
                    assert time.monotonic() - since < STUCK_S, f"stuck: {self.under_way()}"
                self.catch_up()
                print(f"{self.struck.total()} faults", file=sys.stderr)
            self.check_node()
        self.details.update(self.laboratory.sent)
        self.details.update(self.laboratory.check_archive(self.archive.arrivals))

    def tick(self, is_stalled: bool) -> None:
        time.sleep(self.chance.random() * TICK_S)
        assert self.node.is_running()
        self.read_log()
        if self.disk.is_full and time.monotonic() > self.full_until:
            self.free_disk()
        statuses = self.under_way()
        if (len(statuses) < SLIDES_UNDER_WAY or is_stalled) and not self.laboratory.is_sending:
            self.laboratory.add_work()
        (kind,) = self.chance.choices(list(PERCENT), list(PERCENT.values()))
        if not statuses or not self.is_due(kind):
            return
        if kind == NODE_KILLS:
            self.kill_node()
        elif kind == ANALYSIS_KILLS and "analysing" in statuses:
            self.kill_analysis()
        elif kind == FULL_DISKS and not self.disk.is_full:
            self.fill_disk()
        elif kind == CLOCK_JUMPS:
            seconds = round(math.exp(self.chance.uniform(math.log(2), math.log(LONGEST_JUMP_S))))
            self.clock.jump(self.chance.choice((seconds, -seconds)))
            self.struck[CLOCK_JUMPS] += 1
        elif kind == REFUSALS and not self.next_refusal:
            self.next_refusal = self.chance.choice(list(Refusal))

    def is_due(self, kind: str) -> bool:
        done = {it: self.struck[it] / wanted for it, wanted in self.wanted.items()}
        lead = LEAD / self.wanted.total()
        return done.get(kind, 1) < min(1, min(done.values()) + lead)

    def under_way(self) -> list[str]:
        """The status of each slide that is."""
        assert self.ledger
        sql = f"SELECT status FROM slide WHERE status IN {tuple(MOVING)}"
        return [status for (status,) in self.ledger.execute(sql)]

    def read_log(self) -> str:
        """What is new in it."""
        text = self.log.read().decode(errors="replace")
        self.has_write_failed |= any(words in text for words in LACK_OF_ROOM)
        return text

    def start_node(self) -> None:
        began = time.monotonic()
        while not self.node.has_started(self.node.launch()):
            assert self.disk.is_full, self.node.log_text()[-2000:]
            self.details["starts that a full disk prevented"] += 1
            self.free_disk()
        self.starting_s = time.monotonic() - began
        self.ledger = sqlite3.connect(self.node.data / "ledger.sqlite", isolation_level=None)

    def kill_node(self) -> None:
        # Left open, it would spare the next node the recovery of the write-ahead log.
        assert self.ledger
        self.ledger.close()
        self.node.kill()
        self.struck[NODE_KILLS] += 1
        if self.chance.random() < 0.1 and self.is_due(NODE_KILLS):
            self.node.launch()
            time.sleep(self.chance.random() * self.starting_s)
            self.struck[NODE_KILLS] += self.node.stop(signal.SIGKILL) == -signal.SIGKILL
        self.start_node()

    def kill_analysis(self) -> None:
        for child in self.node.children():
            with suppress(ProcessLookupError, FileNotFoundError):
                # One that has been killed and not yet reaped has no command line.
                if Path(f"/proc/{child}/cmdline").read_bytes() and self.is_due(ANALYSIS_KILLS):
                    os.kill(child, signal.SIGKILL)
                    self.struck[ANALYSIS_KILLS] += 1

    def fill_disk(self) -> None:
        if self.chance.random() < 0.5:
            # A write-ahead log that is being reused needs no room, so no commit would fail.
            assert self.ledger
            self.ledger.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self.read_log()
        self.has_write_failed = False
        self.disk.fill(self.chance.choice((0, 4096, 16_384, 65_536, 262_144)))
        self.full_until = time.monotonic() + self.chance.random() * LONGEST_FULL_DISK_S

    def free_disk(self) -> None:
        self.disk.free()
        self.read_log()
        self.struck[FULL_DISKS] += self.has_write_failed

    def refuse(self, uid: str | None) -> Refusal | None:
        """In the archive's thread."""
        refusal, is_new = self.next_refusal, uid not in self.offered
        self.offered.add(uid)
        if not refusal or (refusal == Refusal.REJECTION) != (uid is None):
            return None
        # The node takes it for final from a file that has failed five times.
        if refusal == Refusal.PROCESSING_FAILURE and not is_new:
            return None
        self.struck[REFUSALS] += 1
        self.details[refusal.value] += 1
        self.next_refusal = None
        return refusal

    def catch_up(self) -> None:
        self.next_refusal = None
        if self.disk.is_full:
            self.free_disk()

        def is_calm() -> bool:
            # After a full disk a job pauses for an eighth of its age, which a jump may have raised.
            assert self.ledger
            sql = "SELECT max(not_before) / 1000.0 FROM job WHERE state = 'queued'"
            (due_s,) = self.ledger.execute(sql).fetchone()
            if due_s and 2 < (pause_s := due_s - self.clock.now_s()) <= LONGEST_PAUSE_S:
                self.clock.jump(round(pause_s))
            return self.node.is_running() and not (self.laboratory.is_sending or self.under_way())

        wait_for(is_calm, "the node to catch up", STUCK_S, pause_s=0.3)

    def check_node(self) -> None:
        node, ledger = self.node, self.ledger
        assert ledger
        statuses = Counter(status for (status,) in ledger.execute("SELECT status FROM slide"))
        assert statuses == {"done": len(self.laboratory.scans)}, statuses
        assert ledger.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        # A start removes the files that a kill has left too many.
        node.restart()
        assert node.stop() == 0
        spooled = ledger.execute("SELECT file_sha256 FROM instance WHERE spooled")
        assert {path.stem for path in node.spooled()} == {name for (name,) in spooled}
        results = ledger.execute("SELECT uid_seed FROM job")
        folders = {path.name for path in (node.data / "results").iterdir()}
        finished = {seed for (seed,) in results}
        assert folders >= finished
        self.details["result folders that no job names"] = len(folders - finished)
        assert node.command("audit", "verify").returncode == 0
        log = node.log_text()
        assert "panicked at" not in log
        assert "the clock has jumped" in log or self.struck[CLOCK_JUMPS] < 10


def main() -> None:
    parser = argparse.ArgumentParser("python -m node.faults", description=__doc__)
    parser.add_argument("count", type=int, help="of faults")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    chosen = parser.parse_args()
    if not chosen.isolated:
        command = [sys.executable, "-m", "node.faults", "--isolated", *sys.argv[1:]]
        launcher = isolating_launcher()
        os.execv(launcher[0], [*launcher, *command])
    folder = Path(mkdtemp(prefix="fimbria-faults-"))
    disk = Disk(folder / "disk")
    run = Run(folder, disk, chosen.count, chosen.seed)
    try:
        run.inject()
    except BaseException:
        if run.node.process:
            run.node.kill()
        for path in run.node.data.glob("ledger.sqlite*"):
            shutil.copy(path, folder)
        print(f"The ledger and the node's log are in {folder}.", file=sys.stderr)
        raise
    disk.unmount()
    shutil.rmtree(folder)
    for name, number in [*sorted(run.struck.items()), *sorted(run.details.items())]:
        print(f"{number:6}  {name}")
    print(f"{run.struck.total()} faults lost and doubled nothing.")


if __name__ == "__main__":
    main()
