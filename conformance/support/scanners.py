"""Writes scanners' own files, as OpenSlide's pages on their formats describe them.

Each takes RGB at `spacing_um`, and `levels` as the factors by which each level is smaller.
"""

import io
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from support.drawing import Rgb

TILE = 240
# No drawing has this colour.
LABEL_COLOUR = (0, 255, 0)
APERIO_JPEG_2000_RGB = 33005


def reduced(rgb: Rgb, factor: int) -> Rgb:
    """Scanners drop the pixels that are left over."""
    rows, columns = (side // factor * factor for side in rgb.shape[:2])
    return np.asarray(Image.fromarray(rgb[:rows, :columns]).reduce(factor))


def jpeg(rgb: Rgb, **options: Any) -> bytes:
    Image.fromarray(rgb).save(data := io.BytesIO(), "JPEG", quality=95, subsampling=0, **options)
    return data.getvalue()


def write_svs(
    path: Path,
    rgb: Rgb,
    spacing_um: float | None,
    levels: Sequence[int] = (1, 2, 4),
    thumbnail: bool = True,
    **options: Any,
) -> Path:
    """With a label and a macro picture, both of the slide's shape. `options` go to tifffile."""
    head = "Aperio Image Library v12.0.15\r\n"
    stated = "|Date = 12/29/09|Time = 09:59:15" + (f"|MPP = {spacing_um}" if spacing_um else "")
    tiled = {"tile": (TILE, TILE), "compression": "jpeg", "compressionargs": {"level": 95}}
    with tifffile.TiffWriter(path) as tiff:

        def write(pixels: Rgb, words: str, **more: Any) -> None:
            tiff.write(pixels, description=head + words, metadata=None, **more)

        for factor in levels:
            write(reduced(rgb, factor), f"level{stated}", **tiled | options)
            if factor == 1 and thumbnail:
                write(reduced(rgb, 8), f"small{stated}")
        for name, kind in [("label", 1), ("macro", 9)]:
            write(np.full_like(reduced(rgb, 8), LABEL_COLOUR), f"{name} 1x1", subfiletype=kind)
    return path


def write_tiff(
    path: Path,
    rgb: Rgb,
    spacing_um: float,
    levels: Sequence[int] = (1, 2, 4),
    compression: str = "zlib",
    **options: Any,
) -> Path:
    """A tiled pyramid of no vendor. `options` go to tifffile's writer."""
    with tifffile.TiffWriter(path, **options) as tiff:
        for factor in levels:
            tiff.write(
                reduced(rgb, factor),
                tile=(TILE, TILE),
                compression=compression,
                compressionargs={"level": 95} if compression == "jpeg" else None,
                subfiletype=int(factor > 1),
                resolution=(1e4 / spacing_um / factor,) * 2,
                resolutionunit="CENTIMETER",
                metadata=None,
            )
    return path


def write_ndpi(path: Path, rgb: Rgb, spacing_um: float, levels: Sequence[int] = (1, 2, 4)) -> Path:
    """Each level is one JPEG with restart markers. A picture with a lens of -1 is the macro."""
    long, rational, signed, real = 4, 5, 9, 11
    pictures = [(reduced(rgb, factor), 20 / factor, factor) for factor in levels]
    pictures.append((np.full_like(reduced(rgb, 8), LABEL_COLOUR), -1, 8))
    data, link = bytearray(b"II*\0" + bytes(8)), 4
    for pixels, lens, factor in pictures:
        strip, at = jpeg(pixels, restart_marker_blocks=8), len(data)
        data += strip + struct.pack("<II", round(1e7 / spacing_um / factor), 1000)
        rows, columns = pixels.shape[:2]
        numbers = {256: columns, 257: rows, 259: 7, 262: 6, 273: at, 277: 3, 278: rows}
        numbers |= {279: len(strip), 296: 3, 65420: 1}
        entries = [(tag, long, struct.pack("<I", value)) for tag, value in numbers.items()]
        entries += [(tag, rational, struct.pack("<I", at + len(strip))) for tag in (282, 283)]
        entries += [(65421, real, struct.pack("<f", lens)), (65424, signed, bytes(4))]
        struct.pack_into("<Q", data, link, len(data))
        data += struct.pack("<H", len(entries))
        for tag, kind, value in sorted(entries):
            data += struct.pack("<HHI", tag, kind, 1) + value
        link = len(data)
        # The next directory's offset, and the high half of each value.
        data += bytes(8 + 4 * len(entries))
    path.write_bytes(data)
    return path


def write_vms(path: Path, rgb: Rgb, spacing_um: float) -> Path:
    """Hamamatsu's older format: a text file, and JPEG files beside it."""
    path.with_suffix(".jpg").write_bytes(jpeg(rgb, restart_marker_blocks=8))
    path.with_suffix(".map.jpg").write_bytes(jpeg(reduced(rgb, 8), restart_marker_blocks=8))
    height_nm, width_nm = (round(side * spacing_um * 1000) for side in rgb.shape[:2])
    path.write_text(f"""\
[Virtual Microscope Specimen]
NoLayers=1
NoJpegColumns=1
NoJpegRows=1
ImageFile={path.stem}.jpg
MapFile={path.stem}.map.jpg
PhysicalWidth={width_nm}
PhysicalHeight={height_nm}
""")
    return path


def write_mirax(
    path: Path,
    rgb: Rgb,
    spacing_um: float,
    corner_tiles: tuple[int, int] = (0, 0),
    levels: int = 1,
    unscanned: Sequence[tuple[int, int]] = (),
    slide_type: str = "BRIGHTFIELD",
) -> Path:
    """Scanned only from this column and row of tiles on. Each level is half the one before."""
    tile, (left, top), span = 256, corner_tiles, 2 ** (levels - 1)
    scanned = {
        (left + column, top + row)
        for row in range(rgb.shape[0] // tile)
        for column in range(rgb.shape[1] // tile)
        if (column, row) not in unscanned
    }
    across, down = (-(-(max(sides) + 1) // span) * span for sides in zip(*scanned, strict=True))
    whole = np.full((down * tile, across * tile, 3), 255, np.uint8)
    whole[top * tile :, left * tile :][: rgb.shape[0], : rgb.shape[1]] = rgb
    for column, row in unscanned:
        whole[(top + row) * tile :, (left + column) * tile :][:tile, :tile] = 255

    identifier = "0" * 32
    head = f"01.02{identifier}".encode()
    # Two roots, a pointer for each level, and then each level's empty first page and its tiles.
    data, numbers = bytearray(), [len(head) + 8] * 2 + [0] * levels
    for level in range(levels):
        step, pixels, entries = 2**level, reduced(whole, 2**level), []
        for row, column in sorted({(y // step, x // step) for x, y in scanned}):
            image = jpeg(pixels[row * tile :, column * tile :][:tile, :tile])
            entries += [(row * across + column) * step, len(data), len(image), 0]
            data += image
        numbers[2 + level] = at = len(head) + 4 * len(numbers)
        numbers += [0, at + 8, len(entries) // 4, 0, *entries]
    folder = path.with_suffix("")
    folder.mkdir()
    path.touch()
    (folder / "Data0000.dat").write_bytes(data)
    (folder / "Index.dat").write_bytes(head + struct.pack(f"<{len(numbers)}i", *numbers))
    names = (
        f"HIER_0_VAL_{n}=ZoomLevel_{n}\nHIER_0_VAL_{n}_SECTION=LEVEL_{n}\n" for n in range(levels)
    )
    sections = (
        f"""\
[LEVEL_{level}]
OVERLAP_X=0
OVERLAP_Y=0
MICROMETER_PER_PIXEL_X={spacing_um * 2**level}
MICROMETER_PER_PIXEL_Y={spacing_um * 2**level}
IMAGE_FORMAT=JPEG
IMAGE_FILL_COLOR_BGR=0
IMAGE_CONCAT_FACTOR={min(level, 1)}
DIGITIZER_WIDTH={tile}
DIGITIZER_HEIGHT={tile}
"""
        for level in range(levels)
    )
    (folder / "Slidedat.ini").write_text(f"""\
[GENERAL]
SLIDE_VERSION=01.03
SLIDE_ID={identifier}
SLIDE_TYPE=SLIDE_TYPE_{slide_type}
IMAGENUMBER_X={across}
IMAGENUMBER_Y={down}
OBJECTIVE_MAGNIFICATION=20
CameraImageDivisionsPerSide=1
[HIERARCHICAL]
INDEXFILE=Index.dat
HIER_COUNT=1
HIER_0_NAME=Slide zoom level
HIER_0_COUNT={levels}
{"".join(names)}NONHIER_COUNT=1
NONHIER_0_NAME=Unused
NONHIER_0_COUNT=1
NONHIER_0_VAL_0=Unused
[DATAFILE]
FILE_COUNT=1
FILE_0=Data0000.dat
{"".join(sections)}""")
    return path
