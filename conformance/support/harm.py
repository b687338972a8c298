"""Harm to a built slide that leaves every file readable."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from support.codecs import ADOBE, CODECS, JFIF, Codec, jpeg, jpeg_codec, rewrite_jpeg, ycbcr
from support.drawing import Box, Colour, Rgb
from support.edits import assign, drop_frame, measures
from support.instances import Instance
from support.slides import Slide

JFIF_SEGMENT = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"


def frames_under(instance: Instance, box: Box) -> list[int]:
    """For a slide in the usual orientation."""
    spacing_um = 1000 * float(measures(instance).PixelSpacing[0])
    rows, columns = instance.dataset.Rows * spacing_um, instance.dataset.Columns * spacing_um
    return [
        index
        for index, (top, left) in enumerate(instance.positions)
        if box.x - columns < left * spacing_um < box.x + box.width
        and box.y - rows < top * spacing_um < box.y + box.height
    ]


def paint(instance: Instance, box: Box, colour: Colour) -> None:
    """Fills each frame that touches the box."""
    shape = (instance.dataset.Rows, instance.dataset.Columns, 3)
    blank = instance.codec.encode(np.full(shape, colour, np.uint8))
    for index in frames_under(instance, box):
        instance.frames[index] = blank


def drop(instance: Instance, box: Box) -> None:
    for index in reversed(frames_under(instance, box)):
        drop_frame(instance, index)


def as_thumbnail(instance: Instance) -> None:
    assign(instance.dataset, ImageType=["DERIVED", "PRIMARY", "THUMBNAIL", "RESAMPLED"])
    assign(instance.dataset, PyramidUID=None)


def without_concatenation(slide: Slide) -> None:
    for instance in slide.instances:
        marks = [it.keyword for it in instance.dataset if "Concatenation" in it.keyword]
        assign(instance.dataset, **dict.fromkeys(marks))


def marked_jpeg(is_rgb: bool, marker: str, photometric: str) -> Codec:
    """Unsubsampled. `marker` is "JFIF", "Adobe RGB", "Adobe YCbCr", "ids RGB" or "none"."""

    def encode(rgb: Rgb) -> bytes:
        stream = rewrite_jpeg(
            jpeg(rgb, "4:4:4", keep_rgb=is_rgb),
            drop=(JFIF, ADOBE),
            ids=b"RGB" if marker == "ids RGB" else b"\1\2\3",
            adobe={"Adobe RGB": 0, "Adobe YCbCr": 1}.get(marker),
        )
        return stream[:2] + (JFIF_SEGMENT if marker == "JFIF" else b"") + stream[2:]

    return jpeg_codec(photometric, encode)


def colour_labels() -> Iterator[tuple[str, Codec]]:
    """RGB and YCbCr samples under every marker and label, in each codec that can hold both."""
    from_rgb = {name: CODECS[name] for name in ("j2k-rgb", "jxl-lossless", "rle", "native")}
    markers = ("JFIF", "Adobe RGB", "Adobe YCbCr", "ids RGB", "none")
    for is_rgb, label in product((True, False), ("RGB", "YBR_FULL")):
        what = f"{'RGB' if is_rgb else 'YCbCr'} labelled {label}"
        for marker in markers:
            yield f"{what}, JPEG, {marker}", marked_jpeg(is_rgb, marker, label)
        for name, codec in from_rgb.items():
            stored = codec if is_rgb else of_ycbcr(codec)
            yield f"{what}, {name}", replace(stored, photometric=label)


def of_ycbcr(codec: Codec) -> Codec:
    return replace(codec, encode=lambda rgb: codec.encode(ycbcr(rgb)))
