"""Sends a slide to Fimbria's node and to DCMTK's storescp, in turn, and prints the seconds.

    python -m bench.receiving SLIDE BUNDLE SCRATCH REPEATS

storescp listens on every address, so this needs a network namespace that has only loopback.
"""

import json
import os
import shutil
import sys
import time
from pathlib import Path

from node.harness import NEVER_S, Node
from support.dcmtk import ENVIRONMENT, storescu
from support.needs import loopback_only, tool
from support.processes import free_port, server

# The most that DCMTK takes.
PDU_BYTES = 131072
# For a receiver to finish starting.
CALM_S = 0.5


def send(port: int, paths: list[Path]) -> None:
    done = storescu(port, paths, "--propose-jpeg8", "--max-send-pdu", str(PDU_BYTES))
    if done.returncode:
        sys.exit(done.stdout)


def require_whole(paths: list[Path], received: list[Path]) -> None:
    """Only the file meta information may differ in size."""
    sent, kept = (sum(path.stat().st_size for path in files) for files in (paths, received))
    if len(received) != len(paths) or abs(sent - kept) > 1000 * len(paths):
        sys.exit(f"{sent} bytes in {len(paths)} files were sent, and {kept} kept")


def to_storescp(paths: list[Path], folder: Path) -> float:
    port, received = free_port(), folder / "received"
    received.mkdir(parents=True)
    options = "--accept-all", "--bit-preserving", "--max-pdu", PDU_BYTES, "-od", received, port
    with server([tool("storescp", "dcmtk"), *options], port, folder / "log", ENVIRONMENT):
        time.sleep(CALM_S)
        start = time.monotonic()
        send(port, paths)
        for path in (*received.iterdir(), received):
            handle = os.open(path, os.O_RDONLY)
            os.fsync(handle)
            os.close(handle)
        seconds = time.monotonic() - start
    require_whole(paths, list(received.iterdir()))
    return seconds


def to_fimbria(paths: list[Path], bundle: Path, folder: Path) -> float:
    """It answers an instance only once that is synced. The slide never settles, so none is run."""
    dicom = {"settle_s": NEVER_S, "max_pdu_bytes": PDU_BYTES}
    with Node(folder, bundle, free_port(), dicom=dicom) as node:
        time.sleep(CALM_S)
        start = time.monotonic()
        send(node.port, paths)
        seconds = time.monotonic() - start
        require_whole(paths, node.spooled())
    return seconds


def main(slide: Path, bundle: Path, scratch: Path, repeats: int) -> None:
    loopback_only()
    paths = sorted(slide.iterdir())
    seconds: dict[str, list[float]] = {"storescp": [], "fimbria": []}
    for turn in range(repeats):
        for name in sorted(seconds, reverse=bool(turn % 2)):
            is_ours = name == "fimbria"
            os.sync()
            taken = to_fimbria(paths, bundle, scratch) if is_ours else to_storescp(paths, scratch)
            seconds[name].append(taken)
            shutil.rmtree(scratch)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]))
