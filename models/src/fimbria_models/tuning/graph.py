"""An ONNX graph as plain lists and arrays, which are easier to rewrite than its protobuf."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import ArrayLike, NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper, version_converter

from ..errors import Refusal

Array = NDArray[Any]

# The rewriting uses each operator as this version has it.
OPSET = 18


def attributes(node: NodeProto) -> dict[str, Any]:
    values = {it.name: helper.get_attribute_value(it) for it in node.attribute}
    return {name: it.decode() if isinstance(it, bytes) else it for name, it in values.items()}


def session(onnx_file: bytes, threads: int = 0, **settings: object) -> onnxruntime.InferenceSession:
    """On the CPU. `settings` are attributes of ONNX Runtime's SessionOptions."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    for name, value in settings.items():
        setattr(options, name, value)
    return onnxruntime.InferenceSession(onnx_file, options, ["CPUExecutionProvider"])


@dataclass
class Graph:
    """From one float32 image to another. The nodes are in an order in which they can run."""

    input: str
    output: str
    # None where the file leaves it free.
    batch: int | None
    window: int | None
    opset: int = OPSET
    nodes: list[NodeProto] = field(default_factory=list)
    constants: dict[str, Array] = field(default_factory=dict)
    # How many names have been made up.
    serial: int = 0

    @classmethod
    def read(cls, onnx_file: bytes) -> "Graph":
        """With constants folded, and batch normalisation merged into the convolutions."""
        model = onnx.load_from_string(onnx_file)
        for node in model.graph.node:
            if "Quantize" in node.op_type or node.op_type.startswith("QLinear"):
                raise Refusal("it is quantised already: tune the float32 original")
            if any(it.HasField("g") for it in node.attribute):
                raise Refusal(f"it has a branch or a loop ({node.op_type}), which can't be tuned")
        opset = max(it.version for it in model.opset_import if it.domain in ("", "ai.onnx"))
        if opset < OPSET:
            model = version_converter.convert_version(model, OPSET)
        # Older exporters list the weights as inputs, which would keep them from being folded.
        weights = {it.name for it in model.graph.initializer}
        inputs = [it for it in model.graph.input if it.name not in weights]
        model.graph.ClearField("input")
        model.graph.input.extend(inputs)
        model.ir_version = max(model.ir_version, 8)
        with TemporaryDirectory() as scratch:
            path = Path(scratch) / "folded.onnx"
            session(
                model.SerializeToString(),
                graph_optimization_level=onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC,
                optimized_model_filepath=str(path),
            )
            folded = onnx.load(path).graph
        sizes = [it.dim_value or None for it in inputs[0].type.tensor_type.shape.dim] or [None] * 4
        return cls(
            input=inputs[0].name,
            output=folded.output[0].name,
            batch=sizes[0],
            window=sizes[2],
            opset=max(opset, OPSET),
            nodes=list(folded.node),
            constants={it.name: numpy_helper.to_array(it) for it in folded.initializer},
        ).pruned()

    def blank(self) -> "Graph":
        """The same ends and constants, for a pass to fill with nodes."""
        return replace(self, nodes=[], constants=dict(self.constants))

    def copy(self) -> "Graph":
        return replace(self.blank(), nodes=list(self.nodes))

    def name(self, hint: str) -> str:
        self.serial += 1
        return f"tuned/{hint}.{self.serial}"

    def constant(self, value: ArrayLike) -> str:
        name = self.name("constant")
        self.constants[name] = np.asarray(value)
        return name

    def add(self, operator: str, *inputs: str | ArrayLike, **settings: object) -> str:
        """Appends a node, and returns its output. An input that is no name is a constant."""
        names = [it if isinstance(it, str) else self.constant(it) for it in inputs]
        output = self.name(operator)
        self.nodes.append(helper.make_node(operator, names, [output], output, None, **settings))  # type: ignore[arg-type]
        return output

    def repeat(self, node: NodeProto, inputs: Iterable[str]) -> list[str]:
        """Appends the node with other inputs, and returns its new outputs."""
        outputs = [name and self.name(node.op_type) for name in node.output]
        again = helper.make_node(node.op_type, list(inputs), outputs, outputs[0])
        again.domain = node.domain
        again.attribute.extend(node.attribute)
        self.nodes.append(again)
        return outputs

    def is_plain_conv(self, node: NodeProto) -> bool:
        """Two-dimensional and float32, with weights that do not depend on the input."""
        weights = [self.constants.get(name) for name in node.input[1:] if name]
        fixed = all(it is not None and it.dtype == np.float32 for it in weights)
        return node.op_type == "Conv" and fixed and self.constants[node.input[1]].ndim == 4

    def bias(self, conv: NodeProto) -> Array:
        if len(conv.input) > 2 and conv.input[2]:
            return self.constants[conv.input[2]]
        return np.zeros(len(self.constants[conv.input[1]]), np.float32)

    def readers(self) -> dict[str, list[NodeProto]]:
        found = defaultdict(list)
        for node in self.nodes:
            for name in node.input:
                found[name].append(node)
        return found

    def pruned(self, outputs: Sequence[str] = ()) -> "Graph":
        """Without what does not lead to these outputs, or to its own."""
        graph, needed = self.blank(), set(outputs or [self.output])
        for node in reversed(self.nodes):
            if needed.intersection(filter(None, node.output)):
                graph.nodes.insert(0, node)
                needed.update(node.input)
        graph.constants = {name: it for name, it in self.constants.items() if name in needed}
        return graph

    def write(self, probes: Sequence[str] = ()) -> bytes:
        """The ONNX file. With `probes`, it returns those tensors in place of its output."""
        graph = self.pruned(probes)
        batch, side = self.batch or "N", self.window or "S"
        image = helper.make_tensor_value_info
        proto = helper.make_graph(
            graph.nodes,
            "tuned",
            [image(self.input, TensorProto.FLOAT, [batch, 3, side, side])],
            [helper.make_empty_tensor_value_info(name) for name in probes]
            or [image(self.output, TensorProto.FLOAT, [batch, None, side, side])],
            [numpy_helper.from_array(it, name) for name, it in graph.constants.items()],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        version = helper.find_min_ir_version_for(opsets)
        domains = sorted({node.domain for node in graph.nodes} - {"", "ai.onnx"})
        opsets += [helper.make_opsetid(domain, 1) for domain in domains]
        model = helper.make_model(proto, opset_imports=opsets, ir_version=version)
        return bytes(model.SerializeToString())

    def fed(self, window: Array) -> dict[str, Array]:
        """The input for one 3×H×W window."""
        return {self.input: np.repeat(window[None], self.batch or 1, 0)}

    def shapes(self, window: int) -> dict[str, tuple[int, ...]]:
        """Each tensor's shape at this window, from a run: inference fails on computed sizes."""
        probed = self.copy()
        probed.window = window
        names = [self.input, *(name for node in self.nodes for name in node.output if name)]
        probes = [probed.add("Shape", name) for name in names]
        blank = np.zeros((3, window, window), np.float32)
        basic = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        found = session(probed.write(probes), graph_optimization_level=basic).run(
            None, self.fed(blank)
        )
        shapes = {name: tuple(it.tolist()) for name, it in zip(names, found, strict=True)}
        return shapes | {name: it.shape for name, it in self.constants.items()}
