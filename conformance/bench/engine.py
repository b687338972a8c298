"""The engine alone: loads a bundle's networks, and runs so many windows through each.

python -m bench.engine BUNDLE LANES THREADS_EACH WINDOWS...
"""

import json
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

import numpy as np

from bench.baseline.inference import session
from bench.mosaic import Mosaic


def main(bundle: Path, lanes: int, threads: int, counts: list[int]) -> None:
    stages = tomllib.loads((bundle / "bundle.toml").read_text(encoding="utf-8"))["stage"]
    tissue = Mosaic(1).render(4).transpose(2, 0, 1)[None, :, 256:, 256:] / np.float32(255)
    inputs = [tissue[..., : it["window"], : it["window"]].copy() for it in stages]
    # The dearest network goes first, so that the lanes end together.
    order = sorted(range(len(stages)), key=lambda it: -(bundle / stages[it]["file"]).stat().st_size)
    work: SimpleQueue[int | None] = SimpleQueue()
    for item in [*(it for it in order for _ in range(counts[it])), *[None] * lanes]:
        work.put(item)

    def run(_: int) -> None:
        for index in iter(work.get, None):
            networks[index].run(None, {"rgb": inputs[index]})

    start = time.monotonic()
    networks = [session(bundle / stage["file"], threads) for stage in stages]
    loaded = time.monotonic()
    with ThreadPoolExecutor(lanes) as pool:
        list(pool.map(run, range(lanes)))
    print(json.dumps({"loading_s": loaded - start, "total_s": time.monotonic() - loaded}))


if __name__ == "__main__":
    lanes, threads, *counts = map(int, sys.argv[2:])
    main(Path(sys.argv[1]), lanes, threads, counts)
