"""The rewritten networks, against ONNX Runtime's own run of the originals."""

from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from fimbria_models.errors import Refusal
from fimbria_models.tuning import network, windows
from fimbria_models.tuning.fold import fold
from fimbria_models.tuning.graph import Graph, session
from fimbria_models.tuning.reach import Layout

FLOOR = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def unet(
    resize=FLOOR,
    sized=False,
    stem=7,
    skip_first=False,
    decoder_kernel=3,
    pooled=False,
    preactivated=False,
    classes=3,
    logits=False,
    gain=1.0,
    opset=18,
    shape=("N", 3, "H", "W"),
):
    """Three levels, with a residual block, a depthwise layer and batch normalisation."""
    random, nodes, constants = np.random.default_rng(1), [], []

    def add(operator, *inputs, **settings):
        names = []
        for it in inputs:
            if not isinstance(it, str):
                array = np.asarray(it)
                array = array.astype("f4") if array.dtype == "f8" else array
                constants.append(numpy_helper.from_array(array, it := f"c{len(constants)}"))
            names.append(it)
        nodes.append(helper.make_node(operator, names, [f"t{len(nodes)}"], **settings))
        return nodes[-1].output[0]

    def conv(x, inputs, outputs, size=3, stride=1, group=1, gain=1.0):
        kernel = random.normal(size=(outputs, inputs // group, size, size))
        kernel *= gain * np.sqrt(2 / kernel[0].size)
        bias = random.normal(0, 0.1, outputs)
        return add("Conv", x, kernel, bias, pads=[size // 2] * 4, strides=[stride] * 2, group=group)

    def doubled(x, like):
        if not sized:
            return add("Resize", x, np.empty(0), [1.0, 1.0, 2.0, 2.0], **resize)
        parts = [add("Slice", add("Shape", it), [at], [at + 2]) for it, at in ((x, 0), (like, 2))]
        return add("Resize", x, "", "", add("Concat", *parts, axis=0), **resize)

    half = conv(add("Sub", "rgb", 0.5), 3, 16, stem, 2, gain=gain)
    half = add("Relu", add("BatchNormalization", half, *random.uniform(0.5, 1, (4, 16))))
    x = add("MaxPool", half, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    x = conv(x, 16, 32, 1, gain=1 / gain)
    clipped = add("Clip", x, 0.0, 6.0)
    residual = x if preactivated else clipped
    quarter = add("Relu", add("Add", residual, conv(clipped, 32, 32, group=32)))
    x = add("Relu", conv(quarter, 32, 32, stride=2))
    if pooled:
        x = add("Mul", x, add("Sigmoid", add("GlobalAveragePool", x)))
    for skip, inputs, outputs in ((quarter, 64, 32), (half, 48, 16), ("rgb", 16, 8)):
        x = doubled(x, skip)
        if skip != "rgb":
            x = add("Concat", *((skip, x) if skip_first else (x, skip)), axis=1)
        own = 1 / gain if skip == half else 1
        x = add("Relu", conv(x, inputs, outputs, decoder_kernel, gain=own))
        x = add("Relu", conv(x, outputs, outputs))
    x = conv(x, 8, classes)
    x = x if logits else add("Softmax", x, axis=1)
    ends = [helper.make_tensor_value_info("rgb", TensorProto.FLOAT, shape)]
    outputs = [helper.make_tensor_value_info(x, TensorProto.FLOAT, [None] * 4)]
    graph = helper.make_graph(nodes, "unet", ends, outputs, constants)
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, ir_version=8, opset_imports=opsets).SerializeToString()


def images(count, side=96, seed=2):
    return np.random.default_rng(seed).random((count, 3, side, side), np.float32)


def run(onnx_file, batch):
    return session(onnx_file, 1).run(None, {"rgb": batch})[0]


def centre(output, margin):
    return output[..., margin : output.shape[2] - margin, margin : output.shape[3] - margin]


def layout_of(onnx_file, side=96):
    graph = Graph.read(onnx_file)
    return Layout(graph, graph.shapes(side))


def operators(onnx_file):
    return Counter(node.op_type for node in onnx.load_from_string(onnx_file).graph.node)


VARIANTS = {
    "as fimbria-models exports it": {},
    "sizes from the skips' shapes": {"sized": True},
    "ONNX's default rounding": {"resize": {"mode": "nearest"}},
    "a rounding that shifts the image": {"resize": FLOOR | {"nearest_mode": "ceil"}},
    "bilinear": {"resize": {"mode": "linear"}},
    "bilinear with aligned corners": {
        "resize": {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    },
    "the skip first": {"skip_first": True},
    "a stem of 3": {"stem": 3},
    "a stem of 5": {"stem": 5},
    "a decoder of 5": {"decoder_kernel": 5},
    "a decoder of 1": {"decoder_kernel": 1},
    "squeeze and excitation": {"pooled": True},
    "a tensor that is read both with and without its activation": {"preactivated": True},
    "one logit": {"classes": 1, "logits": True},
    "opset 13": {"opset": 13},
    "opset 11": {"opset": 11, "logits": True},
    "a fixed shape": {"shape": (2, 3, 96, 96)},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_folding_keeps_the_centre_and_leaves_nan_in_the_margin(variant):
    original, batch = unet(**VARIANTS[variant]), images(2)
    expected, layout = run(original, batch), layout_of(original)
    for margin in (0, 1, 2, 3, 7, 16, 40):
        for for_int8 in (False, True):
            found = run(fold(layout, margin, for_int8=for_int8).write(), batch)
            np.testing.assert_allclose(centre(found, margin), centre(expected, margin), atol=2e-5)
            assert np.isfinite(found).sum() == centre(found, margin).size


@pytest.mark.parametrize("variant", list(VARIANTS)[:3])
def test_nearest_upsampling_is_gone(variant):
    original = unet(**VARIANTS[variant])
    assert operators(original)["Resize"] == 3
    assert not operators(fold(layout_of(original), 16, for_int8=False).write())["Resize"]


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(("precision", "tolerance"), [("int8", 0.03), ("float16", 0.002)])
def test_less_precision_stays_near_on_other_images(variant, precision, tolerance):
    original, batch = unet(**VARIANTS[variant]), images(2, seed=3)
    tuned = network.tune(Graph.read(original), images(4), 16, precision, 1)
    onnx.checker.check_model(onnx.load_from_string(tuned), full_check=True)
    expected, found = centre(run(original, batch), 16), centre(run(tuned, batch), 16)
    assert found.dtype == np.float32
    assert 0 < np.abs(found - expected).mean() < tolerance * max(np.abs(expected).max(), 1)


def test_onnx_runtime_keeps_int8_from_the_first_convolution_to_the_last(tmp_path):
    tuned = network.tune(Graph.read(unet()), images(1), 16, "int8", 1)
    session(tuned, 1, optimized_model_filepath=str(tmp_path / "run.onnx"))
    ran = operators((tmp_path / "run.onnx").read_bytes())
    assert ran["QLinearConv"] == operators(tuned)["Conv"]
    assert ran["QuantizeLinear"] == 1
    # One for each unpacking, and one at each end.
    assert ran["Transpose"] <= 5


def test_int8_is_the_same_whatever_the_batch_and_threads():
    tuned, batch = network.tune(Graph.read(unet()), images(1), 16, "int8", 1), images(3)
    together = session(tuned, 2).run(None, {"rgb": batch})[0]
    np.testing.assert_array_equal(together, np.concatenate([run(tuned, it[None]) for it in batch]))


def test_no_two_weights_can_overflow_the_16_bit_sums_of_a_processor_without_vnni():
    tuned = onnx.load_from_string(network.tune(Graph.read(unet()), images(1), 16, "int8", 1))
    arrays = map(numpy_helper.to_array, tuned.graph.initializer)
    dense = [it for it in arrays if it.dtype == np.int8 and it.ndim == 4 and it.shape[1] > 1]
    assert len(dense) > 10
    assert all(2 * 255 * int(np.abs(kernel).max()) < 2**15 for kernel in dense)


def test_float16_leaves_a_layer_that_would_overflow_in_float32():
    def halves(onnx_file):
        tuned = network.tune(Graph.read(onnx_file), images(1), 16, "float16", 1)
        kernels = [it for it in onnx.load_from_string(tuned).graph.initializer if len(it.dims) == 4]
        return tuned, Counter(it.data_type == TensorProto.FLOAT16 for it in kernels)

    assert not halves(unet())[1][False]
    tuned, counts = halves(huge := unet(gain=1e6))
    assert counts[False] and counts[True]
    expected, found = (centre(run(it, images(1)), 16) for it in (huge, tuned))
    np.testing.assert_allclose(found, expected, atol=0.02)


@pytest.mark.parametrize(
    ("options", "stage", "reason"),
    [
        ({}, {}, None),
        ({"sized": True}, {}, None),
        ({"pooled": True}, {}, "GlobalAveragePool"),
        (VARIANTS["bilinear with aligned corners"], {}, "Resize"),
        ({"shape": ("N", 3, 96, 96)}, {}, "fixes"),
        ({}, {"overlap": 0.5}, "averaged"),
        ({}, {"margin": 0}, "no margin"),
    ],
)
def test_a_window_grows_only_where_that_keeps_the_meaning(options, stage, reason):
    original = unet(**options)
    found = windows.obstacle({"margin": 16, "overlap": 0} | stage, layout_of(original))
    assert reason in found if reason else found is None
    if not stage and "shape" not in options:
        large = images(1, 256)
        small = run(original, large[..., :128, :128].copy())[..., 60:68, 60:68]
        same = np.allclose(run(original, large)[..., 60:68, 60:68], small, atol=1e-5)
        assert same == (reason is None)


def test_the_arithmetic_of_a_larger_window_is_foreseen():
    foreseen = layout_of(unet(), 128).multiplications(32, 384)
    assert foreseen == layout_of(unet(), 384).multiplications(32, 384)


def test_a_quantised_file_is_refused():
    tuned = network.tune(Graph.read(unet()), images(1), 16, "int8", 1)
    with pytest.raises(Refusal, match="tune the float32 original"):
        Graph.read(tuned)
