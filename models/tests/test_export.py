"""From trained weights to a bundle."""

import hashlib
import re
import tomllib
from pathlib import Path

import onnx
import onnxruntime
import pytest
import torch

from fimbria_models import bundle, export, fields, unet
from fimbria_models.cli import main
from fimbria_models.errors import Refusal
from fimbria_models.recipe import Recipe

MANIFEST = """\
# A site's remark.
[[stage]]
name = "lesion"
file = "lesion.onnx"
spacing_um = 1.0
window = 128
classes = ["other", "normal", "aberrant"]

[verdict]
threshold = 0.42
"""


@pytest.fixture(scope="module")
def folder(
    tmp_path_factory: pytest.TempPathFactory, recipe_path: Path, data: Path, run: Path
) -> Path:
    path = tmp_path_factory.mktemp("bundle")
    (path / "bundle.toml").write_text(MANIFEST)
    arguments = ["--data", str(data), "--run", str(run), "--bundle", str(path)]
    assert main(["export", str(recipe_path), *arguments]) == 0
    return path


def test_the_manifest_gains_the_hash_and_keeps_the_rest(folder: Path) -> None:
    assert sorted(path.name for path in folder.iterdir()) == ["bundle.toml", "lesion.onnx"]
    digest = hashlib.sha256((folder / "lesion.onnx").read_bytes()).hexdigest()
    text = (folder / "bundle.toml").read_text()
    assert tomllib.loads(text)["stage"][0]["sha256"] == digest
    assert text.replace(f'sha256 = "{digest}"\n', "") == MANIFEST


def test_the_file_is_plain_and_holds_half_precision_kernels(folder: Path) -> None:
    serialised = (folder / "lesion.onnx").read_bytes()
    graph = onnx.load_from_string(serialised).graph
    stored = {tensor.name: tensor.data_type for tensor in graph.initializer}
    casts = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Cast"}
    kernels = {stored[casts[node.input[1]]] for node in graph.node if node.op_type == "Conv"}
    assert kernels == {onnx.TensorProto.FLOAT16}
    assert not any(tensor.external_data for tensor in graph.initializer)
    assert "Shape" not in {node.op_type for node in graph.node}
    assert b"unet.py" not in serialised


@pytest.mark.parametrize("shape", [(1, 3, 32, 32), (3, 3, 160, 96)])
def test_any_batch_and_window_agree_with_pytorch(
    folder: Path, run: Path, plan: Recipe, shape: tuple[int, ...]
) -> None:
    torch.manual_seed(0)
    network = plan.network("lesion")
    model = export.Probabilities(unet.load(network, run), network)
    assert export.check(model, (folder / "lesion.onnx").read_bytes(), torch.rand(shape)) < 0.01


def test_the_file_adds_up_the_classes_that_the_recipe_names(
    folder: Path, run: Path, plan: Recipe, data: Path
) -> None:
    images = [field.image[:64, :64] for field in fields.load(data, plan.data, "val")]
    rgb = torch.stack([torch.from_numpy(image).permute(2, 0, 1) for image in images]) / 255
    other, normal, aberrant = unet.load(plan.network("lesion"), run)(rgb).softmax(1).unbind(1)
    assert min(normal.max(), aberrant.max()) > 0.3
    session = onnxruntime.InferenceSession(folder / "lesion.onnx")
    (found,) = session.run(None, {"rgb": rgb.numpy()})
    expected = torch.stack([other, normal, normal + aberrant], 1)
    torch.testing.assert_close(torch.from_numpy(found), expected, rtol=0, atol=0.01)


def test_without_sums_the_channels_are_the_softmax(plan: Recipe) -> None:
    model = export.Probabilities(torch.nn.Identity(), plan.network("epithelium"))
    logits = torch.tensor([1.0, 3.0]).log().view(1, 2, 1, 1)
    assert model(logits).flatten().tolist() == pytest.approx([0.25, 0.75])


def test_a_file_that_differs_from_pytorch_is_refused(folder: Path, plan: Recipe) -> None:
    network = plan.network("lesion")
    untrained = export.Probabilities(unet.UNet(network), network)
    with pytest.raises(Refusal, match="differs from PyTorch"):
        export.check(untrained, (folder / "lesion.onnx").read_bytes(), torch.ones(1, 3, 64, 64))


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"normal", "aberrant"', '"aberrant", "normal"', "has classes ="),
        ("spacing_um = 1.0", "spacing_um = 0.5", "spacing_um = 0.5, and the recipe has 1.0"),
        ('name = "lesion"', 'name = "nuclei"', "no network named 'nuclei'"),
        ("window = 128", "window = 100", "window 100"),
        ("window = 128", "", "lacks ['window']"),
        ('"lesion.onnx"', '"../lesion.onnx"', "not a plain file name"),
    ],
)
def test_a_manifest_that_contradicts_the_recipe_gets_no_weights(
    tmp_path: Path, plan: Recipe, data: Path, run: Path, old: str, new: str, complaint: str
) -> None:
    (tmp_path / "bundle.toml").write_text(MANIFEST.replace(old, new))
    with pytest.raises(Refusal, match=re.escape(complaint)):
        bundle.fill(tmp_path, plan, run, fields.load(data, plan.data, "val"))
    assert [path.name for path in tmp_path.iterdir()] == ["bundle.toml"]
