"""Slides and figures. conformance/ measures through the program itself."""

from pathlib import Path

import highdicom
import numpy as np
import pytest

from fimbria_models.errors import Refusal
from fimbria_models.measuring import dicom
from fimbria_models.measuring.figures import Areas, Observation, summarise


def test_a_slide_reads_back_as_its_field(tmp_path: Path) -> None:
    y, x = np.mgrid[:300, :530]
    image = np.dstack([x * 0.45, y * 0.8, 255 - x * 0.3]).astype(np.uint8)
    dicom.write(tmp_path / "slide.dcm", image, 0.5, "A-1")
    slide = highdicom.imread(tmp_path / "slide.dcm")
    assert (slide.ContainerIdentifier, slide.NumberOfFrames) == ("A-1", 6)
    measures = slide.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    assert measures.PixelSpacing == [0.0005, 0.0005]
    pixels = slide.get_total_pixel_matrix(apply_icc_profile=False)
    assert np.abs(pixels.astype(int) - image).mean() < 1.5


def test_figures_match_a_worked_example() -> None:
    figures = summarise(
        [
            Observation("a", "1", False, 0.0, False, areas=Areas(100, 100, 100)),
            Observation("b", "2", False, 0.4, True, areas=Areas(0, 0, 0)),
            Observation("c", "2", True, 0.9, True, areas=Areas(300, 100, 100)),
            Observation("d", "3", True, 0.0, True, areas=Areas(100, 100, 50)),
            Observation("e", "4", True, None, False, True, "It is blurred."),
        ]
    )
    assert (figures.positives, figures.negatives, figures.patients) == (2, 2, 3)
    # Of four pairs, two are in order and one is tied.
    assert figures.auroc.value == 2.5 / 4
    assert figures.auroc.interval[0] < 2.5 / 4 < figures.auroc.interval[1]
    assert (figures.sensitivity, figures.specificity) == (1, 0.5)
    assert (figures.dice_pooled, figures.dice_mean) == (500 / 800, 0.75)
    assert (figures.not_assessed, figures.withheld) == ({"e": "It is blurred."}, ["e"])


def test_one_class_alone_has_no_figures() -> None:
    with pytest.raises(Refusal, match="0 positive"):
        summarise([Observation("a", "1", False, 0.0, False)])
