"""Runs a network's convolutions in float16, for a GPU. Its ends and its softmax stay float32."""

from collections.abc import Iterable

import numpy as np
from onnx import NodeProto, TensorProto

from .calibration import observe
from .graph import Array, Graph

# An eighth of the largest float16, which leaves room for slides unlike those of the calibration.
LIMIT = 8192
# These follow their inputs into float16: first those of which only the first input is data.
_UNARY = {"MaxPool", "Resize", "Slice", "DepthToSpace", "Relu", "Sigmoid", "HardSwish"}
_OTHERS = {"Add", "Mul", "Concat", "Clip"}


def halve(graph: Graph, windows: Iterable[Array], threads: int = 0) -> Graph:
    """A layer stays in float32 if its weights, or its values on the windows, come near overflow."""
    candidates = []
    images: set[str] = set()
    for node in graph.nodes:
        computed = [name for name in _data(node) if name not in graph.constants]
        follows = node.op_type in _UNARY | _OTHERS and images.issuperset(computed)
        if len(node.output) == 1 and (graph.is_plain_conv(node) or follows):
            candidates.append(node)
            images.add(node.output[0])
    if not candidates:
        return graph
    images.update(node.input[0] for node in candidates if node.op_type == "Conv")
    seen = observe(graph, images, windows, threads)
    peaks = {name: max(-it.lowest.min(), it.highest.max()) for name, it in seen.items()}

    def fits(name: str) -> bool:
        return bool((peaks[name] if name in peaks else abs(graph.constants[name]).max()) <= LIMIT)

    halved = {it.output[0] for it in candidates if all(map(fits, [*_data(it), it.output[0]]))}
    new = graph.blank()
    # By the old tensor's name, and whether it is wanted in float16.
    tensors: dict[tuple[str, bool], str] = {(graph.input, False): graph.input}

    def tensor(name: str, half: bool) -> str:
        if not name or name in graph.constants:
            return new.constant(graph.constants[name].astype(np.float16)) if half else name
        if (name, half) not in tensors:
            kind = TensorProto.FLOAT16 if half else TensorProto.FLOAT
            tensors[name, half] = new.add("Cast", tensors[name, not half], to=kind)
        return tensors[name, half]

    for node in graph.nodes:
        half = node.output[0] in halved
        inputs = [tensor(name, half and name in _data(node)) for name in node.input]
        for name, output in zip(node.output, new.repeat(node, inputs), strict=True):
            tensors[name, half] = output
    new.output = tensor(graph.output, False)
    return new.pruned()


def _data(node: NodeProto) -> list[str]:
    return [name for name in (node.input[:1] if node.op_type in _UNARY else node.input) if name]
