"""The overlay, and the close-ups of the best objects."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from bench.baseline.findings import Found, Object
from bench.baseline.reading import CELL, Reader
from bench.baseline.writing import Job

CLOSE_UPS, CLOSE_UP_SIDE = 10, 512


def jobs(reader: Reader, found: list[Found], objects: list[Object], out: Path) -> Iterator[Job]:
    yield partial(_overlay, reader, found, out / "overlay.png")
    best = [it for it in enumerate(objects, 1) if it[1].flagged][:CLOSE_UPS]
    for number, one in best:
        yield partial(_close_up, reader, one, out / f"object-{number}.png")


def _overlay(reader: Reader, found: list[Found], path: Path) -> None:
    picture = Image.fromarray(reader.thumbnail)
    for one in found:
        opacity = Image.fromarray(one.mask[::CELL, ::CELL] * np.uint8(128))
        picture.paste(one.finding["color"], mask=opacity)
    picture.save(path, compress_level=1)


def _close_up(reader: Reader, one: Object, path: Path) -> None:
    top, left = (one.centroid - CLOSE_UP_SIDE / 2).astype(int).tolist()
    picture = Image.fromarray(reader.square(top, left, CLOSE_UP_SIDE).copy())
    ImageDraw.Draw(picture).line((one.outline[:, ::-1] - (left, top)).ravel().tolist(), "lime", 2)
    picture.save(path, compress_level=1)
