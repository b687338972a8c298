"""What it costs to refuse a file past a limit, and to open 200,000 sparse frames.

Fails at a second of CPU time, or at 200 MB for a refusal and 100 MB for the frames.
"""

import struct
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from support.bundles import write_bundle
from support.cost import Cost, measure
from support.edits import assign, plane_position
from support.oversized import PAST_A_LIMIT, SEQUENCE_END, UNDEFINED, header_and_pixels, item_header
from support.slides import build_slide

ROWS, COLUMNS, TILE = 400, 500, 128
PER_FRAME_GROUPS = b"\x00\x52\x30\x92SQ\0\0"
# Values that are easy to find in the one encoded item.
ROW_MARK, COLUMN_MARK = 0x7A7B7C7D, 0x6A6B6C6D


def write_many_sparse_frames(path: Path) -> None:
    pink = np.full((TILE, TILE, 3), (230, 190, 210), np.uint8)
    options = {"levels": (1,), "sparse": True, "tile": (TILE, TILE), "offset_table": "none"}
    (level,) = build_slide(pink, 0.5, **options).instances
    assign(
        level.dataset,
        TotalPixelMatrixRows=ROWS * TILE,
        TotalPixelMatrixColumns=COLUMNS * TILE,
        NumberOfFrames=ROWS * COLUMNS,
    )
    assign(
        plane_position(level, 0),
        RowPositionInTotalImagePixelMatrix=ROW_MARK,
        ColumnPositionInTotalImagePixelMatrix=COLUMN_MARK,
    )
    header, pixels = header_and_pixels(level, path)
    start = header.index(PER_FRAME_GROUPS)
    groups, frame = header[start + 12 :], pixels[20:-8]
    signed = struct.Struct("<i").pack
    with path.open("wb") as file:
        file.write(header[:start] + PER_FRAME_GROUPS + struct.pack("<I", UNDEFINED))
        for row, column in product(range(ROWS), range(COLUMNS)):
            placed = groups.replace(signed(ROW_MARK), signed(row * TILE + 1))
            file.write(placed.replace(signed(COLUMN_MARK), signed(column * TILE + 1)))
        file.write(SEQUENCE_END + pixels[:12] + item_header(0))
        file.writelines(frame for _ in range(ROWS * COLUMNS))
        file.write(SEQUENCE_END)


def report(name: str, cost: Cost, exit_code: int, limit_mb: int) -> bool:
    passed = cost.exit_code == exit_code and cost.cpu_s < 1 and cost.peak_mb < limit_mb
    remark = "" if passed else f" FAILED, exit {cost.exit_code}"
    print(f"| {name} | {cost.cpu_s:.2f} | {cost.peak_mb:.0f} |{remark}", flush=True)
    return passed


def main() -> None:
    print("| File | CPU, s | Peak memory, MB |\n|---|---|---|")
    passed = []
    with TemporaryDirectory() as scratch:
        path, out = Path(scratch) / "slide.dcm", Path(scratch) / "out"
        bundle = write_bundle(Path(scratch) / "bundle")
        for name, write in PAST_A_LIMIT.items():
            write(path)
            cost = measure("analyze", path, "--model", bundle, "--out", out)
            passed.append(report(name, cost, exit_code=1, limit_mb=200))
        write_many_sparse_frames(path)
        cost = measure("inspect", path)
        passed.append(report("200,000 sparse frames, inspected", cost, exit_code=0, limit_mb=100))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
