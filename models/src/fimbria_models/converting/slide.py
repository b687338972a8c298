"""Converts one slide with wsidicomizer, and finds where that cropped it."""

import math
from pathlib import Path

import numpy as np
import openslide
from PIL import Image
from wsidicom.metadata import Patient, Slide
from wsidicomizer import WsiDicomizer
from wsidicomizer.metadata import WsiDicomizerMetadata

from ..annotations.regions import Box
from ..data.slides import SlidePicture
from ..errors import Refusal
from ..files import replacing

_PROBE_PX = 256
# Means of so many pixels square are compared, since a pyramid's levels may be a pixel or two apart.
_CELL_PX = 16
# Of 255: more than encoding again does to tissue, and less than a shift by a few cells.
_MOST_DIFFERENCE = 10


def convert(source: Path, folder: Path, patient: str | None, workers: int | None) -> None:
    """The label and the overview, which show who the patient is, are left out."""
    metadata = WsiDicomizerMetadata(
        patient=Patient(identifier=patient), slide=Slide(identifier=source.stem[-64:])
    )
    with replacing(folder) as partial:
        try:
            WsiDicomizer.convert(
                source,
                partial,
                metadata,
                include_label=False,
                include_overview=False,
                include_thumbnail=False,
                # The basic table can't reach past 4 GB.
                offset_table="eot",
                workers=workers,
            )
        except Exception as error:  # Each vendor's reader has errors of its own.
            raise Refusal(f"wsidicomizer cannot convert {source}: {error!r}") from error


def corner(source: Path, converted: SlidePicture, near: Box) -> tuple[int, int]:
    """The source's pixel at which the converted slide starts, checked on the pixels of `near`."""
    try:
        with openslide.OpenSlide(source) as slide:
            # wsidicomizer keeps only the bounds of what was scanned, where a format states them.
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
