"""Quantises a network's convolutions to 8 bits, in ONNX's QuantizeLinear/DequantizeLinear form."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from .calibration import Seen, observe
from .graph import Array, Graph, attributes

# x86 processors without VNNI add two products of a byte and a weight in 16 bits. Weights of at
# most 64 can't overflow that, so every processor gives the same answer. Depthwise kernels are
# not computed in that way.
DENSE_LIMIT, DEPTHWISE_LIMIT = 64, 127
# ONNX Runtime's fast kernel writes at least so many channels.
FEWEST_CHANNELS = 16
# They only choose or move values, so their output keeps their input's scale.
_MOVERS = {"MaxPool", "Slice", "Transpose", "Reshape", "DepthToSpace"}


@dataclass(frozen=True)
class Bytes:
    """A tensor of uint8, each of which stands for `(value - zero) * scale`."""

    name: str
    scale: Array
    zero: Array


def quantise(
    graph: Graph, windows: Iterable[Array], threads: int = 0, *, novelty: bool = False
) -> Graph:
    """What is no convolution, and does not lie between two, stays in float32."""
    plan = _plan(graph, _behind_novelty(graph) if novelty else set())
    if not plan:
        return graph
    measured = {last for node, last in plan.values() if node.op_type not in _MOVERS}
    measured |= {node.input[0] for node, _ in plan.values() if node.op_type == "Conv"}
    seen = observe(graph, measured, windows, threads)
    new = graph.blank()
    floats: dict[str, str] = {}
    quantised: dict[str, Bytes] = {}

    def to_bytes(tensor: str, scale: Array, zero: Array) -> Bytes:
        return Bytes(new.add("QuantizeLinear", tensor, scale, zero), scale, zero)

    def to_float(name: str) -> str:
        if held := quantised.get(name):
            return new.add("DequantizeLinear", held.name, held.scale, held.zero)
        return floats.get(name, name)

    absorbed = {last for node, last in plan.values() if last != node.output[0]}
    for node in graph.nodes:
        if node.output[0] in absorbed:
            continue
        if node.output[0] not in plan:
            outputs = new.repeat(node, map(to_float, node.input))
            floats.update(zip(node.output, outputs, strict=True))
            continue
        first, last = node.input[0], plan[node.output[0]][1]
        if node.op_type in _MOVERS:
            held = quantised[first]
            (moved,) = new.repeat(node, [to_float(first), *map(to_float, node.input[1:])])
            quantised[last] = to_bytes(moved, held.scale, held.zero)
            continue
        if node.op_type == "Conv":
            held = quantised.get(first) or to_bytes(to_float(first), *_grid(seen[first]))
            image = new.add("DequantizeLinear", held.name, held.scale, held.zero)
            inputs = [image, *_weights(new, node, held.scale, seen[first].mean)]
        else:
            inputs = [to_float(name) for name in node.input]
        # The range starts at 0 after a ReLU, so the rounding does the activation's work.
        grid, channels = _grid(seen[last]), len(seen[last].mean)
        quantised[last] = to_bytes(new.repeat(node, inputs)[0], *grid)
        if node.op_type == "Conv" and _spare_channels(graph, node):
            real = new.add("Slice", to_float(last), [0], [channels], [1])
            quantised[last] = to_bytes(real, *grid)
    new.output = to_float(graph.output)
    return new.pruned()


def _behind_novelty(graph: Graph) -> set[str]:
    """The tensors that its sum of squares is made from. That sum magnifies their rounding."""
    behind: set[str] = set()
    for node in reversed(graph.nodes):
        is_square = node.op_type == "Mul" and len(set(node.input)) == 1
        if is_square or behind.intersection(node.output):
            behind.update(node.input)
    return behind


def _plan(graph: Graph, spared: set[str]) -> dict[str, tuple[NodeProto, str]]:
    """The nodes to run on bytes, by their output, each with the tensor that ends its activation."""
    plan: dict[str, tuple[NodeProto, str]] = {}
    in_bytes: set[str] = set()
    readers = graph.readers()
    for node in graph.nodes:
        last = node.output[0]
        if node.op_type == "Conv":
            fits = graph.is_plain_conv(node)
        elif node.op_type in ("Add", "Concat"):
            fits = in_bytes.issuperset(node.input)
        else:
            fits = node.op_type in _MOVERS and node.input[0] in in_bytes and len(node.output) == 1
        if not fits or last in spared:
            continue
        if node.op_type not in _MOVERS and len(readers[last]) == 1:
            (reader,) = readers[last]
            last = reader.output[0] if _clamps_at_zero(graph, reader) else last
        plan[node.output[0]] = node, last
        in_bytes.add(last)
    return plan


def _clamps_at_zero(graph: Graph, node: NodeProto) -> bool:
    if node.op_type == "Clip" and len(node.input) > 1:
        fixed = all(name in graph.constants for name in node.input[1:])
        return fixed and bool(graph.constants[node.input[1]] == 0)
    return bool(node.op_type == "Relu")


def _grid(seen: Seen) -> tuple[Array, Array]:
    """The scale and zero point. Nothing that was seen is clipped: a lesion is a rare value."""
    low, high = min(seen.lowest.min(), 0), max(seen.highest.max(), 0)
    scale = max(high - low, 1e-6) / 255
    return np.array(scale, np.float32), np.array(round(-low / scale), np.uint8)


def _weights(new: Graph, conv: NodeProto, input_scale: Array, input_mean: Array) -> list[str]:
    kernel, groups = new.constants[conv.input[1]], attributes(conv).get("group", 1)
    bias = new.bias(conv)
    is_depthwise = groups > 1 and kernel.shape[:2] == (groups, 1)
    limit = DEPTHWISE_LIMIT if is_depthwise else DENSE_LIMIT
    # A channel whose weights have died away must still hold its bias in 32 bits.
    scale = np.maximum(abs(kernel).max((1, 2, 3)) / limit, abs(bias) / input_scale / 2**30)
    scale = np.maximum(scale, 1e-12).astype(np.float32)
    whole = np.rint(kernel / scale[:, None, None, None])
    # Rounding the weights shifts each channel's mean, and the bias takes that back.
    error = (whole * scale[:, None, None, None] - kernel).sum((2, 3))
    means = np.repeat(input_mean.reshape(groups, -1), len(kernel) // groups, 0)
    bias_scale = scale * input_scale
    offsets = np.rint((bias - (error * means).sum(1)) / bias_scale)
    # The spare channels repeat real ones.
    rows = np.arange(len(kernel) + _spare_channels(new, conv)) % len(kernel)
    return [
        new.add(
            "DequantizeLinear", it[rows].astype(kind), step[rows], np.zeros_like(rows, kind), axis=0
        )
        for it, step, kind in ((whole, scale, np.int8), (offsets, bias_scale, np.int32))
    ]


def _spare_channels(graph: Graph, conv: NodeProto) -> int:
    dense = attributes(conv).get("group", 1) == 1
    return max(FEWEST_CHANNELS - len(graph.constants[conv.input[1]]), 0) if dense else 0
