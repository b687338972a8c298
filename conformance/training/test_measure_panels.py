"""`measure`, `finish` and `split` on drawn panels, whose figures can be worked out by hand."""

import csv
import hashlib
import json
import tomllib

import numpy as np
import pytest
import shapely
import tomlkit
from PIL import Image
from pydicom.pixels import pixel_array

from support import networks
from support.slides import ORIENTATIONS, write_slide
from training.files import write_shapes

RECIPE = """
seed = 0
spacing_um = 1.0
labels = { roi = [], gland = [], round = [], long = [] }
schedule = { patch = 64, batch = 2, iterations = 1, epochs = 1, learning_rate = 1, validation_patches = 1 }

[[network]]
name = "tissue"
classes = ["other", "gland"]
encoder = "resnet18"
decoder_channels = [8, 8, 8, 8]
roi = "roi"
fields = { images = "glands", masks = "masks", values = { 0 = "other", 1 = "gland" }, index = "index.csv" }

[[network]]
name = "cells"
classes = ["other", "round", "long"]
encoder = "resnet18"
decoder_channels = [8, 8, 8, 8]
spacing_um = 0.5
roi = "roi"
points = { radius_um = 2, match_um = [7.5, 0.3] }
"""  # noqa: E501
# In µm. The gland's annotation covers its upper half and as much again of stroma, and a third of
# the gland lies beyond the region of interest.
ROI, GLAND, OUTLINE = (20, 20, 300, 200), (240, 40, 330, 120), (240, 20, 300, 80)
# x, y, the class and the probability that is drawn there, and the annotation with its offset in x.
NUCLEI = [
    (40, 40, "round", 0.9, ("round", 0)),
    (80, 40, "round", 0.8, ("round", 5)),
    (120, 40, "long", 0.7, ("round", 0)),
    (160, 40, "long", 0.6, ("long", 0)),
    (40, 100, "round", 0.3, None),
    (80, 100, "round", 0.0, ("long", 0)),
    (40, 220, "round", 0.9, None),
]


def drawn(spacing_um, nuclei=NUCLEI):
    """Red tells the gland, green a round nucleus and blue a long one."""

    def box(*bounds):
        left, top, right, bottom = (round(it / spacing_um) for it in bounds)
        return slice(top, bottom), slice(left, right)

    rgb = np.full((round(240 / spacing_um), round(360 / spacing_um), 3), (230, 150, 190), np.uint8)
    rgb[*box(*GLAND), 0] = 100
    for x, y, name, probability, _ in nuclei:
        rgb[*box(x - 1, y - 1, x + 1, y + 1), 1 + (name == "long")] = round(140 - 100 * probability)
    return rgb


@pytest.fixture
def panels(tmp_path):
    folder, stages = tmp_path / "panels", []
    folder.mkdir()
    for name, network, spacing_um, classes in (
        ("tissue", networks.epithelium(), 1.0, ["other", "gland"]),
        ("cells", networks.lesion(), 0.5, ["other", "round", "long"]),
    ):
        (folder / f"{name}.onnx").write_bytes(network)
        pin = {"file": f"{name}.onnx", "sha256": hashlib.sha256(network).hexdigest()}
        stages.append(pin | {"name": name, "spacing_um": spacing_um, "window": 128})
        stages[-1]["classes"] = classes
    points = {"kind": "points", "stage": "cells", "pixel_threshold": 0.2, "min_distance_um": 3.0}
    findings = [
        {"name": f"{name}s", "class": name, **rule}
        | {"code": {"value": name.upper(), "scheme": "99FIMBRIA", "meaning": f"Drawn {name}"}}
        for name, rule in (
            ("gland", {"kind": "area", "stage": "tissue"}),
            ("round", points),
            ("long", points),
        )
    ]
    top = {"format": 1, "name": "drawn", "version": "1", "intended_use": "Tests only."}
    (folder / "bundle.toml").write_text(tomlkit.dumps(top | {"stage": stages, "finding": findings}))
    (tmp_path / "recipe.toml").write_text(RECIPE)
    return folder


def annotated_slide(tmp_path, name, rgb, spacing_um, **options):
    write_slide(tmp_path / name, rgb, spacing_um, codec="native", container_id=name, **options)
    shapes = [("roi", shapely.box(*ROI)), ("gland", shapely.box(*OUTLINE))]
    shapes += [(it[0], shapely.Point(x + it[1], y)) for x, y, _, _, it in NUCLEI if it]
    scaled = [(label, shapely.transform(it, lambda xy: xy / spacing_um)) for label, it in shapes]
    write_shapes(tmp_path / f"{name}.geojson", scaled)


@pytest.mark.parametrize("spacing_um", [0.5, 0.25])
def test_figures_of_an_annotated_slide(models, panels, tmp_path, spacing_um):
    annotated_slide(tmp_path, "A", drawn(spacing_um), spacing_um)
    (tmp_path / "list.csv").write_text("slide,patient,split,annotations\nA,P,test,A.geojson\n")
    command = ["measure", "recipe.toml", "--data", "list.csv", "--split", "test"]
    models(*command, "--bundle", panels, "--out", "out")
    figures = json.loads((tmp_path / "out" / "figures.json").read_text())["panels"]
    gland = figures["tissue"]["regions"]["gland"]
    # 60 × 40 of the 60 × 60 annotated, and of the 60 × 80 found within the region of interest.
    assert gland["accuracy"] == 2400 / 3600
    assert gland["iou"] == 2400 / (3600 + 4800 - 2400)
    wide, narrow = figures["cells"]["nuclei"]
    assert (wide["detection"]["nuclei"], wide["detection"]["points"]) == (5, 5)
    assert (wide["detection"]["f1"], narrow["detection"]["f1"]) == (0.8, 0.6)
    # Round: right, right, false, of three. Long: false, right, of two.
    assert [it["f1"] for it in wide["classes"].values()] == [4 / 6, 2 / 4]
    assert wide["mean_average_precision"] == pytest.approx((2 / 3 + 1 / 4) / 2)

    models(*command, "--bundle", panels, "--out", "strict", "--pixel-threshold", 0.95)
    strict = json.loads((tmp_path / "strict" / "figures.json").read_text())["panels"]["cells"]
    assert [strict["nuclei"][0]["detection"][key] for key in ("points", "f1")] == [0, 0]


def test_ignored_nuclei_and_slides_that_were_not_assessed(models, panels, tmp_path):
    write_slide(tmp_path / "A", drawn(0.5, NUCLEI[:2]), 0.5, codec="native", container_id="A")
    blank = np.full((480, 720, 3), 255, np.uint8)
    write_slide(tmp_path / "B", blank, 0.5, codec="native", container_id="B")
    marks = [("round", shapely.Point(80, 80)), ("ignored", shapely.Point(170, 80))]
    write_shapes(tmp_path / "a.geojson", [("roi", shapely.box(0, 0, 400, 400)), *marks])
    listed = "slide,patient,split,annotations\nA,P,val,a.geojson\nB,Q,val,a.geojson\n"
    (tmp_path / "list.csv").write_text(listed)
    models("measure", "recipe.toml", "--data", "list.csv", "--bundle", panels, "--out", "out")
    cells = json.loads((tmp_path / "out" / "figures.json").read_text())["panels"]["cells"]
    wide = cells["nuclei"][0]
    assert list(cells["not_assessed"]) == ["B"]
    assert (wide["detection"]["f1"], wide["f1_of_all_images"]) == (1, 2 / 3)


def test_points_are_placed_alike_in_any_orientation(models, panels, tmp_path):
    """The annotation is in the stored matrix's pixels, where the one dark spot is."""
    rows = ["slide,patient,split,annotations"]
    for n, orientation in enumerate(ORIENTATIONS):
        rgb = drawn(0.5, NUCLEI[:1])[:200, :300]
        options = {"codec": "native", "container_id": f"S{n}", "levels": (1,), "tile": (512, 512)}
        slide = write_slide(tmp_path / f"S{n}", rgb, 0.5, orientation=orientation, **options)
        stored = pixel_array(slide.paths[0])
        y, x = np.argwhere(stored.reshape(512, 512, 3)[..., 1] < 100).mean(0) + 0.5
        spot = shapely.Point(x, y)
        write_shapes(tmp_path / f"{n}.geojson", [("roi", spot.buffer(40)), ("round", spot)])
        rows.append(f"S{n},P{n},val,{n}.geojson")
    (tmp_path / "list.csv").write_text("\n".join(rows))
    models("measure", "recipe.toml", "--data", "list.csv", "--bundle", panels, "--out", "out")
    figures = json.loads((tmp_path / "out" / "figures.json").read_text())["panels"]["cells"]
    assert [figures["nuclei"][1]["detection"][key] for key in ("nuclei", "f1")] == [8, 1]


def test_fields_too_coarse_for_the_cells_still_measure_their_own_panel(models, panels, tmp_path):
    mask = np.zeros((240, 360), np.uint8)
    mask[40:80, 240:330] = 1
    for folder, image in (("glands", drawn(1.0)), ("masks", mask)):
        (tmp_path / "data" / folder).mkdir(parents=True)
        Image.fromarray(image).save(tmp_path / "data" / folder / "a.png")
    (tmp_path / "data" / "index.csv").write_text("name,patient,split\na,P,val\n")
    models("measure", "recipe.toml", "--data", "data", "--bundle", panels, "--out", "out")
    figures = json.loads((tmp_path / "out" / "figures.json").read_text())["panels"]
    gland = figures["tissue"]["regions"]["gland"]
    assert "This panel was not measured" in (tmp_path / "out" / "figures.md").read_text()
    assert [gland["accuracy"], gland["iou"]] == pytest.approx([1, 0.5], abs=0.01)


def test_the_threshold_comes_from_the_validation_split_alone(models, panels, tmp_path):
    annotated_slide(tmp_path, "A", drawn(0.5), 0.5)
    # Here every nucleus is faint, so a threshold that this slide had a say in would be low.
    faint = [(x, y, name, probability / 5, it) for x, y, name, probability, it in NUCLEI]
    annotated_slide(tmp_path, "B", drawn(0.5, faint), 0.5, patient_id="SYNTHETIC-B")
    listed = "slide,patient,split,annotations\nA,P,val,A.geojson\nB,Q,test,B.geojson\n"
    (tmp_path / "list.csv").write_text(listed)
    models("finish", "recipe.toml", "--data", "list.csv", "--bundle", panels)
    manifest = tomllib.loads((panels / "bundle.toml").read_text())
    # Between the false point and the faintest right one.
    thresholds = [it["pixel_threshold"] for it in manifest["finding"][1:]]
    assert thresholds == pytest.approx([0.45] * 2, abs=0.02) and manifest["known_answer"]
    assert "| Any class | 5 | 4 | 1.000 | 0.800 | 0.889 |" in (panels / "model-card.md").read_text()


def test_split_fills_empty_cells_and_keeps_a_patient_together(models, panels, tmp_path):
    rows = ["Slide;Patient;Split;Annotations"]
    for n in range(20):
        rgb = drawn(2.0)
        annotated_slide(tmp_path, f"S{n}", rgb, 0.5, levels=(1,), patient_id=f"SYNTHETIC-{n // 2}")
        write_shapes(tmp_path / f"S{n}.geojson", [("roi", shapely.box(0, 0, 99, 99))])
        rows.append(f"S{n};;{'Test' if n == 6 else ''};S{n}.geojson")
    (tmp_path / "list.csv").write_text("\n".join(rows))
    assert "fimbria-models split" in models(
        "check", "recipe.toml", "--data", "list.csv", exit_code=2
    )
    printed = models("split", "recipe.toml", "--data", "list.csv", "--out", "lists/split.csv")
    assert "16 in train, 2 in val, 2 in test" in printed
    with (tmp_path / "lists/split.csv").open(encoding="utf-8-sig") as file:
        splits = [row["split"].lower() for row in csv.DictReader(file)]
    assert splits[::2] == splits[1::2] and splits[7] == "test"
    assert "cells, val: 2 images" in models("check", "recipe.toml", "--data", "lists/split.csv")
