"""Tunes one stage's ONNX file."""

from collections.abc import Iterable
from itertools import chain
from typing import Literal

import numpy as np

from ..errors import Refusal
from . import float16, int8
from .fold import fold
from .graph import Array, Graph, session
from .reach import Layout

Precision = Literal["int8", "float16", "float32"]

# Folding only reorders float32 sums. Of a probability, or of the largest logit.
FOLDING_TOLERANCE = 1e-3


def tune(
    original: Graph,
    windows: Iterable[Array],
    margin: int,
    precision: Precision,
    threads: int = 0,
    *,
    novelty: bool = False,
) -> bytes:
    """The new file, for the size of these calibration windows: the network's inputs, of 3×H×W."""
    windows = iter(windows)
    first = next(windows)
    layout = Layout(original, original.shapes(first.shape[-1]))
    if not layout.is_image(original.output):
        raise Refusal(f"it returns {layout.shapes[original.output]}, which is no image")
    folded = fold(layout, margin, for_int8=precision == "int8")
    centre = (..., *[slice(margin, first.shape[-1] - margin)] * 2)
    expected, found = (
        session(graph.write(), threads).run(None, graph.fed(first))[0][centre]
        for graph in (original, folded)
    )
    error = np.abs(found - expected).max() / max(np.abs(expected).max(), 1)
    if not error <= FOLDING_TOLERANCE:
        raise Refusal(f"its folded form differs from it by {error:.2g}")
    if precision == "float32":
        return folded.write()
    if precision == "float16":
        return float16.halve(folded, chain([first], windows), threads).write()
    return int8.quantise(folded, chain([first], windows), threads, novelty=novelty).write()
