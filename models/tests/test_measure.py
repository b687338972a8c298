"""Slides and figures. conformance/ measures through the program itself."""

import json
from pathlib import Path

import highdicom
import numpy as np
import pytest

from fimbria_models import fields, measure, slides
from fimbria_models.errors import Refusal
from fimbria_models.figures import Observation, summarise
from fimbria_models.recipe import Recipe


def test_a_slide_reads_back_as_its_field(tmp_path: Path) -> None:
    y, x = np.mgrid[:300, :530]
    image = np.dstack([x * 0.45, y * 0.8, 255 - x * 0.3]).astype(np.uint8)
    slides.write(tmp_path / "slide.dcm", image, 0.5, "A-1")
    slide = highdicom.imread(tmp_path / "slide.dcm")
    assert (slide.ContainerIdentifier, slide.NumberOfFrames) == ("A-1", 6)
    measures = slide.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    assert measures.PixelSpacing == [0.0005, 0.0005]
    pixels = slide.get_total_pixel_matrix(apply_icc_profile=False)
    assert np.abs(pixels.astype(int) - image).mean() < 1.5


def test_figures_match_a_worked_example() -> None:
    figures = summarise(
        [
            Observation(1, "normal", False, 0.0, 0.0, False, 100, 100, 100),
            Observation(2, "normal", False, 0.4, 0.4, True, 0, 0, 0),
            Observation(2, "aberrant", True, 0.9, 0.9, True, 300, 100, 100),
            Observation(3, "invasive", True, 0.0, 0.8, True, 100, 100, 50),
        ]
    )
    assert (figures.fields, figures.cases) == (4, 3)
    # Of four pairs, two are in order and one is tied.
    assert figures.auroc_score.value == 2.5 / 4
    assert figures.auroc_score.interval[0] < 2.5 / 4 < figures.auroc_score.interval[1]
    assert figures.auroc_best_object.value == 1
    assert (figures.sensitivity, figures.specificity) == (1, 0.5)
    assert figures.suspicious_by_group["normal"] == "1 of 2"
    assert (figures.dice_pooled, figures.dice_mean) == (500 / 800, 0.75)


def test_one_class_alone_has_no_figures() -> None:
    with pytest.raises(Refusal, match="0 positive"):
        summarise([Observation(1, "normal", False, 0.0, 0.0, False, 1, 1, 1)])


def test_a_field_with_no_verdict_is_never_dropped(data: Path, plan: Recipe, tmp_path: Path) -> None:
    wanted = {"A": fields.load(data, plan.data, "val")[0]}
    with pytest.raises(Refusal, match="no result for Pale/case2-a"):
        measure.observe(tmp_path, wanted, plan.data, "epithelium")
    result = {"container_id": "A", "verdict": "not_assessed", "reason": "A frame is cut short."}
    (tmp_path / "A").mkdir()
    (tmp_path / "A" / "result.json").write_text(json.dumps(result))
    with pytest.raises(Refusal, match="Pale/case2-a is not_assessed: A frame is cut short"):
        measure.observe(tmp_path, wanted, plan.data, "epithelium")


def test_older_results_are_not_mixed_in(data: Path, plan: Recipe, tmp_path: Path) -> None:
    (tmp_path / "results").mkdir()
    with pytest.raises(Refusal, match="is not empty"):
        measure.run([], fields.load(data, plan.data, "val"), plan.data, "epithelium", tmp_path)
