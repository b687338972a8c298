"""`audit export`, read back as a spreadsheet or a script would."""

import csv
import hashlib
import io
import json
import sqlite3
from contextlib import closing
from datetime import datetime

import pytest

from audit.site import SCANNER, change_ledger

WRITER = "Fimbria's checks, Slide writer, 0"
# Half past midnight on 1 April in Amsterdam, on summer time.
LATE_IN_MARCH = "2026-03-31T22:30:00Z"


def sheet(site, *arguments):
    done = site.node.command("audit", "export", *arguments)
    assert done.returncode == 0 and done.stdout.startswith("\ufeff"), done.stderr
    return list(csv.DictReader(io.StringIO(done.stdout[1:])))


def test_the_json_can_be_verified_on_its_own(site):
    code, export = site.audit("export")
    link = "0" * 64
    for it in export["entries"]:
        text = json.dumps(it["entry"], separators=(",", ":"), ensure_ascii=False)
        link = hashlib.sha256(f"{link}\n{text}".encode()).hexdigest()
        assert link == it["hash"]
    assert [it["entry"] for it in export["entries"]] == site.node.audit()
    assert (code, export["head"]) == (0, f"{len(export['entries'])}:{link}")


def test_the_csv_has_the_same_entries_in_local_time(site):
    rows, entries = sheet(site, "--time-zone", "Asia/Kolkata"), site.node.audit()
    for row, entry in zip(rows, entries, strict=True):
        assert (int(row["sequence"]), row["event"]) == (entry["sequence"], entry["event"])
        assert row["time"].endswith("+05:30") and row["detail"] == entry["detail"]
        assert datetime.fromisoformat(row["time"]) == datetime.fromisoformat(entry["time"])


@pytest.mark.parametrize(
    ("zone", "day", "count"),
    [("UTC", "2026-12-31", 10), ("UTC", "2026-12-30", 0), ("Pacific/Honolulu", "2026-12-30", 10)],
)
def test_a_day_is_the_time_zones(zone, day, count, old_site):
    """The first release's entries were made at 07:39 UTC."""
    rows = sheet(old_site, "--from", day, "--to", day, "--time-zone", zone)
    assert len([row for row in rows if int(row["sequence"]) <= 10]) == count


@pytest.mark.parametrize(
    "arguments",
    [
        ("--from", "01/02/2026"),
        ("--from", "2026-02-30"),
        ("--to", "26-1-2"),
        ("--from", "2026-05", "--to", "2026-04-30"),
        ("--time-zone", "Amsterdam"),
    ],
    ids=str,
)
def test_a_doubtful_period_is_refused(arguments, site):
    assert site.audit("export", *arguments)[0] == 2


def test_a_broken_log_is_exported_with_a_failure(site, tmp_path):
    copy = site.copy(tmp_path)
    change_ledger(copy, "DROP TRIGGER audit_is_never_cut; DELETE FROM audit WHERE sequence = 2")
    code, export = copy.audit("export")
    assert (code, export["break"], export["head"]) == (1, "entry 2 is missing", None)


def review(site, decision):
    """Of the flagged slide's object, in the table and in the log, as the console records it."""
    with closing(sqlite3.connect(site.node.data / "ledger.sqlite")) as database, database:
        (job,) = database.execute("SELECT id FROM job WHERE summary LIKE '%\"susp%'").fetchone()
        database.execute(
            "INSERT INTO review VALUES (NULL, ?, 1, 1, ?, 'reader', 0)", (job, decision)
        )
        last, link = database.execute("SELECT max(sequence), hash FROM audit").fetchone()
        entry = {"sequence": last + 1, "time": LATE_IN_MARCH, "event": "reviewed", "user": "reader"}
        text = json.dumps(entry | {"detail": f"Job {job}, aberrant 1: {decision}."})
        link = hashlib.sha256(f"{link}\n{text}".encode()).hexdigest()
        database.execute("INSERT INTO audit VALUES (?, NULL, ?, ?)", (last + 1, text, link))


def test_the_shares_by_month_and_scanner(site, tmp_path):
    copy = site.copy(tmp_path)
    received = int(datetime.fromisoformat(LATE_IN_MARCH).timestamp() * 1000)
    change_ledger(copy, f"UPDATE slide SET received = {received}")
    review(copy, "rejected")

    def shares(*arguments):
        rows = copy.audit("export", "--shares", *arguments)[1]["shares"]
        keys = ("slides", "flagged_share", "not_assessed_share", "rejected_share")
        return {(row["month"], row["scanner"]): [row[key] for key in keys] for row in rows}

    assert shares("--time-zone", "Europe/Amsterdam", "--from", "2026-04", "--to", "2026-04") == {
        ("2026-04", SCANNER): [1, 1, 0, 1],
        ("2026-04", WRITER): [2, 0, 0.5, None],
    }
    assert shares("--time-zone", "UTC", "--from", "2026-04") == {}
    review(copy, "confirmed")
    assert shares("--time-zone", "UTC")["2026-03", SCANNER] == [1, 1, 0, 0]
    first, second = sheet(copy, "--shares", "--time-zone", "UTC")
    assert (first["scanner"], first["bundle"]) == (f"'{SCANNER}", "drawn 1.0.0")
    assert (second["time_zone"], second["not_assessed"], second["rejected_share"]) == (
        "UTC",
        "1",
        "",
    )


def test_slides_of_the_first_release_have_no_scanner(old_site):
    code, export = old_site.audit("export", "--shares")
    assert (code, export["faults"]) == (0, [])
    (row,) = export["shares"]
    assert (row["scanner"], row["results"], row["flagged_share"]) == ("unknown", 3, 0.6667)
