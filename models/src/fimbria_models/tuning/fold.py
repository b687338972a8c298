"""Rewrites a network to give the same centre of a window with less arithmetic.

- Nearest upsampling is folded into the 3×3 convolution after it (see `kernels`).
- Narrow layers at full resolution stay packed, because engines are slow on few channels.
- The last layers leave out the margin. It comes back as NaN, which Fimbria would never accept, so
  a margin that someone lowers later fails and does not read as healthy tissue.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from onnx import NodeProto

from . import kernels
from .graph import Array, Graph, attributes
from .reach import Layout, Span, Step

# A layer with at most so many channels stays packed.
NARROW = 16
# They treat all channels alike, so they work on a packed tensor too.
_ACTIVATIONS = {"Relu", "Clip", "LeakyRelu", "Sigmoid", "HardSwish", "Elu", "Tanh"}
_DOUBLE = np.array([1, 1, 2, 2], np.float32)


@dataclass(frozen=True)
class Piece:
    """Some channels of an image: a tensor of the new graph, and the pixels that it stands for."""

    name: str
    channels: int
    span: Span
    # "halved": each value stands for 2×2 equal pixels.
    form: Literal["plain", "packed", "halved"] = "plain"


def fold(layout: Layout, margin: int, *, for_int8: bool) -> Graph:
    """Still float32. `for_int8` picks the forms that ONNX Runtime runs fastest once quantised."""
    return _Folder(layout, margin, for_int8).run()


class _Folder:
    def __init__(self, layout: Layout, margin: int, for_int8: bool) -> None:
        self.layout, self.margin, self.for_int8 = layout, margin, for_int8
        self.old, self.new = layout.graph, layout.graph.blank()
        self.kept = layout.whole(self.old.output).grown(-margin)
        self.needs = layout.needs(self.kept)
        # An image is its pieces, joined only when something needs that.
        self.pieces: dict[str, list[Piece]] = {}
        self.renamed: dict[str, str] = {}
        self._made(self.old.input, self.old.input)

    def run(self) -> Graph:
        for node in self.old.nodes:
            if step := self.layout.step(node):
                self.pieces[node.output[0]] = self._step(node, step)
                continue
            inputs = [
                self._joined(name, self.layout.whole(name))
                if name in self.pieces
                else self.renamed.get(name, name)
                for name in node.input
            ]
            stem = self._packed_stem(node, inputs) if self.for_int8 else None
            outputs = [stem] if stem else self.new.repeat(node, inputs)
            for name, output in zip(node.output, outputs, strict=True):
                self._made(name, output)
        output = self._joined(self.old.output, self.kept)
        if self.margin:
            pads = [0, 0, self.margin, self.margin] * 2
            output = self.new.add("Pad", output, pads, np.float32("nan"))
        self.new.output, self.new.window = output, self.layout.whole(self.old.input).end
        return self.new.pruned()

    def _made(self, name: str, tensor: str) -> None:
        if self.layout.is_image(name):
            channels = self.layout.shapes[name][1]
            self.pieces[name] = [Piece(tensor, channels, self.layout.whole(name))]
        else:
            self.renamed[name] = tensor

    def _packed_stem(self, node: NodeProto, inputs: list[str]) -> str | None:
        """ONNX Runtime's fast int8 kernel takes channels in fours: so 12, in place of RGB."""
        if not (self.old.is_plain_conv(node) and self.layout.is_image(node.input[0])):
            return None
        kernel = self.old.constants[node.input[1]]
        settings, radius = attributes(node), kernel.shape[2] // 2
        if (
            kernel.shape[1:] != (3, 2 * radius + 1, 2 * radius + 1)
            or self.layout.whole(node.input[0]).end % 2
            or settings.get("strides") != [2, 2]
            or settings.get("pads") != [radius] * 4
            or settings.get("dilations", [1, 1]) != [1, 1]
            or settings.get("group", 1) != 1
        ):
            return None
        packed = self.new.add("SpaceToDepth", inputs[0], blocksize=2)
        pads = [(radius + 1) // 2] * 2 + [radius // 2] * 2
        return self.new.add(
            "Conv", packed, kernels.strided_on_packed(kernel), *inputs[2:], pads=pads
        )

    def _step(self, node: NodeProto, step: Step) -> list[Piece]:
        span, channels = self.needs[node.output[0]], self.layout.shapes[node.output[0]][1]
        first = step.images[0]
        if step.kind == "conv":
            return [self._conv(node, step, span)]
        if step.kind in ("nearest", "linear"):
            source = step.needs(span).within(self.layout.whole(first))
            tensor = self._joined(first, source)
            if step.kind == "nearest":
                return [Piece(tensor, channels, source.doubled(), "halved")]
            doubled = self.new.add("Resize", tensor, "", _DOUBLE, mode="linear")
            return [Piece(doubled, channels, source.doubled())]
        if node.op_type == "Concat":
            pieces = [piece for name in node.input for piece in self.pieces[name]]
            if any(piece.form == "halved" for piece in pieces):
                return pieces
        if node.op_type in _ACTIVATIONS and len(self.pieces[first]) == 1:
            (piece,) = self.pieces[first]
            rest = [self.renamed.get(name, name) for name in node.input[1:]]
            return [replace(piece, name=self.new.repeat(node, [piece.name, *rest])[0])]
        inputs = [
            self._joined(name, span) if name in step.images else self.renamed.get(name, name)
            for name in node.input
        ]
        if node.op_type == "Softmax":
            return [Piece(self._softmax(inputs[0]), channels, span)]
        return [Piece(self.new.repeat(node, inputs)[0], channels, span)]

    def _softmax(self, logits: str) -> str:
        """Plane by plane. ONNX Runtime's own goes pixel by pixel, which is far slower."""
        add = self.new.add
        powers = add("Exp", add("Sub", logits, add("ReduceMax", logits, [1])))
        return add("Div", powers, add("ReduceSum", powers, [1]))

    def _conv(self, node: NodeProto, step: Step, span: Span) -> Piece:
        source, kernel = node.input[0], self.old.constants[node.input[1]]
        bias = self.old.bias(node)
        pieces, groups = self.pieces[source], attributes(node).get("group", 1)
        whole, wanted = self.layout.whole(source), step.needs(span)
        inside = wanted.within(whole)
        foldable = step.radius == 1 and groups == 1

        # A packed tensor can't be padded by one pixel, so it serves only away from the edges.
        narrow = foldable and len(kernel) <= NARROW and inside == wanted
        if narrow and [piece.form for piece in pieces] == ["packed"]:
            tensor = self.new.add(
                "Conv", pieces[0].name, kernels.on_packed(kernel), np.tile(bias, 4)
            )
            return Piece(tensor, len(kernel), pieces[0].span.grown(-1), "packed")

        def plain(tensor: str, kernel: Array, bias: Array) -> str:
            pads = _pads(inside, wanted)
            return self.new.add("Conv", tensor, kernel, bias, pads=pads, group=groups)

        if not foldable or all(piece.form != "halved" for piece in pieces):
            return Piece(plain(self._joined(source, inside), kernel, bias), len(kernel), span)

        # A convolution of joined pieces is the sum of one for each.
        terms = []
        borders = np.cumsum([piece.channels for piece in pieces])[:-1]
        for piece, part in zip(pieces, np.split(kernel, borders, 1), strict=True):
            if piece.form == "halved":
                cells, present = wanted.halved(), inside.halved()
                tensor = self._cut(piece.name, piece.span.halved(), present)
                weights = kernels.on_doubled(part), np.tile(bias, 4)
                tensor = self.new.add("Conv", tensor, *weights, pads=_pads(present, cells))
                terms.append(Piece(tensor, len(kernel), cells.doubled().grown(-1), "packed"))
            else:
                tensor = plain(self._plain(piece, inside), part, bias)
                terms.append(Piece(tensor, len(kernel), span))
            bias = np.zeros_like(bias)
        total = terms[0]
        for term in terms[1:]:
            tensor = self.new.add("Add", self._plain(total, span), self._plain(term, span))
            total = Piece(tensor, len(kernel), span)
        return total

    def _joined(self, name: str, span: Span) -> str:
        tensors = [self._plain(piece, span) for piece in self.pieces[name]]
        return tensors[0] if len(tensors) == 1 else self.new.add("Concat", *tensors, axis=1)

    def _plain(self, piece: Piece, span: Span) -> str:
        tensor = piece.name
        if piece.form == "halved":
            copies = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            tensor = self.new.add("Resize", tensor, "", _DOUBLE, mode="nearest", **copies)
        elif piece.form == "packed":
            tensor = self._unpacked(piece)
        return self._cut(tensor, piece.span, span)

    def _unpacked(self, piece: Piece) -> str:
        add, side = self.new.add, piece.span.end - piece.span.start
        if not self.for_int8:
            return add("DepthToSpace", piece.name, blocksize=2)
        # In int8 the channels come last. The outer transpositions cancel the engine's own.
        tensor = add("Transpose", piece.name, perm=[0, 2, 3, 1])
        tensor = add("Reshape", tensor, [-1, side // 2, 2, 2 * piece.channels])
        tensor = add("Transpose", tensor, perm=[0, 2, 1, 3])
        tensor = add("Reshape", tensor, [-1, side, side, piece.channels])
        return add("Transpose", tensor, perm=[0, 3, 1, 2])

    def _cut(self, tensor: str, has: Span, wanted: Span) -> str:
        assert wanted.within(has) == wanted, f"{tensor} holds {has}, and not {wanted}"
        if has == wanted:
            return tensor
        start, end = (edge - has.start for edge in wanted)
        return self.new.add("Slice", tensor, [start] * 2, [end] * 2, [2, 3])


def _pads(present: Span, wanted: Span) -> list[int]:
    return [present.start - wanted.start] * 2 + [wanted.end - present.end] * 2
