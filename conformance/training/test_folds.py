"""Fields and whole slides in one recipe, with folds that set the threshold and the limits."""

import json
import re
import tomllib

import numpy as np
import pytest
from PIL import Image

from support.product import analyze
from support.slides import write_slide
from training.files import write_qupath

RECIPE = r"""
seed = 3
spacing_um = 1.0
positive = ["aberrant"]
labels = { normal = [], aberrant = [] }
folds = { count = 2, length = 0.6, merge = true }
# Colour is all that tells these classes apart.
augmentation = { stain = 0, overhang = 0.3 }

[fields]
folders = { normal = ["normal"], aberrant = ["aberrant"] }
splits = { patient_pattern = '\d+', modulus = 3, train = [0, 1], val = [2] }

[[network]]
name = "lesion"
classes = ["other", "normal", "aberrant"]
encoder = "tu-test_resnet"
depth = 3
decoder_channels = [16, 16]
start_from = "random"
targets = { normal = ["normal"], aberrant = ["aberrant"] }

[schedule]
patch = 64
batch = 8
iterations = 40
epochs = 3
learning_rate = 1e-2
decay = "cosine"
validation_patches = 4
"""
TEMPLATE = """
format = 1
name = "folded"
version = "1.0.0"
intended_use = "Tests only."
verdict = { finding = "aberrant", threshold = 0.99 }

[[stage]]
name = "lesion"
file = "lesion.onnx"
spacing_um = 1.0
window = 192
margin = 32
classes = ["other", "normal", "aberrant"]

[[finding]]
name = "aberrant"
kind = "objects"
stage = "lesion"
class = "aberrant"
pixel_threshold = 0.2
min_area_um2 = 300
code = { value = "ABERRANT", scheme = "99FIMBRIA", meaning = "Drawn lesion" }
"""
STROMA, GLANDS = (230, 150, 190), {"normal": (200, 60, 120), "aberrant": (40, 20, 150)}
# No field shows it, and it is nearer to a lesion's colour than to any other.
MIMIC = (90, 20, 110)
FIELDS = ("recipe.toml", "--data", "fields")
BOTH = (*FIELDS, "--data", "slides.csv")


def picture(side, colour, seed, ground=STROMA):
    """A square in the middle, and grain enough for the limits to judge."""
    rgb = np.full((side, side, 3), ground, float)
    rgb[side // 4 : side * 3 // 4, side // 4 : side * 3 // 4] = colour
    grain = np.random.default_rng(seed).normal(0, 10, (side // 8, side // 8, 1))
    return (rgb + grain.repeat(8, 0).repeat(8, 1)).clip(0, 255).astype(np.uint8)


def slide(tmp_path, name, colour, seed, **more):
    rgb = picture(640, colour, seed, **more)
    return write_slide(tmp_path / name, rgb, 1.0, container_id=name, patient_id=name).folder


@pytest.fixture(autouse=True)
def data(tmp_path):
    for label, colour in GLANDS.items():
        for kind in ("image", "label"):
            (tmp_path / "fields" / label / kind).mkdir(parents=True)
        for patient in range(6):
            folder, name = tmp_path / "fields" / label, f"{patient}.png"
            Image.fromarray(picture(96, colour, patient)).save(folder / "image" / name)
            Image.fromarray(np.pad(np.ones((48, 48), bool), 24)).save(folder / "label" / name)
    rows = ["slide,split,label,annotations"]
    for number in range(2):
        slide(tmp_path, f"benign-{number}", MIMIC, number)
        slide(tmp_path, f"case-{number}", GLANDS["aberrant"], 9 - number)
        rows += [f"benign-{number},train,benign,", f"case-{number},train,case,lesion.geojson"]
    write_qupath(tmp_path / "lesion.geojson", {"aberrant": (160, 160, 480, 480)})
    (tmp_path / "slides.csv").write_text("\n".join(rows))
    (tmp_path / "recipe.toml").write_text(RECIPE)
    (tmp_path / "bundle.toml").write_text(TEMPLATE)


def test_whole_slides_stop_a_false_flag_and_set_the_threshold_unseen(models, tmp_path):
    export = ("--template", ".", "--bundle")
    (tmp_path / "plain.toml").write_text(re.sub("(?m)^folds.*", "", RECIPE))
    models("train", "plain.toml", *FIELDS[1:], "--run", "plain", "--device", "cpu")
    printed = models("export", "plain.toml", *FIELDS[1:], "--run", "plain", *export, "of-fields")
    assert "warning: the thresholds and limits come from fields alone" in printed
    assert "No slide is large enough to set the limit on novelty" in printed
    assert "from fields alone" in (tmp_path / "of-fields" / "model-card.md").read_text()

    models("train", *BOTH, "--run", "run", "--device", "cpu")
    records = [json.loads(it.read_text()) for it in sorted(tmp_path.glob("run/folds/*/run.json"))]
    trained = [sorted(it for it in each["patients"] if "-" in it) for each in records]
    assert [[name[:4] for name in names] for names in trained] == [["beni", "case"]] * 2
    assert not set(trained[0]) & set(trained[1])

    # A further patient must not move the others between folds that are trained already.
    slide(tmp_path, "case-2", GLANDS["aberrant"], 7)
    with (tmp_path / "slides.csv").open("a") as rows:
        rows.write("\ncase-2,train,case,lesion.geojson")
    models("train", *BOTH, "--run", "run", "--device", "cpu")

    printed = models("export", *BOTH, "--run", "run", *export, "of-slides")
    assert "warning: the thresholds" not in printed
    controls = re.findall(r"an unseen control of .*aberrant (\S+), novelty (\S+);", printed)
    assert (len(controls), printed.count("an unseen case")) == (2, 3)
    assert "`export` it again" in models("finish", *BOTH, "--bundle", "of-slides", exit_code=2)
    scores, novelties = np.array(controls, float).T
    manifest = tomllib.loads((tmp_path / "of-slides" / "bundle.toml").read_text())
    assert manifest["verdict"]["threshold"] == pytest.approx(max(0.2, *scores), abs=0.011)
    assert manifest["limits"]["novelty"]["max"] > novelties.max()
    assert "| Controls unflagged | 2 of 2 |" in (tmp_path / "of-slides/model-card.md").read_text()

    new = [
        slide(tmp_path, "mimic", MIMIC, 20),
        slide(tmp_path, "lesion", GLANDS["aberrant"], 21),
        slide(tmp_path, "foreign", (255, 120, 150), 22, ground=(250, 40, 90)),
    ]
    before = analyze(new[0], tmp_path / "of-fields", tmp_path / "before")
    after = analyze(new, tmp_path / "of-slides", tmp_path / "after")
    assert before.only()["verdict"] == after.of("lesion")["verdict"] == "suspicious"
    assert after.of("mimic")["verdict"] == "not_suspicious"
    assert "does not know this tissue" in after.of("foreign")["reason"]


def test_folds_that_cannot_be_trained_are_refused_at_once(models, tmp_path):
    train = ("train", *BOTH, "--run", "run")
    assert "5 folds need" in models(*train, "--set", "folds.count=5", exit_code=2)
    assert not (tmp_path / "run").exists()
