"""What two million cells add to a slide: the same networks, with and without a threshold that any
cell can pass. The bundle has 18 findings at three spacings, and its windows overlap by half.

Exits with 1 if they add ten seconds or the run takes 1 GB, and with 2 if the count is wrong.
"""

import math
import sys
from itertools import product
from pathlib import Path

import numpy as np
import tomlkit
from PIL import Image

from bench import options
from support import networks
from support.codecs import CODECS
from support.cost import Cost, measure
from support.drawing import Box
from support.edits import assign
from support.oversized import even_length, stream
from support.panels import CELLS, STRUCTURES, TISSUES, Cell, Section, nearest_level, write_panels
from support.product import Result
from support.slides import build_slide

CELL_COUNT = 2_000_000
TILE, SPACING_UM, LEVELS = 512, 0.5, (1, 2, 8)
FIELD_UM = TILE * SPACING_UM
# 9,537 in a square millimetre, as in a cellular tumour.
CELLS_ACROSS = 25


def field() -> Section:
    """It fills one tile, and is repeated."""
    random, pitch = np.random.default_rng(1), FIELD_UM / CELLS_ACROSS
    cells = [
        Cell(str(random.choice(list(CELLS))), (column + 0.5) * pitch, (row + 0.5) * pitch)
        for column, row in product(range(CELLS_ACROSS), repeat=2)
    ]
    width = FIELD_UM / len(TISSUES)
    regions = {name: Box(n * width, 0, width, FIELD_UM) for n, name in enumerate(TISSUES)}
    structures = [(name, Box(8 + 48 * n, 64, 40, 64)) for n, name in enumerate(STRUCTURES)]
    return Section(FIELD_UM, FIELD_UM, regions, Box(0, 0, 0, 0), structures, cells)


def write_slide(folder: Path, fields_across: int) -> None:
    rgb = field().render(SPACING_UM)
    slide = build_slide(rgb, SPACING_UM, levels=LEVELS, tile=(TILE, TILE))
    folder.mkdir()
    for downsample, level in zip(LEVELS, slide.instances, strict=True):
        small = np.asarray(Image.fromarray(rgb).reduce(downsample))
        frame = CODECS["jpeg"].encode(np.tile(small, (downsample, downsample, 1)))
        pixels = fields_across * TILE // downsample
        count = math.ceil(pixels / TILE) ** 2
        assign(
            level.dataset,
            TotalPixelMatrixRows=pixels,
            TotalPixelMatrixColumns=pixels,
            ImagedVolumeWidth=fields_across * FIELD_UM / 1000,
            ImagedVolumeHeight=fields_across * FIELD_UM / 1000,
            NumberOfFrames=count,
        )
        stream(level, folder / level.name, [(frame, even_length(frame))] * count)


def run(name: str, threshold: float, scratch: Path, threads: int) -> tuple[Cost, int]:
    # No disc fills this field, so no cell reaches 0.99.
    cell = {"network": nearest_level(networks.BLUE, list(CELLS.values()), field=13)}
    bundle = write_panels(scratch / name, {"window": 512}, cell=cell)
    manifest = tomlkit.parse((bundle / "bundle.toml").read_text(encoding="utf-8")).unwrap()
    for finding in manifest["finding"][-len(CELLS) :]:
        finding["pixel_threshold"] = threshold
    (bundle / "bundle.toml").write_text(tomlkit.dumps(manifest), encoding="utf-8")

    out = scratch / f"{name} out"
    cost = measure(
        "analyze", scratch / "slide", "--model", bundle, "--out", out, "--threads", threads
    )
    if cost.exit_code:
        print(cost.stderr, file=sys.stderr)
        sys.exit(2)
    (result,) = (Result.read(path.parent) for path in out.glob("*/result.json"))
    count = sum(result["findings"][cell]["count"] for cell in CELLS)
    steps = " | ".join(
        f"{result['timings'][f'{it}_s']:.1f}" for it in ("stages", "objects", "writing")
    )
    print(f"| {name} | {count:,} | {cost.wall_s:.1f} | {steps} | {cost.peak_mb:.0f} |", flush=True)
    return cost, count


def main() -> int:
    chosen = options.parser(__doc__, "bench.cells").parse_args()
    fields_across = math.ceil(math.sqrt(CELL_COUNT * chosen.size) / CELLS_ACROSS)
    with options.workplace(chosen) as (_, runner):
        write_slide(runner.scratch / "slide", fields_across)
        print(f"{(fields_across * FIELD_UM / 1000) ** 2:.0f} mm², {chosen.threads} threads\n")
        print("| Run | Cells | Time, s | Stages | Findings | Writing | Peak memory, MB |")
        print("|---|---|---|---|---|---|---|")
        without, none = run("No cell passes", 0.99, runner.scratch, chosen.threads)
        cost, count = run("All cells", 0.5, runner.scratch, chosen.threads)
    added_s = cost.wall_s - without.wall_s
    print(f"\nThe cells add {added_s:.1f} s: {cost.wall_s / without.wall_s:.2f} times the time.")
    if (none, count) != (0, (fields_across * CELLS_ACROSS) ** 2):
        return 2
    return 0 if added_s < 10 and cost.peak_mb < 1000 else 1


if __name__ == "__main__":
    sys.exit(main())
