"""Reads a file of annotations into regions that carry the recipe's labels and lie on the slide."""

import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import shapely

from ..errors import Refusal
from ..labels import Vocabulary, fold
from . import asap, qupath
from .regions import Box, Region, polygons

#: The class of an annotation that was given none.
UNCLASSIFIED = "unclassified"


def is_asap(path: Path) -> bool:
    return path.suffix.lower() == ".xml"


def read(path: Path) -> list[Region]:
    """The classes as written. A line comes with an empty shape."""
    regions = []
    for region in asap.read(path) if is_asap(path) else qupath.read(path):
        if not np.isfinite(shapely.get_coordinates(region.shape)).all():
            raise Refusal(
                f"{path}: an annotation of {region.label!r} has a point that is no number"
            )
        shape = shapely.force_2d(region.shape)
        if not region.is_points:
            # An outline drawn by hand often crosses itself.
            valid = shapely.make_valid(shape, method="structure", keep_collapsed=False)
            shape = shapely.MultiPolygon(polygons(valid))
        regions.append(Region(region.label.strip() or UNCLASSIFIED, shape))
    return regions


def areas(path: Path, regions: list[Region]) -> list[Region]:
    """Those that enclose something. The others are reported."""
    if flat := sorted({region.label for region in regions if not region.shape.area}):
        print(f"{path}: points and lines have no area, and are left out: {flat}", file=sys.stderr)
    return [region for region in regions if region.shape.area]


def refuse_unknown(
    files: Iterable[tuple[Path, list[Region]]], vocabulary: Vocabulary, *, points: bool = False
) -> None:
    """A class that is dropped unnoticed could be a lesion or, where `points` count, a nucleus."""
    unknown: dict[str, str] = {}
    for path, regions in files:
        for region in regions:
            counts = region.shape.area or (points and region.is_points)
            if counts and fold(region.label) not in vocabulary.meanings:
                unknown.setdefault(fold(region.label), f"{region.label!r} (first in {path})")
    if unknown:
        raise Refusal(
            f"the recipe does not know the class {', '.join(unknown.values())}."
            " Add each name to a label under [labels], or to `ignore`"
        )


def refuse_outside(path: Path, regions: Iterable[Region], size: tuple[int, int]) -> None:
    """Annotations that miss the image belong to another slide, or to another origin."""
    image = Box(0, 0, *size).shape()
    for region in regions:
        if (region.shape & image).area < 0.1 * region.shape.area:
            raise Refusal(
                f"{path}: a region of {region.label!r} lies outside the slide. Annotations must be"
                " in the pixels of its finest level: `convert` moves them where it crops"
            )


def placed(
    path: Path, vocabulary: Vocabulary, size: tuple[int, int], to_base: tuple[float, float]
) -> list[Region]:
    """With the recipe's labels, in the pixels of an image of this size."""
    written = read(path)
    refuse_unknown([(path, written)], vocabulary)
    regions = [
        Region(vocabulary.meanings[fold(it.label)], it.shape).moved(
            (1 / to_base[0], 1 / to_base[1])
        )
        for it in areas(path, written)
    ]
    refuse_outside(path, regions, size)
    return regions
