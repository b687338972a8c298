"""`fimbria-models measure` on drawn fields, whose figures can be worked out by hand."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from support.drawing import EPITHELIUM, STROMA, Box, Drawing, Lesion
from support.needs import fimbria_binary
from support.product import HANG_S, environment

RECIPE = r"""
seed = 0

[data]
groups = { benign = ["benign"], neoplastic = ["neoplastic"] }
positive = ["neoplastic"]
spacing_um = 1.0
splits = { case_pattern = '\d+', modulus = 1, train = [], val = [0], test = [] }

[[network]]
name = "epithelium"
classes = ["other", "epithelium"]
encoder = "resnet18"
decoder_channels = [8, 8, 8, 8]
learning_rate = 1e-3
shares = { benign = 1, neoplastic = 1 }
targets = { benign = { epithelium = 1 }, neoplastic = { epithelium = 1 } }
phases = [{ steps = 1, patch = 32, batch = 2 }]
"""
# Off centre and across a tile's edge, so that a flipped or shifted mask loses Dice.
TISSUE = ((Box(0, 0, 296, 222), STROMA), (Box(112, 16, 160, 128), EPITHELIUM))
SPOT = (Box(144, 48, 64, 64),)
FIELDS = {
    "benign": [(), (Lesion("a false flag", 0.45, SPOT),)],
    "neoplastic": [(Lesion("precursor", 0.9, SPOT),), (Lesion("cancer", 0.8, SPOT, "invasive"),)],
}


def test_figures_through_the_program(bundle, tmp_path):
    # The masks cover the upper half of the epithelium: a Dice of 2 × 0.5 / 1.5.
    mask = np.zeros((222, 296), bool)
    mask[16:80, 112:272] = True
    for group, fields in FIELDS.items():
        folder = tmp_path / "data" / group
        (folder / "image").mkdir(parents=True)
        (folder / "label").mkdir()
        for case, lesions in enumerate(fields):
            image = Drawing(296, 222, TISSUE, lesions).render(1.0)
            Image.fromarray(image).save(folder / "image" / f"{case}.png")
            Image.fromarray(mask).save(folder / "label" / f"{case}.png")
    (tmp_path / "recipe.toml").write_text(RECIPE)

    command = [sys.executable, "-m", "fimbria_models", "measure", "recipe.toml", "--data", "data"]
    command += ["--bundle", bundle, "--fimbria", fimbria_binary(), "--out", "out"]
    subprocess.run(command, cwd=tmp_path, env=environment(tmp_path), timeout=HANG_S, check=True)

    figures = json.loads((tmp_path / "out" / "figures.json").read_text())
    assert figures["suspicious_by_group"] == {"benign": "1 of 2", "neoplastic": "2 of 2"}
    # The cancer scores 0: a tie with one benign field, and below the other.
    assert figures["auroc_score"]["value"] == 2.5 / 4
    assert figures["auroc_best_object"]["value"] == 1
    assert figures["dice_pooled"] == pytest.approx(2 / 3, abs=0.005)
