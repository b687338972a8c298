"""Reads the panels' folders of fields, which come with masks or with a table of points."""

import math
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import shapely
from PIL import Image

from ..annotations.regions import Box, Region, outline
from ..errors import Refusal
from ..labels import OTHER, fold
from ..recipe import Network, PanelFields, Recipe, Split
from . import fields, panels, slide_list
from .sample import Bytes, FieldPicture, Sample
from .slide_list import Row


def load(root: Path, recipe: Recipe, splits: Collection[Split]) -> Iterator[Sample]:
    """The fields of these splits, for each network that has some."""
    if not any(network.fields for network in recipe.networks):
        raise Refusal(f"{root} is a folder, and no network has `fields`: name a list of slides")
    for network in recipe.networks:
        if network.fields:
            yield from _panel(root, recipe, network, network.fields, splits)


def _panel(
    root: Path, recipe: Recipe, network: Network, given: PanelFields, splits: Collection[Split]
) -> Iterator[Sample]:
    vocabulary, paths = recipe.vocabulary(), fields.images(root / given.images)
    names = {path.stem for path in paths}
    index = _by_name(root / given.index, names, "patient", "split") if given.index else {}
    table = _by_name(root / given.points, names, "x", "y", "class") if given.points else {}
    for path in paths:
        if given.splits:
            patient, split = fields.assigned(path, given.splits)
        elif len(rows := index.get(path.stem, [])) == 1:
            patient, split = fold(rows[0].cell("patient")), rows[0].split
        else:
            raise Refusal(f"{given.index} has {len(rows)} rows for {path.stem!r}, and needs one")
        if split is None or split not in splits:
            continue
        with Image.open(path) as image:
            picture = FieldPicture(np.array(image.convert("RGB")))
        mask, outlines, rois, points = None, [], [], []
        if given.masks:
            mask = _mask(root / given.masks / f"{path.stem}.png", picture, given, vocabulary.codes)
            shown = {label: mask == code for label, code in vocabulary.codes.items()}
            outlines = [Region(label, outline(at)) for label, at in shown.items() if at.any()]
        else:
            rois = [Region(OTHER, Box(0, 0, *picture.size).shape())]
            rows = table.get(path.stem, [])
            points = [_point(row, picture, network, vocabulary.meanings) for row in rows]
        yield Sample(
            name=f"{network.name}-{path.stem}",
            patient=patient,
            split=split,
            picture=picture,
            vocabulary=vocabulary,
            positive=False,
            mask=mask,
            outlines=tuple(outlines),
            panel=panels.panel(network, recipe, rois, points),
        )


def _by_name(path: Path, names: set[str], *columns: str) -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = {}
    for row in slide_list.read(path, ("name", *columns)):
        if row.cell("name") not in names:
            raise Refusal(f"{row}: no image is named {row.cell('name')!r}, before its suffix")
        rows.setdefault(row.cell("name"), []).append(row)
    return rows


def _mask(path: Path, picture: FieldPicture, given: PanelFields, codes: dict[str, int]) -> Bytes:
    with Image.open(path) as mask:
        if mask.size != picture.size:
            raise Refusal(f"{path} is {mask.size}, and its image is {picture.size}")
        return fields.indexed(mask, path, given.values, codes)


def _point(row: Row, picture: FieldPicture, network: Network, meanings: dict[str, str]) -> Region:
    """The table counts pixels from 0, and a point lies at its pixel's centre."""
    label = meanings.get(fold(row.cell("class")))
    if label is None or not network.sees(label):
        raise Refusal(f"{row}: {row.cell('class')!r} is no name of a label of {network.name!r}")
    position = []
    for axis, side in zip("xy", picture.size, strict=True):
        try:
            position.append(float(row.cell(axis)) + 0.5)
        except ValueError:
            position.append(math.nan)
        if not 0 <= position[-1] <= side:
            raise Refusal(f"{row}: {axis} is {row.cell(axis)!r}, and no pixel of the image")
    return Region(label, shapely.Point(position))
