"""A drawn data set and a recipe small enough to train in seconds."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from fimbria_models import recipe
from fimbria_models.cli import main

RECIPE = r"""
seed = 7
spacing_um = 1.0
positive = ["aberrant"]
labels = { normal = [], aberrant = ["STIC"] }

[fields]
folders = { normal = ["Pale"], aberrant = ["Dark"] }
splits = { patient_pattern = '\d+', modulus = 5, train = [0, 1], val = [2], test = [3] }

[augmentation]
stain = 0
flip = 0.5
rotate = 0.3
overhang = 0.3

[schedule]
patch = 64
batch = 4
iterations = 20
epochs = 1
learning_rate = 1e-2
decay = "cosine"
validation_patches = 4

[[network]]
name = "lesion"
classes = ["other", "normal", "aberrant"]
encoder = "tu-test_resnet"
decoder_channels = [16, 16, 16, 16]
start_from = "random"
shares = { aberrant = 0.5 }
targets = { normal = ["normal"], aberrant = ["aberrant"] }
schedule = { early = [{ epochs = 3, patch = 64, batch = 4 }], patch = 96, freeze_norm = true }

[[network]]
name = "epithelium"
classes = ["other", "epithelium"]
encoder = "tu-test_resnet"
decoder_channels = [16, 16, 16, 16]
start_from = "lesion"
targets = { normal = ["epithelium"], aberrant = ["epithelium"] }
schedule = { freeze_norm = true }
"""

torch.set_num_threads(1)


@pytest.fixture(scope="session")
def data(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Patients 0 to 9, each with a green and a dark blue gland on pink, in 80×72 fields."""
    root = tmp_path_factory.mktemp("data")
    random = np.random.default_rng(0)
    y, x = np.mgrid[:72, :80]
    for folder, colour in (("Pale", (60, 190, 60)), ("Dark", (30, 20, 110))):
        (root / folder / "image").mkdir(parents=True)
        (root / folder / "label").mkdir()
        for case in range(10):
            mask = np.hypot(x - random.uniform(25, 55), y - random.uniform(25, 45)) < 22
            image = np.where(mask[..., None], colour, (230, 150, 190)).astype(np.uint8)
            Image.fromarray(image).save(root / folder / "image" / f"case{case}-a.png")
            Image.fromarray(mask).save(root / folder / "label" / f"case{case}-a.png")
    return root


@pytest.fixture(scope="session")
def recipe_path(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("recipe") / "recipe.toml"
    path.write_text(RECIPE)
    return path


@pytest.fixture(scope="session")
def plan(recipe_path: Path) -> recipe.Recipe:
    return recipe.load(recipe_path)


@pytest.fixture(scope="session")
def stic() -> recipe.Recipe:
    return recipe.load(Path(__file__).parent.parent / "recipes" / "stic.toml")


@pytest.fixture(scope="session")
def run(tmp_path_factory: pytest.TempPathFactory, recipe_path: Path, data: Path) -> Path:
    """The recipe's two networks, trained by the command."""
    folder = tmp_path_factory.mktemp("run")
    arguments = ["--data", str(data), "--run", str(folder), "--device", "cpu"]
    assert main(["train", str(recipe_path), *arguments]) == 0
    return folder
