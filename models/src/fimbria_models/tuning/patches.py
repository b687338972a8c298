"""Draws calibration windows from the site's slides, as a stage would see them."""

import json
import random
from collections.abc import Sequence
from itertools import islice, zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..errors import Refusal
from .analyser import Analyser
from .bundle import Table
from .graph import Array

SEED = 1


def read(
    fimbria: Analyser, paths: Sequence[Path], stage: Table, window: int, count: int
) -> list[Array]:
    """Up to `count` windows with tissue, of H×W×3 bytes, taken from each slide in turn."""
    options = ("--json", "--spacing-um", stage["spacing_um"])
    listing = fimbria.run("inspect", *options, *(path.absolute() for path in paths))
    slides = sorted(slide["files"] for slide in json.loads(listing)["slides"])
    chance = random.Random(SEED)
    chance.shuffle(slides)
    margin, core = stage["margin"], window - 2 * stage["margin"]

    def ask(slide: Path, what: object) -> tuple[Table, bytes]:
        return fimbria.ask(slide, stage["spacing_um"], what, icc=stage.get("icc", False))

    with TemporaryDirectory() as scratch:
        each_slide: list[list[tuple[Path, int, int]]] = []
        for number, files in enumerate(slides):
            if len(each_slide) == count:
                break
            slide = _alone(files, Path(scratch) / str(number))
            blocks = ask(slide, "tissue")[0]["tissue"]
            places = sorted({(x // core * core, y // core * core) for x, y, _, _ in blocks})
            chance.shuffle(places)
            if places:
                each_slide.append([(slide, x - margin, y - margin) for x, y in places])
        if not each_slide:
            raise Refusal("the calibration slides hold no tissue")
        in_turn = (place for turn in zip_longest(*each_slide) for place in turn if place)
        answers = [
            ask(slide, {"pixels": [x, y, window, window]})
            for slide, x, y in sorted(islice(in_turn, count))
        ]
    return [np.frombuffer(rgb, np.uint8).reshape(window, window, 3) for _, rgb in answers]


def as_input(stage: Table, pixels: Array) -> Array:
    scaled = (pixels / 255 - stage.get("mean", 0)) / stage.get("std", 1)
    return np.ascontiguousarray(scaled.transpose(2, 0, 1), np.float32)


def _alone(files: Sequence[str], folder: Path) -> Path:
    """A path that holds this slide and no other, under a name that a message can quote."""
    if len(files) == 1:
        return Path(files[0])
    folder /= Path(files[0]).parent.name
    folder.mkdir(parents=True)
    for number, file in enumerate(files):
        (folder / f"{number}-{Path(file).name}").symlink_to(file)
    return folder
