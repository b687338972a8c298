"""The built-in demo on real whole slides. It was trained on the colon ones, and on no other."""

import csv
import json

import numpy as np
import pytest
import shapely
from highdicom import imread
from pydicom import dcmread

from support.needs import REPOSITORY, SAMPLE_SLIDE, public_data
from support.product import Result, analyze, fimbria
from support.sections import blurred
from support.slides import write_slide

OUTLINES = REPOSITORY / "models" / "recipes" / "demo-data"
THROUGH_THE_NODE = "colon-flat-adenoma"


def slides_of(truth):
    root = public_data("whole-slides")
    rows = csv.DictReader((root / "index.csv").read_text().splitlines())
    return [root / row["slide"] for row in rows if row["truth"] == truth]


def assert_flagged_on_the_lesion(result):
    name = result["container_id"]
    features = json.loads((OUTLINES / f"{name}.geojson").read_text())["features"]
    own = [it for it in features if it["properties"]["classification"]["name"] == "neoplastic"]
    lesion = shapely.union_all([shapely.geometry.shape(it["geometry"]) for it in own])
    found = json.loads((result.folder / "objects.geojson").read_text())["features"]
    flagged = shapely.union_all([shapely.geometry.shape(it["geometry"]) for it in found])
    assert result["verdict"] == "suspicious" and not result["coverage"]["limits"]["exceeded"], name
    assert (lesion & flagged).area > 0.9 * lesion.area, name
    assert flagged.area < 0.75e6 * result["coverage"]["tissue_mm2"], name


def test_benign_slides_are_cleared(tmp_path):
    run = analyze(slides_of("benign"), "demo", tmp_path)
    assert [result["verdict"] for result in run.results] == ["not_suspicious"] * 6, run.stdout


def test_neoplastic_slides_are_flagged_on_the_lesion(tmp_path):
    slides = [it for it in slides_of("neoplastic") if it.name != THROUGH_THE_NODE]
    results = analyze(slides, "demo", tmp_path).results
    assert len(results) == 2
    for result in results:
        assert_flagged_on_the_lesion(result)


def test_the_verdict_reaches_the_archive(tmp_path):
    done = fimbria("demo", public_data("whole-slides") / THROUGH_THE_NODE, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert_flagged_on_the_lesion(Result.read(tmp_path / "run-1" / "slide-1"))
    archived = [dcmread(path) for path in (tmp_path / "run-1" / "archive").iterdir()]
    assert any(it.Modality == "SR" and "SUSPICIOUS" in str(it) for it in archived)


def test_another_organs_tumour_is_never_clear(tmp_path):
    result = analyze(slides_of("other-organ"), "demo", tmp_path).only()
    assert result["verdict"] == "suspicious" or "does not know this tissue" in result["reason"]


def test_an_immunostain_is_not_assessed(tmp_path):
    result = analyze(slides_of("immunostain"), "demo", tmp_path).only()
    assert result["verdict"] == "not_assessed" and "another stain" in result["reason"]


def test_skin_gets_no_verdict_but_its_overlay(tmp_path):
    result = analyze(SAMPLE_SLIDE, "demo", tmp_path).only()
    assert result["verdict"] == "not_assessed" and "does not know this tissue" in result["reason"]
    assert (result.folder / "overlay.png").exists() and result.segmentations()


@pytest.mark.parametrize("sigma_um", [2, 4, 12])
def test_no_blur_clears_an_adenoma(sigma_um, tmp_path):
    base = imread(public_data("whole-slides") / THROUGH_THE_NODE / "level0-0.dcm")
    place = {"row_start": 1700, "row_end": 2700, "column_start": 4500, "column_end": 5700}
    rgb = base.get_total_pixel_matrix(**place, apply_icc_profile=False, dtype=np.uint8)
    slide = write_slide(tmp_path / "slide", blurred(rgb, sigma_um), 1.0)
    result = analyze(slide.folder, "demo", tmp_path / "out").only()
    assert result["verdict"] == "suspicious" or "blurred" in result["reason"]
