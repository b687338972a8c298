"""Peak memory of `fimbria analyze` as the slide grows. Fails at 600 MB.

Each slide is a base level alone and all tissue: a mosaic of the sample slide, whose dark parts
the networks take for lesions. The networks are 1×1 convolutions, with the paper's windows.
"""

import argparse
import io
import math
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import openslide
from PIL import Image

from support.bundles import write_bundle
from support.cost import measure
from support.edits import assign
from support.needs import SAMPLE_SLIDE
from support.oversized import even_length, stream
from support.product import Result
from support.slides import build_slide

LIMIT_MB = 600
TILE = 512
# Left, top, width and height of a part of the sample's base level that is nearly all tissue.
FIELD = (1024, 1900, 512, 1024)
SAMPLE_UM = 0.5


def encoded_field(spacing_um: float) -> list[list[bytes]]:
    """Rows of JPEG tiles."""
    with openslide.OpenSlide(SAMPLE_SLIDE / "level-0.dcm") as sample:
        field = sample.read_region(FIELD[:2], 0, FIELD[2:]).convert("RGB")
    across, down = (max(1, round(side * SAMPLE_UM / spacing_um / TILE)) for side in FIELD[2:])
    field = field.resize((across * TILE, down * TILE), Image.Resampling.BICUBIC)

    def tile(row: int, column: int) -> bytes:
        file = io.BytesIO()
        box = (column * TILE, row * TILE, (column + 1) * TILE, (row + 1) * TILE)
        field.crop(box).save(file, "JPEG", quality=70, subsampling="4:2:2")
        return file.getvalue()

    return [[tile(row, column) for column in range(across)] for row in range(down)]


def write_mosaic(path: Path, area_mm2: float, spacing_um: float) -> None:
    side = math.ceil(math.sqrt(area_mm2) * 1000 / spacing_um / TILE)
    blank = np.zeros((TILE, TILE, 3), np.uint8)
    slide = build_slide(blank, spacing_um, levels=(1,), tile=(TILE, TILE), corner_mm=(24.0, 50.0))
    assign(
        slide.instances[0].dataset,
        TotalPixelMatrixRows=side * TILE,
        TotalPixelMatrixColumns=side * TILE,
        ImagedVolumeWidth=side * TILE * spacing_um / 1000,
        ImagedVolumeHeight=side * TILE * spacing_um / 1000,
        NumberOfFrames=side**2,
    )
    tiles = encoded_field(spacing_um)
    frames = (
        tiles[row % len(tiles)][column % len(tiles[0])]
        for row, column in product(range(side), repeat=2)
    )
    stream(slide.instances[0], path, ((frame, even_length(frame)) for frame in frames))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--area-mm2", type=float, nargs="+", default=[50, 500])
    parser.add_argument("--spacing-um", type=float, default=0.5)
    arguments = parser.parse_args()

    print("| Tissue, mm² | File, MB | Objects | Peak memory, MB | Wall, s | CPU, s |")
    print("|---|---|---|---|---|---|")
    for area_mm2 in arguments.area_mm2:
        with TemporaryDirectory() as scratch:
            slide, out = Path(scratch) / "slide.dcm", Path(scratch) / "out"
            windows, large = {"window": 512, "margin": 64}, {"min_area_um2": 1000}
            bundle = write_bundle(
                Path(scratch), epithelium=windows, lesion=windows, aberrant=large, invasive=large
            )
            write_mosaic(slide, area_mm2, arguments.spacing_um)
            cost = measure("analyze", slide, "--model", bundle, "--out", out)
            if cost.exit_code != 0:
                sys.exit(f"exit {cost.exit_code}: {cost.stderr}")
            (result,) = map(Result.read, out.iterdir())
            print(
                f"| {result['coverage']['tissue_mm2']:.0f} | {slide.stat().st_size / 1e6:.0f} "
                f"| {len(result['objects'])} | {cost.peak_mb:.0f} "
                f"| {cost.wall_s:.0f} | {cost.cpu_s:.0f} |",
                flush=True,
            )
        if not result["coverage"]["full"]:
            sys.exit(f"not all was analysed: {result['coverage']['gaps'][0]}")
        if cost.peak_mb >= LIMIT_MB:
            sys.exit(f"over {LIMIT_MB} MB")


if __name__ == "__main__":
    main()
