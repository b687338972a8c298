"""Converts one slide with `fimbria convert`, and finds where that cropped it."""

import math
import os
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import openslide
from PIL import Image

from ..annotations.regions import Box
from ..data.slides import SlidePicture
from ..errors import Refusal
from ..files import replacing
from ..program import Program

_PROBE_PX = 256
# Means of so many pixels square are compared, since a pyramid's levels may be a pixel or two apart.
_CELL_PX = 16
# Of 255: more than encoding again does to tissue, and less than a shift by a few cells.
_MOST_DIFFERENCE = 10


def convert(source: Path, folder: Path, patient: str | None, program: Program) -> None:
    """The label and the overview, which show who the patient is, are left out."""
    options = [*program.engine_options(), *([f"--patient-id={patient}"] if patient else [])]
    with replacing(folder) as partial:
        done = subprocess.run(
            [program.found().name, "convert", f"--out={partial}", *options, "--", source],
            env=_own_openslide() | dict(os.environ),
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        if done.returncode:
            said = done.stderr.partition("\n")[0].removeprefix("error: ")
            raise Refusal(f"`fimbria convert` failed, with exit code {done.returncode}: {said}")
        (made,) = partial.iterdir()
        for file in list(made.iterdir()):
            file.rename(partial / file.name)
        made.rmdir()


def _own_openslide() -> dict[str, str]:
    """Offers `fimbria` the library that came with this package, so that it needs no other."""
    spec = find_spec("openslide_bin")
    files = Path(spec.origin).parent.glob("libopenslide.*") if spec and spec.origin else []
    file = min(files, default=None)
    return {"FIMBRIA_OPENSLIDE": str(file)} if file else {}


def corner(source: Path, converted: SlidePicture, near: Box) -> tuple[int, int]:
    """The source's pixel at which the converted slide starts, checked on the pixels of `near`."""
    try:
        with openslide.OpenSlide(source) as slide:
            # The conversion keeps only the bounds of what was scanned, where a format states them.
            x = int(slide.properties.get(openslide.PROPERTY_NAME_BOUNDS_X, 0))
            y = int(slide.properties.get(openslide.PROPERTY_NAME_BOUNDS_Y, 0))
            difference = _difference(slide, (x, y), converted, near)
    except openslide.OpenSlideError as error:
        raise Refusal(
            f"OpenSlide cannot read {source}, to check its conversion: {error}"
        ) from error
    if difference > _MOST_DIFFERENCE:
        raise Refusal(
            f"{converted.path} does not show what {source} does at the same place:"
            f" the colours differ by {difference:.0f} of 255. If it is of an older scan, delete it"
        )
    return x, y


def probe(x: float, y: float) -> Box:
    """The box to compare, about a point of the converted slide."""
    return Box(round(x) - _PROBE_PX // 2, round(y) - _PROBE_PX // 2, _PROBE_PX, _PROBE_PX)


def _difference(
    slide: openslide.OpenSlide, origin: tuple[int, int], converted: SlidePicture, box: Box
) -> float:
    across, down = converted.to_base
    left, top = origin[0] + box.x * across, origin[1] + box.y * down
    x, y = math.floor(left), math.floor(top)
    exact = (left - x, top - y, left - x + box.width * across, top - y + box.height * down)
    rgba = slide.read_region((x, y), 0, (math.ceil(exact[2]), math.ceil(exact[3])))
    original = np.array(rgba.resize((box.width, box.height), Image.Resampling.BOX, exact), float)
    ours = converted.read(box).astype(float)
    cells = (original[..., :3] - ours).reshape(box.height // _CELL_PX, _CELL_PX, -1, _CELL_PX, 3)
    scanned = (original[..., 3] == 255).reshape(cells.shape[:4]).all((1, 3))
    return float(np.abs(cells.mean((1, 3)))[scanned].mean()) if scanned.any() else 255.0
