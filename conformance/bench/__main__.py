"""Times Fimbria beside a baseline in Python, the engine alone and DCMTK.

Exits with 1 if a target is missed, and with 2 if a row could not run or two results disagree.
"""

import sys

from bench import options, report
from bench.inputs import note
from bench.rows import NAMES, Rows
from bench.runs import NOT_RUN


def main() -> int:
    parser = options.parser(__doc__, "bench")
    parser.add_argument("--rows", nargs="+", choices=NAMES, default=NAMES, help="default: all")
    parser.add_argument("--repeats", type=options.positive, default=3, help="of the short runs")
    parser.add_argument("--prepare", action="store_true", help="only make the inputs")
    chosen = parser.parse_args()
    facts = report.machine(chosen.threads)
    lines, not_run = [], {}
    with options.workplace(chosen) as (inputs, runner):
        rows = Rows(inputs, runner, chosen.size, chosen.repeats)
        for name in chosen.rows:
            rows.prepare(name)
        if chosen.prepare:
            return 0
        for name in chosen.rows:
            note(f"Row {name!r}")
            try:
                lines += rows.measure(name)
            except NOT_RUN as cause:
                not_run[name] = str(cause)
    print(report.markdown(lines, not_run, facts))
    print("- GPU: not measured here. See `python -m bench.gpu`.")
    runs = [run.record() for run in runner.log]
    records = [line.record() for line in lines]
    options.save(chosen, {"machine": facts, "rows": records, "not_run": not_run, "runs": runs})
    if not_run or not all(line.agrees for line in lines):
        return 2
    return 0 if all(line.reached for line in lines) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except NOT_RUN as missing:
        note(f"The benchmark can't run: {missing}")
        sys.exit(2)
