"""Instances with sizes that pydicom can't, or needn't, hold in memory."""

import os
import struct
from collections.abc import Callable, Iterable
from itertools import accumulate
from pathlib import Path

import numpy as np

from support.drawing import CLEAR
from support.edits import assign
from support.instances import Instance
from support.slides import build_slide

UNDEFINED = 0xFFFF_FFFF
PIXEL_DATA = b"\xe0\x7f\x10\x00OB\0\0"


def item_header(length: int) -> bytes:
    return struct.pack("<HHI", 0xFFFE, 0xE000, length)


ITEM_END = struct.pack("<HHI", 0xFFFE, 0xE00D, 0)
SEQUENCE_END = struct.pack("<HHI", 0xFFFE, 0xE0DD, 0)


def header_and_pixels(instance: Instance, path: Path) -> tuple[bytes, bytes]:
    """The saved instance, split where Pixel Data starts."""
    instance.save(path)
    content = path.read_bytes()
    start = content.index(PIXEL_DATA)
    return content[:start], content[start:]


def stream(instance: Instance, path: Path, frames: Iterable[tuple[bytes, int]]) -> None:
    """Saves the instance with these frames in place of its own, and no basic offset table.
    Each comes with its item's length; the rest of the item is zeros that take no disk.
    """
    header, _ = header_and_pixels(instance, path)
    with path.open("wb") as file:
        file.write(header + PIXEL_DATA + struct.pack("<I", UNDEFINED) + item_header(0))
        for frame, length in frames:
            file.write(item_header(length) + frame)
            file.seek(length - len(frame), os.SEEK_CUR)
        file.write(SEQUENCE_END)


def even_length(frame: bytes) -> int:
    return len(frame) + len(frame) % 2


def save_with_holes(instance: Instance, path: Path, padded_frames: int, extended: bool) -> None:
    """Pads the first frames, so that the rest lie beyond 4 GiB."""
    padding = 2 * (2**31 // padded_frames + 1)
    lengths = [
        even_length(frame) + (padding if index < padded_frames else 0)
        for index, frame in enumerate(instance.frames)
    ]
    if extended:
        offsets = [0, *accumulate(length + 8 for length in lengths[:-1])]
        instance.dataset.ExtendedOffsetTable = np.array(offsets, "<u8").tobytes()
        instance.dataset.ExtendedOffsetTableLengths = np.array(lengths, "<u8").tobytes()
    stream(instance, path, zip(instance.frames, lengths, strict=True))


def _with_element(element: bytes) -> Callable[[Path], None]:
    def write(path: Path) -> None:
        (instance,) = build_slide(CLEAR.render(1), 1, levels=(1,)).instances
        header, pixels = header_and_pixels(instance, path)
        path.write_bytes(header + element + pixels)

    return write


def _with_attributes(sparse: bool = False, **attributes: int) -> Callable[[Path], None]:
    def write(path: Path) -> None:
        (instance,) = build_slide(CLEAR.render(1), 1, levels=(1,), sparse=sparse).instances
        assign(instance.dataset, **attributes)
        instance.save(path)

    return write


def _with_huge_fragment(path: Path) -> None:
    (instance,) = build_slide(CLEAR.render(1), 1, levels=(1,), offset_table="none").instances
    header, pixels = header_and_pixels(instance, path)
    path.write_bytes(header + pixels[:20] + item_header(0xFFFF_FFF0) + pixels[28:])


def _with_huge_jpeg(path: Path) -> None:
    (instance,) = build_slide(CLEAR.render(1), 1, levels=(1,)).instances
    start = instance.frames[0].index(b"\xff\xc0") + 5
    size = struct.pack(">HH", 65000, 65000)
    instance.frames = [frame[:start] + size + frame[start + 4 :] for frame in instance.frames]
    instance.save(path)


# Waveform Sequence and Spectroscopy Data, which sort just before Pixel Data.
_OPENING = struct.pack("<HH2sHI", 0x5400, 0x0100, b"SQ", 0, UNDEFINED) + item_header(UNDEFINED)
_HUGE_ELEMENT = struct.pack("<HH2sHI", 0x5600, 0x0020, b"OF", 0, 0xFFFF_FFF0)

# Each writes a slide of one instance that is past a limit.
PAST_A_LIMIT = {
    "100,000 nested sequences": _with_element(
        _OPENING * 100_000 + (ITEM_END + SEQUENCE_END) * 100_000
    ),
    "an element of 4 GB": _with_element(_HUGE_ELEMENT),
    "a fragment of 4 GB": _with_huge_fragment,
    "a matrix 4 billion wide": _with_attributes(TotalPixelMatrixColumns=4_000_000_000),
    "a sparse matrix 4 billion square": _with_attributes(
        sparse=True, TotalPixelMatrixColumns=4_000_000_000, TotalPixelMatrixRows=4_000_000_000
    ),
    "tiles 65,535 square": _with_attributes(Rows=65535, Columns=65535),
    "JPEG frames 65,000 square": _with_huge_jpeg,
    "2 billion frames": _with_attributes(NumberOfFrames=2_000_000_000),
    "4 billion focal planes": _with_attributes(TotalPixelMatrixFocalPlanes=4_000_000_000),
}
