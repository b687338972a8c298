"""Times the console's tiles of a result with two million points. In conformance/:

../.venv/bin/python -m console.two_million

A drawn section on a slide of 24 × 20 mm is analysed, and random points then replace those found.
"""

import json
import re
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from pydicom import dcmread

from console.client import Console
from node.harness import route
from node.pacs import send
from node.samples import panels_bundle
from support.edits import assign
from support.panels import CELLS, SECTION
from support.slides import build_slide

POINTS = 2_000_000
WIDTH_UM, HEIGHT_UM = 24_000, 20_000
MOST_MS, MOST_MB = 250, 100
ALL_CELLS = ",".join(f"points-{name}" for name in CELLS)


def crowd(results: Path) -> None:
    """Row by row, as the analysis writes them."""
    points, outcome = (
        dcmread(results / "points.dcm"),
        json.loads((results / "result.json").read_text()),
    )
    random, count = np.random.default_rng(2), POINTS // len(CELLS)
    for name, group in zip(CELLS, points.AnnotationGroupSequence, strict=True):
        x_um, y_um = (
            random.uniform(0, WIDTH_UM, count),
            np.sort(random.uniform(0, HEIGHT_UM, count)),
        )
        slide_mm = np.column_stack([20 - y_um / 1000, 40 - x_um / 1000])
        group.PointCoordinatesData = slide_mm.astype("<f4").tobytes()
        group.NumberOfAnnotations = outcome["findings"][name]["count"] = count
    points.save_as(results / "points.dcm")
    (results / "result.json").write_text(json.dumps(outcome))


def crowded_console(folder: Path) -> Console:
    layout = {"levels": (1,), "codec": "native", "sparse": True, "parts": 2}
    slide = build_slide(SECTION.render(0.5), 0.5, **layout)
    size = {"TotalPixelMatrixColumns": 2 * WIDTH_UM, "TotalPixelMatrixRows": 2 * HEIGHT_UM}
    volume = {"ImagedVolumeWidth": WIDTH_UM / 1000, "ImagedVolumeHeight": HEIGHT_UM / 1000}
    for part in slide.instances:
        assign(part.dataset, **size, **volume)
    model = panels_bundle(folder / "bundle")
    with Console(
        folder / "node", model, 1, route=[route(model, [])], dicom={"quiet_s": 1}
    ) as console:
        send(console.port, slide.save(folder / "slide").paths)
        console.settled()
    crowd(*(console.data / "results").iterdir())
    return console


def main() -> None:
    with TemporaryDirectory() as folder, crowded_console(Path(folder)) as console:
        console.get("/api/results/1").json()
        before = set(console.children())

        def tile_ms(level: int, share: float) -> float:
            column, row = (int(share * um / (128 << level)) for um in (WIDTH_UM, HEIGHT_UM))
            start = time.perf_counter()
            answer = console.get(f"/api/results/1/layers/{ALL_CELLS}/{level}/{column}/{row}")
            elapsed = time.perf_counter() - start
            assert answer.pixels()[..., 3].any()
            return 1000 * elapsed

        print(f"The first tile, with the index: {tile_ms(0, 0.5):.0f} ms")
        medians = [median(tile_ms(level, it / 10) for it in range(1, 10)) for level in range(9)]
        for level, ms in enumerate(medians):
            print(f"{0.5 * 2**level:5} µm a pixel: {ms:.0f} ms")
        (child,) = set(console.children()) - before
        (peak_kb,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{child}/status").read_text())
        print(f"The tile process took {int(peak_kb) / 1000:.0f} MB at most")
    assert max(medians) <= MOST_MS and int(peak_kb) / 1000 <= MOST_MB


if __name__ == "__main__":
    main()
