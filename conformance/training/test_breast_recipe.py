"""The real recipe of the breast panels, cut short, from annotated slides to the node."""

import tomllib

import onnx
import shapely
import tomlkit

from node.harness import Node
from node.pacs import Archive, send, verdict
from support.needs import REPOSITORY
from support.product import Result, fimbria
from support.slides import write_slide
from training.files import tissue, write_shapes
from training.imagenet import need_imagenet_weights

MODELS = REPOSITORY / "models"
FULL_SIZE = ("tissue", "cells")
SHORT = {"patch": 64, "batch": 2, "iterations": 2, "epochs": 1, "validation_patches": 2}


def shortened(tmp_path):
    """The recipe with few and small patches, and its template with windows of their size."""
    recipe = tomlkit.parse((MODELS / "recipes" / "breast-panels.toml").read_text())
    recipe["schedule"].update(SHORT)
    for network in recipe["network"]:
        network.pop("schedule", None)
        # All four have one architecture, and each takes ten seconds to export.
        if network["name"] not in FULL_SIZE:
            network.update(encoder="tu-test_resnet", start_from="random", decoder_channels=[16])
    (tmp_path / "recipe.toml").write_text(tomlkit.dumps(recipe))
    template = tomlkit.parse((MODELS / "breast-panels" / "bundle.toml").read_text())
    for stage in template["stage"]:
        stage["window"] = 128
        # Two steps of training can't be trusted to find the organ.
        if "within" in stage:
            stage["within"]["above"] = 0.0
    (tmp_path / "template").mkdir()
    (tmp_path / "template" / "bundle.toml").write_text(tomlkit.dumps(template))
    return {network["name"]: list(network["classes"])[1:] for network in recipe["network"]}


def test_the_bundle_without_weights_says_how_to_get_them():
    shown = fimbria("model", "show", MODELS / "breast-panels")
    assert shown.returncode == 0 and "Train your own" in shown.stdout + shown.stderr


def test_from_annotated_slides_to_the_node(models, tmp_path):
    need_imagenet_weights()
    classes = shortened(tmp_path)
    # Skin stands in for breast. Nothing here depends on what two steps of training can learn.
    shapes = [("organ", shapely.box(0, 0, 192, 256))]
    shapes += [(f"{it} ROI", shapely.box(8, 8, 248, 248)) for it in ("tissue", "structure", "cell")]
    for names in (classes["tissue"], classes["structures"]):
        shapes += [
            (it, shapely.box(20, 20 + 44 * n, 180, 56 + 44 * n)) for n, it in enumerate(names)
        ]
    for n, name in enumerate(classes["cells"]):
        shapes.append((name, shapely.MultiPoint([(20 + 28 * x, 20 + 28 * n) for x in range(8)])))
    write_shapes(tmp_path / "drawn.geojson", shapes)
    slides = [
        write_slide(
            tmp_path / "slides" / str(n),
            tissue(900, 700 + 300 * n, 512, 512),
            0.5,
            levels=(1, 2, 8),
            container_id=f"BREAST-{n}",
            patient_id=f"SYNTHETIC-{n}",
        )
        for n in range(3)
    ]
    rows = "".join(f"slides/{n},drawn.geojson\n" for n in range(3))
    (tmp_path / "annotated.csv").write_text(f"slide,annotations\n{rows}")
    models("split", "recipe.toml", "--data", "annotated.csv", "--out", "slides.csv")
    data, bundle = ["recipe.toml", "--data", "slides.csv"], tmp_path / "my-panels"

    printed = models("train", *data, "--run", "run", "--device", "cpu")
    assert all(f"{name}, round 0, epoch 1" in printed for name in classes)
    models("export", *data, "--run", "run", "--template", "template", "--bundle", bundle)
    manifest = tomllib.loads((bundle / "bundle.toml").read_text())
    assert manifest["known_answer"] and "weights_help" not in manifest
    least = manifest["limits"]["min_area"]
    assert least["finding"] == "organ" and least["area_um2"] < 10000 and manifest["tissue"]
    card = (bundle / "model-card.md").read_text()
    assert all(f"| {it} |" in card for names in classes.values() for it in names)
    # Millions of weights: EfficientNet-B3 has 10.1 below its head, and the rest is the decoder's.
    for name in FULL_SIZE:
        tensors = onnx.load(bundle / f"{name}.onnx").graph.initializer
        assert 10.5 < sum(len(it.raw_data) for it in tensors) / 4e6 < 11.7, name

    # The limits are this slide's own.
    listed = (tmp_path / "slides.csv").read_text().splitlines()[1:]
    (trained,) = (it for it, row in zip(slides, listed, strict=True) if row.endswith("train"))
    with Archive() as archive, Node(tmp_path / "node", bundle, archive.port) as node:
        send(node.port, trained.paths)
        node.settled()
        (report,) = archive.reports()
    assert verdict(report) == "measured"
    (served,) = (Result.read(path.parent) for path in node.data.rglob("result.json"))
    assert set(served["findings"]) == {it for names in classes.values() for it in names}
    assert len(served["findings"]) == 1 + 18
    assert all(stage["windows_run"] for stage in served["coverage"]["stages"])
    assert sum(served["findings"][name]["count"] for name in classes["cells"]) > 0
