"""Tiny ONNX networks that read the colours of `drawing`. Batch, height and width are dynamic."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from onnx import NodeProto, TensorProto, helper, numpy_helper

EPITHELIUM_CLASSES = ["other", "epithelium"]
LESION_CLASSES = ["other", "aberrant", "invasive"]
RED, GREEN, BLUE = range(3)


def model(nodes: Sequence[NodeProto], **constants: ArrayLike) -> bytes:
    """From "rgb" to "probabilities". Floating-point constants become float32."""
    arrays = {name: np.asarray(value) for name, value in constants.items()}
    graph = helper.make_graph(
        nodes,
        "drawn",
        [helper.make_tensor_value_info("rgb", TensorProto.FLOAT, ["N", 3, "H", "W"])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [None] * 4)],
        [
            numpy_helper.from_array(array.astype("f4") if array.dtype == "f8" else array, name)
            for name, array in arrays.items()
        ],
    )
    built = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(built.SerializeToString())


def ramps(
    rules: Sequence[tuple[int, float, float]],
    field: int = 1,
    tail: Sequence[NodeProto] = (),
    **constants: ArrayLike,
) -> bytes:
    """A class for each (channel, level of probability 0, level of probability 1), after a class
    "other" that takes the rest. Levels are means over `field`² pixels, with black beyond the
    window, so a wrong margin shows. `tail` leads on from "sound" to "probabilities".
    """
    weights = np.zeros((len(rules), 3, field, field))
    for index, (channel, none, sure) in enumerate(rules):
        weights[index, channel] = 255 / (sure - none) / field**2
    mixing = np.vstack([-np.ones(len(rules)), np.eye(len(rules))])
    node = helper.make_node
    nodes = [
        node("Conv", ["rgb", "weights", "biases"], ["ramps"], pads=[field // 2] * 4),
        node("Clip", ["ramps", "zero", "one"], ["classes"]),
        node("Conv", ["classes", "mixing", "rest"], ["mixed"]),
        node("Clip", ["mixed", "zero", "one"], ["sound" if tail else "probabilities"]),
    ]
    return model(
        [*nodes, *tail],
        weights=weights,
        biases=[none / (none - sure) for _, none, sure in rules],
        mixing=mixing[:, :, None, None],
        rest=[1.0] + [0.0] * len(rules),
        zero=0.0,
        one=1.0,
        **constants,
    )


def epithelium(field: int = 1, tail: Sequence[NodeProto] = (), **constants: ArrayLike) -> bytes:
    """No level of red gives exactly 0.5."""
    return ramps([(RED, 200, 149)], field, tail, **constants)


def lesion(field: int = 1, tail: Sequence[NodeProto] = (), **constants: ArrayLike) -> bytes:
    return ramps([(GREEN, 140, 40), (BLUE, 140, 40)], field, tail, **constants)


def with_nan(network: Callable[..., bytes]) -> bytes:
    """Sound on glass and stroma, and NaN in every class wherever there is epithelium."""
    node = helper.make_node
    tail = [
        node("Conv", ["rgb", "red", "limit"], ["negative_in_epithelium"]),
        node("Sqrt", ["negative_in_epithelium"], ["root"]),
        node("Sub", ["root", "root"], ["zero_or_nan"]),
        node("Add", ["sound", "zero_or_nan"], ["probabilities"]),
    ]
    return network(tail=tail, red=np.eye(3)[RED].reshape(1, 3, 1, 1), limit=[-0.6])


def lesion_sliced(axis: int, end: int = -1) -> bytes:
    """Returns too little along one axis of N×C×H×W."""
    tail = [helper.make_node("Slice", ["sound", "start", "end", "axis"], ["probabilities"])]
    return lesion(tail=tail, start=[0], end=[end], axis=[axis])


def lesion_scaled(factor: ArrayLike, offset: float = 0.0) -> bytes:
    """Returns `factor` × the probability + `offset`."""
    tail = [
        helper.make_node("Mul", ["sound", "factor"], ["scaled"]),
        helper.make_node("Add", ["scaled", "offset"], ["probabilities"]),
    ]
    return lesion(tail=tail, factor=np.asarray(factor, np.float64), offset=float(offset))


def blind() -> bytes:
    """A lesion network that is sure of "other" everywhere."""
    tail = [helper.make_node("Conv", ["sound", "nothing", "other"], ["probabilities"])]
    return lesion(tail=tail, nothing=np.zeros((3, 3, 1, 1)), other=[1.0, 0.0, 0.0])


def lesion_logits() -> bytes:
    """Returns what a softmax turns back into the probabilities."""
    tail = [
        helper.make_node("Add", ["sound", "tiny"], ["positive"]),
        helper.make_node("Log", ["positive"], ["probabilities"]),
    ]
    return lesion(tail=tail, tiny=1e-7)
