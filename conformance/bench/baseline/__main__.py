"""Runs the baseline. A small slide goes first, untimed: a service would load its code only once."""

import hashlib
import json
import os
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.baseline import findings, pictures, writing
from bench.baseline.inference import Inference
from bench.baseline.reading import Reader


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def main(slide: Path, bundle: Path, out: Path, threads: int) -> None:
    marks = [time.monotonic()]
    manifest = tomllib.loads((bundle / "bundle.toml").read_text(encoding="utf-8"))
    inference = Inference(bundle, manifest)
    marks.append(time.monotonic())
    with ThreadPoolExecutor(threads) as pool:
        reader = Reader(slide, manifest["stage"][0]["spacing_um"], threads)
        digest = pool.submit(sha256, reader.path)
        planes, windows = inference.run(reader, pool)
        marks.append(time.monotonic())
        found = list(pool.map(partial(findings.measure, manifest, reader), planes))
        objects = sorted(
            (it for one in found for it in one.objects), key=lambda it: -it.probability
        )
        marks.append(time.monotonic())
        out.mkdir(parents=True)
        jobs = [
            *writing.jobs(reader, manifest, found, objects, out),
            *pictures.jobs(reader, found, objects, out),
        ]
        list(pool.map(lambda job: job(), jobs))
    for path in out.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
    marks.append(time.monotonic())
    record = {
        "verdict": findings.verdict(objects),
        "score": findings.score(manifest, objects),
        "findings": {one.finding["name"]: {"area_um2": one.area_um2} for one in found},
        "objects": [it.record() for it in objects],
        "sha256": digest.result(),
        "windows_run": windows,
        "timings": {
            "loading_s": marks[1] - marks[0],
            "stages_s": marks[2] - marks[1],
            "inference_s": inference.busy_s / threads,
            "objects_s": marks[3] - marks[2],
            "writing_s": marks[4] - marks[3],
            "total_s": marks[4] - marks[1],
        },
    }
    (out / "result.json").write_text(json.dumps(record), encoding="utf-8")


if __name__ == "__main__":
    slide, bundle, out, first_slide, first_bundle = map(Path, sys.argv[2:])
    with TemporaryDirectory() as scratch:
        main(first_slide, first_bundle, Path(scratch) / "out", 1)
    main(slide, bundle, out, int(sys.argv[1]))
