"""How long the console's worklist takes with 100,000 slides. Fails at 200 ms.

A node takes a few real slides, whose rows are then copied under other patients. One ledger has
cases of 20 slides; the other has a case for each slide, which is the worst there is.
"""

import json
import os
import random
import sqlite3
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from console.client import Answer, Console
from console.samples import case_slide, with_lesion
from node.pacs import Archive, send
from node.samples import CLEAR, small_bundle

SLIDES = 100_000
LIMIT_MS = 200
REPEATS = 15
# Stands in the accession number, the patient's name and the patient's ID.
MARK = "XXXXXX"
SEARCHES: dict[str, dict[str, Any]] = {
    "first page": {},
    "to review": {"show": "to_review"},
    "none flagged, newest first, 30 days": {"show": "none_flagged", "order": "newest", "days": 30},
    "one accession number": {"text": "a004321"},
    "three words that all cases hold": {"text": "synthetic patient drawn"},
    "text that no case holds": {"text": "nobody"},
    "a page in the middle": {"offset": 2500},
}

Row = dict[str, Any]


def receive_models(console: Console, folder: Path) -> None:
    """Slides 1 to 3: not flagged, flagged, not assessed."""
    names: Row = {"patient_name": f"Synthetic^Patient{MARK}", "patient_id": f"P{MARK}"}
    kinds = [(CLEAR, None), (with_lesion(0.8), None), (CLEAR, (100, 100))]
    for number, (drawing, cut_at) in enumerate(kinds, 1):
        slide = case_slide(folder / str(number), drawing, f"A{MARK}", cut_at=cut_at, **names)
        send(console.port, slide.paths)
        console.settled(number)


def multiply(ledger: Path, slides_in_a_case: int) -> None:
    draw = random.Random(1)
    with closing(sqlite3.connect(ledger)) as database, database:
        database.row_factory = sqlite3.Row
        tables = ("slide", "instance", "task", "job")
        models = {name: database.execute(f"SELECT * FROM {name}").fetchall() for name in tables}
        files = database.execute("SELECT * FROM delivery WHERE job_id = 1").fetchall()

        def insert(table: str, row: Row) -> None:
            places = ", ".join("?" * len(row))
            database.execute(f"INSERT INTO {table} VALUES ({places})", list(row.values()))

        for number in range(4, SLIDES + 1):
            kind = draw.choices(range(3), (93, 5, 2))[0]
            rows: list[Row] = [dict(models[name][kind], id=number) for name in tables]
            slide, instance, task, job = rows
            case = f"{number // slides_in_a_case:06}"
            header = instance["header"].replace(MARK, case).replace("DRAWN-1", f"DRAWN-{number}")
            header = header.replace(MARK.encode().hex(), case.encode().hex())
            summary = json.loads(job["summary"])
            if summary["score"] is not None:
                summary["score"] = 0.3 + 0.7 * draw.random() if kind else 0.3 * draw.random()
                summary["best_flagged"] = summary["score"] if kind else None
            insert("slide", slide | {"received": slide["received"] - (SLIDES - number) * 300_000})
            own = {"slide_id": number, "sop_instance_uid": f"2.25.{number}", "spooled": 0}
            insert("instance", instance | own | {"header": header})
            insert("task", task | {"slide_id": number})
            own = {"task_id": number, "uid_seed": str(uuid.UUID(int=number))}
            own |= {"inputs": json.dumps({number: 0}), "summary": json.dumps(summary)}
            insert("job", job | own)
            for file in files:
                insert("delivery", dict(file, id=None, job_id=number))


def milliseconds(ask: Callable[[], Answer], before: Callable[[], object]) -> list[float]:
    times = []
    for _ in range(REPEATS):
        before()
        start = time.perf_counter()
        assert ask().status == 200
        times.append(1000 * (time.perf_counter() - start))
    return times


def cpu_ms(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return 1000 * (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def measure(slides_in_a_case: int) -> float:
    """Returns the slowest median."""
    with TemporaryDirectory() as name, Archive() as archive:
        folder = Path(name)
        with Console(folder / "node", small_bundle(folder / "bundle"), archive.port) as console:
            receive_models(console, folder)
        multiply(console.data / "ledger.sqlite", slides_in_a_case)
        with console:
            start = time.perf_counter()
            cases = console.get("/api/cases").json()["counts"]["all"]
            listing_s = time.perf_counter() - start
            assert sum(console.get("/api/operations").json()["slides"].values()) == SLIDES
            print(f"\n{SLIDES:,} slides in {cases:,} cases, first listed in {listing_s:.0f} s")
            print(f"The node took {cpu_ms(console.pid) / 1000:.0f} s of CPU for that")
            print(f"{'':40}{'median ms':>10}{'slowest':>10}{'mean CPU':>10}")

            asks = {
                name: partial(console.post, "/api/cases", **it) for name, it in SEARCHES.items()
            }
            asks |= {path: partial(console.get, path) for path in ("/api/operations", "/metrics")}
            # Before each request a slide changes, as on a busy node.
            change = partial(console.post, "/api/results/2/reviews", object=1, decision="rejected")
            medians = []
            for title, ask in asks.items():
                before = cpu_ms(console.pid)
                times = milliseconds(ask, change)
                cpu = (cpu_ms(console.pid) - before) / REPEATS
                medians.append(median(times))
                print(f"{title:40}{median(times):10.0f}{max(times):10.0f}{cpu:10.0f}")
            return max(medians)


if __name__ == "__main__":
    sizes = [int(argument) for argument in sys.argv[1:]] or [20, 1]
    sys.exit(max(map(measure, sizes)) >= LIMIT_MS)
