"""An ONNX Runtime that goes wrong at a chosen run of a network, for windows of 128 pixels."""

import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from support.needs import onnxruntime_library, tool


def use_faulty_engine(
    folder: Path, patch: pytest.MonkeyPatch, **settings: int
) -> Callable[[], int]:
    """Has every later command use it. Returns what counts its runs, in all processes, from 1.

    `failing_run` returns an error. From `first_blind_run` to `last_blind_run` the network is shown
    white, and so gives sound probabilities of nothing.
    """
    library, runs = folder / "libonnxruntime.so", folder / "runs"
    source = Path(__file__).with_suffix(".c")
    subprocess.run([tool("cc", "gcc"), "-shared", "-fPIC", "-o", library, source], check=True)
    runs.touch()
    variables = {"real_onnxruntime": onnxruntime_library(), "runs_file": runs, **settings}
    for name, value in variables.items():
        patch.setenv(name.upper(), str(value))
    patch.setattr("support.product.onnxruntime_library", lambda: library)
    return lambda: runs.stat().st_size
