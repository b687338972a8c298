"""The demo bundle's known answer passes what is honest, and stops every command at what is not."""

import base64
import hashlib
import io
import json
import shutil
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest
import tomlkit
from onnx import helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from PIL import Image

from node.harness import Node
from support.needs import DEMO_BUNDLE, SAMPLE_SLIDE
from support.processes import free_port
from support.product import HANG_S, analyze, fimbria


def altered(folder, network=None, **keys):
    """A copy of the demo whose last stage has another network or other keys, and its old answer."""
    shutil.copytree(DEMO_BUNDLE, folder)
    manifest = tomlkit.parse((folder / "bundle.toml").read_text())
    stage = manifest["stage"][-1]
    if network:
        path = folder / stage["file"]
        path.write_bytes(network(onnx.load(path), folder).SerializeToString())
        stage["sha256"] = hashlib.sha256(path.read_bytes()).hexdigest()
    stage.update(keys)
    (folder / "bundle.toml").write_text(tomlkit.dumps(manifest))
    return folder


def known(stage):
    return json.loads((DEMO_BUNDLE / "known-answer.json").read_text())["stages"][stage]


def window_of(stage, side=320):
    tile = np.array(Image.open(io.BytesIO(base64.b64decode(known(stage)["tile_png"]))))
    places = (np.arange(side) - side // 2 + len(tile) // 2) % len(tile)
    return tile[places][:, places].transpose(2, 0, 1)[None].astype(np.float32) / 255


def folded(model, folder):
    """With float32 weights, where the file stores float16 ones."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folder / "folded")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(folder / "folded", format="protobuf")


def in_float16(model, folder):
    return convert_float_to_float16(folded(model, folder), keep_io_types=True)


def in_int8(model, folder, spares_novelty=True):
    """Novelty comes from the first three convolutions, and magnifies their rounding."""

    class Tissue(quantization.CalibrationDataReader):
        inputs = iter([{model.graph.input[0].name: window_of("lesion")}])

        def get_next(self):
            return next(self.inputs, None)

    model = folded(model, folder)
    first = [node.name for node in model.graph.node if node.op_type == "Conv"][:3]
    quantization.quantize_static(
        model,
        folder / "int8.onnx",
        Tissue(),
        per_channel=True,
        nodes_to_exclude=first if spares_novelty else [],
        op_types_to_quantize=["Conv"],
        activation_type=quantization.QuantType.QUInt8,
        # Without it, a CPU with no VNNI saturates.
        reduce_range=True,
    )
    return onnx.load(folder / "int8.onnx")


def behind(operator, *constants, **attributes):
    """Passes the input through one more node."""

    def change(model, _):
        graph, names = model.graph, [f"added {n}" for n in range(len(constants))]
        inner, graph.input[0].name = graph.input[0].name, "outer"
        graph.initializer.extend(map(numpy_helper.from_array, constants, names))
        graph.node.insert(0, helper.make_node(operator, ["outer", *names], [inner], **attributes))
        return model

    return change


def with_second_softmax(model, _):
    inner, model.graph.output[0].name = model.graph.output[0].name, "outer"
    model.graph.node.append(helper.make_node("Softmax", [inner], ["outer"], axis=1))
    return model


def with_other_weights(model, folder):
    model, random = folded(model, folder), np.random.default_rng(0)
    for tensor in model.graph.initializer:
        if len(tensor.dims) == 4:
            weights = numpy_helper.to_array(tensor)
            noise = random.normal(0, 0.3 * weights.std(), weights.shape).astype(weights.dtype)
            tensor.CopyFrom(numpy_helper.from_array(weights + noise, tensor.name))
    return model


def test_the_answer_is_that_of_onnx_runtime_in_python_and_says_something(stage="lesion"):
    manifest = tomlkit.parse((DEMO_BUNDLE / "bundle.toml").read_text())
    (keys,) = [it for it in manifest["stage"] if it["name"] == stage]
    session = onnxruntime.InferenceSession(DEMO_BUNDLE / keys["file"])
    (output,) = session.run(None, {session.get_inputs()[0].name: window_of(stage)})
    means = output[0, :, 64:256, 64:256].reshape(-1, 16, 12, 16, 12).mean((2, 4))
    channels = [*keys["classes"], "novelty"]
    stated = np.array([known(stage)["thousandths"][name] for name in channels]) / 1000
    assert stated == pytest.approx(means.reshape(len(means), -1), abs=0.002)
    assert np.ptp(stated, axis=1).max() > 0.8


@pytest.mark.parametrize("engine", ["onnxruntime", "tract"])
def test_the_built_in_bundle_gives_its_answer_on_each_engine(engine):
    done = fimbria("model", "verify", "demo", "--engine", engine, "--batch", 2)
    assert done.returncode == 0 and done.stdout.count("gives its known answer: off by 0.000") == 1


HONEST = {
    "float16": {"network": in_float16},
    "int8": {"network": in_int8},
    "another margin": {"margin": 96},
    "a larger window": {"window": 768},
}
WRONG = {
    "ImageNet's scaling twice": {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]},
    "bytes for 0 to 1": {"std": [1 / 255] * 3},
    "-1 to 1": {"mean": [0.5] * 3, "std": [0.5] * 3},
    "a second softmax": {"network": with_second_softmax},
    "classes in another order": {"classes": ["epithelium", "other", "aberrant", "invasive"]},
    "BGR": {"network": behind("Gather", np.array([2, 1, 0]), axis=1)},
    "rows for columns": {"network": behind("Transpose", perm=[0, 1, 3, 2])},
    "int8 that moves the novelty": {"network": partial(in_int8, spares_novelty=False)},
    "other weights": {"network": with_other_weights},
}


@pytest.mark.parametrize("change", HONEST)
def test_an_honest_change_passes(change, tmp_path):
    done = fimbria("model", "verify", altered(tmp_path / "bundle", **HONEST[change]))
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("change", WRONG)
def test_a_wrong_one_fails(change, tmp_path):
    done = fimbria("model", "verify", altered(tmp_path / "bundle", **WRONG[change]))
    assert done.returncode == 1 and "known answer is wrong on onnxruntime (cpu)" in done.stderr
    assert 'stage "lesion"' in done.stderr


def test_nothing_runs_on_a_wrong_answer_until_it_is_calibrated(tmp_path):
    bundle = altered(tmp_path / "bundle", **WRONG["BGR"])
    run = analyze(SAMPLE_SLIDE, bundle, tmp_path / "out")
    assert (run.exit_code, run.results) == (2, []) and "known answer is wrong" in run.stderr

    node = Node(tmp_path / "node", bundle, free_port())
    assert (
        "PROBLEM  route 1: bundle demo: the known answer is wrong" in node.command("check").stdout
    )
    assert node.launch().wait(HANG_S) == 2
    assert "known answer is wrong" in node.log_text() and not node.logged("listening")

    assert fimbria("model", "calibrate", bundle).returncode == 0
    assert "gives its known answer" in node.command("check").stdout
    with node:
        kept = [path.read_bytes() for path in node.data.glob("bundles/*/known-answer.json")]
    assert (bundle / "known-answer.json").read_bytes() in kept


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_text(path.read_text().replace(",0,", ",1,", 1)), "its sha256 is"),
        (lambda path: path.unlink(), "No such file"),
    ],
)
def test_the_answer_is_pinned_by_its_hash(damage, cause, tmp_path):
    bundle = altered(tmp_path / "bundle")
    damage(bundle / "known-answer.json")
    done = fimbria("model", "verify", bundle)
    assert done.returncode == 1 and "known-answer.json" in done.stderr and cause in done.stderr
