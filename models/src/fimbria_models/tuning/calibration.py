"""What a network's tensors hold on the site's slides."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..errors import Refusal
from .graph import Array, Graph, session


@dataclass(frozen=True)
class Seen:
    """Each channel's values, over all the windows."""

    lowest: Array
    highest: Array
    mean: Array


def observe(
    graph: Graph, names: Iterable[str], windows: Iterable[Array], threads: int
) -> dict[str, Seen]:
    """`names` are tensors of N×C×H×W, and a window is the network's input of 3×H×W."""
    probed, names = graph.copy(), sorted(names)
    reductions = ("ReduceMin", "ReduceMax", "ReduceMean")
    probes = [probed.add(it, name, [2, 3], keepdims=0) for name in names for it in reductions]
    running = session(probed.write(probes), threads)
    runs = [running.run(None, graph.fed(window)) for window in windows]
    found = [np.concatenate(values) for values in zip(*runs, strict=True)]
    if not all(np.isfinite(values).all() for values in found):
        raise Refusal("it computes NaN or infinity on the calibration slides")
    return {
        name: Seen(found[3 * i].min(0), found[3 * i + 1].max(0), found[3 * i + 2].mean(0))
        for i, name in enumerate(names)
    }
