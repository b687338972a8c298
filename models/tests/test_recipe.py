"""Recipes, and the bundles that ship with them."""

import hashlib
import re
import tomllib
from pathlib import Path

import pytest

from fimbria_models import recipe
from fimbria_models.errors import Refusal

MODELS = Path(__file__).parent.parent


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("seed = 7", "seed = 7\nsede = 8", "sede: Extra inputs"),
        ("seed = 7", "seed = ", "line 2"),
        ("val = [2]", "val = [1, 2]", "remainders [1] are in two splits"),
        ("val = [2]", "val = [5]", "remainders [5] are not below the modulus"),
        (r"'\d+'", r"'(\d+'", "case_pattern"),
        ('positive = ["aberrant"]', 'positive = ["tumour"]', "['tumour']"),
        ('["Dark"]', '["Dark", "Pale"]', "'Pale' is listed twice"),
        ("aberrant = 0.75", "aberrant = 0.5", "sums to 0.75"),
        ("aberrant = 0.75", "invasive = 0.75", "['invasive'], which are not classes"),
        ("normal = 1, aberrant = 3", "normal = 1", "needs a share and a target"),
        ('start_from = "random"', 'start_from = "epithelium"', "starts from 'epithelium'"),
        ("[16, 16, 16, 16]", "[16, 16, 16, 8]", "differ in architecture"),
        ('name = "epithelium"', 'name = "lesion"', "two networks are named 'lesion'"),
        ("sums = { aberrant", "sums = { tumour", "sum 'tumour' names ['tumour']"),
        ('["normal", "aberrant"] }', '["aberrant", "stic"] }', "sum 'aberrant' names ['stic']"),
        ('["normal", "aberrant"] }', '["aberrant", "aberrant"] }', "counts a class twice"),
        ('["normal", "aberrant"] }', '["normal"] }', "must list 'aberrant' itself"),
        ('["normal", "aberrant"] }', "[] }", "sums.aberrant: List should have at least 1"),
        ("patch = 128", "patch = 100", "multiple of 32"),
    ],
)
def test_a_faulty_recipe_is_refused(
    recipe_path: Path, tmp_path: Path, old: str, new: str, complaint: str
) -> None:
    path = tmp_path / "faulty.toml"
    path.write_text(recipe_path.read_text().replace(old, new, 1))
    with pytest.raises(Refusal, match=re.escape(complaint)):
        recipe.load(path)


@pytest.mark.parametrize("name", ["demo", "stic"])
def test_a_shipped_recipe_trains_its_bundles_stages(name: str) -> None:
    plan = recipe.load(MODELS / "recipes" / f"{name}.toml")
    stages = tomllib.loads((MODELS / name / "bundle.toml").read_text())["stage"]
    assert [stage["name"] for stage in stages] == ["epithelium", "lesion"]
    for stage in stages:
        assert stage["classes"] == plan.network(stage["name"]).classes
        assert stage["spacing_um"] == plan.data.spacing_um


def test_the_demo_matches_its_hashes_and_is_small() -> None:
    demo = MODELS / "demo"
    for stage in tomllib.loads((demo / "bundle.toml").read_text())["stage"]:
        assert hashlib.sha256((demo / stage["file"]).read_bytes()).hexdigest() == stage["sha256"]
    assert sum(path.stat().st_size for path in demo.iterdir()) < 12_000_000
