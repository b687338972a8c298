"""`convert` and `check`."""

import argparse
from pathlib import Path

from ..data import cohort
from ..data.slides import SlidePicture
from ..errors import Refusal
from . import common


def add(commands: common.Commands) -> None:
    parser = common.command(commands, "convert", _convert)
    parser.add_argument("list", type=Path, help="the list of slides (CSV)")
    parser.add_argument("--out", type=Path, required=True, help="gets the slides and a new list")
    parser.add_argument(
        "--uncropped-geojson",
        action="store_true",
        help="the GeoJSON files count from the corner of the whole .mrxs image, as ASAP does",
    )

    parser = common.command(commands, "check", _check)
    common.add_data(parser)
    parser.add_argument("--draw", type=Path, metavar="DIR", help="gets a drawing of each slide")


def _convert(options: argparse.Namespace) -> None:
    """Convert .svs, .ndpi and .mrxs slides to DICOM, with their annotations"""
    try:
        from ..converting import batch
    except ModuleNotFoundError as error:
        raise Refusal(f"{error}: install this package with its extra, [convert]") from error

    program = common.program(options).found()
    uncropped = options.uncropped_geojson
    listed = batch.convert(options.list, options.out, program, uncropped_geojson=uncropped)
    print(f"Look at {options.out / 'drawings'}, then train with --data {listed}")


def _check(options: argparse.Namespace) -> None:
    """Check a recipe and its data, and say what would be trained on"""
    plan, samples = common.data(options, "train", "val", "test")
    print(cohort.summary(samples, plan.spacing_um))
    if options.draw:
        from ..data import drawing

        for sample in samples:
            if isinstance(sample.picture, SlidePicture):
                drawing.draw(options.draw / f"{sample.name}.png", sample.picture, sample.regions)
