"""What the benchmark and the GPU checks both take."""

import argparse
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.inputs import DEFAULT_CACHE, Inputs, note
from bench.runs import Runner
from support.needs import onnxruntime_library


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def share(text: str) -> float:
    if not 0.001 <= float(text) <= 10:
        raise argparse.ArgumentTypeError(f"{text} is outside 0.001 to 10")
    return float(text)


def parser(description: str | None, name: str) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(f"python -m {name}", description=description)
    add = made.add_argument
    add("--size", type=share, default=1.0, help="multiplies the work (default: 1)")
    add("--threads", type=positive, default=len(os.sched_getaffinity(0)), help="default: all")
    add("--cache", type=Path, default=DEFAULT_CACHE, help=f"of the inputs ({DEFAULT_CACHE})")
    add("--json", type=Path, help=f"gets every run's figures (default: CACHE/{name}.json)")
    add("--toy", action="store_true", help="toy networks, to try this command itself")
    made.set_defaults(name=name)
    return made


@contextmanager
def workplace(options: argparse.Namespace) -> Iterator[tuple[Inputs, Runner]]:
    """Results go beside the cache, which is on a disk where a temporary folder may not be."""
    cache = options.cache.resolve()
    cache.mkdir(parents=True, exist_ok=True)
    # For the runs of `fimbria` that tuning makes.
    os.environ["ORT_DYLIB_PATH"] = str(onnxruntime_library())
    with TemporaryDirectory(prefix="results-", dir=cache) as scratch:
        yield Inputs(cache, options.toy), Runner(Path(scratch), options.threads)


def save(options: argparse.Namespace, record: dict[str, object]) -> None:
    path = options.json or options.cache / f"{options.name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    settings = {"format": 1, "size": options.size, "toy": options.toy}
    path.write_text(json.dumps(settings | record, indent=1) + "\n", encoding="utf-8")
    note(f"Saved {path}")
