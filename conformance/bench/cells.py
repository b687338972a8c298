"""What two million cells add to a slide: the same networks, with and without a threshold that any
cell can pass. The bundle has 18 findings at three spacings, and its windows overlap by half.

Exits with 1 if they add ten seconds or the run takes 1 GB, and with 2 if the count is wrong.
"""

import math
import sys
from collections.abc import Collection
from pathlib import Path

import numpy as np
import tomlkit
from onnx import helper
from PIL import Image

from bench import options
from support import networks
from support.codecs import CODECS
from support.cost import Cost, measure
from support.drawing import Box, Rgb
from support.edits import assign
from support.oversized import even_length, stream
from support.panels import CELLS, NOTHING, STRUCTURES, TISSUES, Section, write_panels
from support.product import Result
from support.slides import build_slide

CELL_COUNT = 2_000_000
TILE, SPACING_UM, LEVELS = 512, 0.5, (1, 2, 8)
FIELD_UM = TILE * SPACING_UM
# 9,537 in a square millimetre, as in a cellular tumour.
CELLS_ACROSS = 25

# How far below glass the blue at a nucleus's centre lies, for each class.
DEPTHS = np.linspace(120, 225, len(CELLS))
NUCLEUS_SIGMA_PX = 3


def field() -> Rgb:
    """It fills one tile, and is repeated."""
    width = FIELD_UM / len(TISSUES)
    regions = {name: Box(n * width, 0, width, FIELD_UM) for n, name in enumerate(TISSUES)}
    structures = [(name, Box(8 + 48 * n, 64, 40, 64)) for n, name in enumerate(STRUCTURES)]
    section = Section(FIELD_UM, FIELD_UM, regions, Box(0, 0, 0, 0), structures, [])
    rgb = section.render(SPACING_UM)
    centres = (np.arange(CELLS_ACROSS) + 0.5) * TILE / CELLS_ACROSS
    bells = np.exp(-0.5 * ((np.arange(TILE) - centres[:, None]) / NUCLEUS_SIGMA_PX) ** 2)
    depths = np.random.default_rng(1).choice(DEPTHS, (CELLS_ACROSS, CELLS_ACROSS))
    rgb[..., networks.BLUE] = NOTHING - bells.T @ depths @ bells
    return rgb


def region_network(channel: int, levels: Collection[int]) -> dict[str, bytes]:
    """A class is sure within 18 of its level. A softmax would take most of the run."""
    centres = np.array([NOTHING, *levels], float)
    weights = np.zeros((len(centres), 3, 1, 1))
    weights[:, channel] = 255
    nodes = [
        helper.make_node("Conv", ["rgb", "weights", "biases"], ["offsets"]),
        helper.make_node("Abs", ["offsets"], ["distances"]),
        helper.make_node("HardSigmoid", ["distances"], ["probabilities"], alpha=-0.25, beta=5.5),
    ]
    return {"network": networks.model(nodes, weights=weights, biases=-centres)}


def cell_network() -> bytes:
    """As cheap as can be. The classes' sum is 0.25 at a depth of 75, and stays under 0.9. Each
    class is a tangent of one parabola, so the likeliest is that of the nearest depth."""
    tangents = np.concatenate([[0], DEPTHS / 255])
    slopes = (0.85 + 0.02 * tangents) / len(CELLS)
    weights = np.zeros((len(tangents), 3, 1, 1))
    weights[:, networks.BLUE, 0, 0] = -slopes
    biases = slopes * NOTHING / 255 - 0.01 * tangents**2 / len(CELLS)
    nodes = [
        helper.make_node("Conv", ["rgb", "weights", "biases"], ["lines"]),
        helper.make_node("Relu", ["lines"], ["probabilities"]),
    ]
    return networks.model(nodes, weights=weights, biases=biases)


def write_slide(folder: Path, fields_across: int) -> None:
    rgb = field()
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
    bundle = write_panels(
        scratch / name,
        {"window": 512},
        tissue=region_network(networks.RED, TISSUES.values()),
        structure=region_network(networks.GREEN, STRUCTURES.values()),
        cell={"network": cell_network()},
    )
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
        cost, count = run("All cells", 0.25, runner.scratch, chosen.threads)
    added_s = cost.wall_s - without.wall_s
    print(f"\nThe cells add {added_s:.1f} s: {cost.wall_s / without.wall_s:.2f} times the time.")
    if (none, count) != (0, (fields_across * CELLS_ACROSS) ** 2):
        return 2
    return 0 if added_s < 10 and cost.peak_mb < 1000 else 1


if __name__ == "__main__":
    sys.exit(main())
