"""`measure` and `write-slides`."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from ..data import cohort
from . import common


def add(commands: common.Commands) -> None:
    measure = common.command(commands, "measure", _measure)
    measure.add_argument("--bundle", type=Path, required=True, help="a bundle's folder, or `demo`")
    measure.add_argument("--run", type=Path, help="its run, to refuse patients that it trained on")
    measure.add_argument("--area", default="epithelium", help="the finding that fields' masks show")
    for parser in (measure, common.command(commands, "write-slides", _write_slides)):
        common.add_data(parser)
        parser.add_argument("--split", choices=["train", "val", "test"], default="val")
        parser.add_argument("--out", type=Path, required=True, help="a new folder")


def _measure(options: argparse.Namespace) -> None:
    """Measure a bundle on a split, through `fimbria analyze` and `fimbria evaluate`"""
    from ..measuring import analysis, figures

    plan, samples = common.data(options, options.split)
    if options.run:
        from ..training import run

        run.check(options.run, plan, samples)
    samples, program, out = (
        cohort.of_split(samples, options.split),
        common.program(options),
        options.out,
    )
    analysed = analysis.analyse(program, options.bundle, samples, plan.spacing_um, out)
    program.run(
        "evaluate", "--labels", out / "labels.csv", "--results", out / "results", "--out", out
    )
    pairs = zip(samples, analysed, strict=True)
    measured = figures.summarise(
        [analysis.observe(it, *found, options.area) for it, found in pairs]
    )
    text = json.dumps({"split": options.split} | asdict(measured), indent=2)
    (out / "figures.json").write_text(text + "\n")
    print(f"{text}\nThe report is {out / 'evaluation.html'}")


def _write_slides(options: argparse.Namespace) -> None:
    """Write the fields of a split as DICOM slides, with labels for `fimbria evaluate`"""
    from ..measuring import analysis

    plan, samples = common.data(options, options.split)
    samples = cohort.of_split(samples, options.split)
    analysis.as_slides(samples, plan.spacing_um, options.out / "slides")
    analysis.write_labels(options.out / "labels.csv", samples)
    print(f"Wrote {options.out}, for {len(samples)} slides")
