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


def test_few_patients_have_a_published_interval() -> None:
    """The example of R's package SingleCaseES, whose NAP is the AUROC, with Newcombe's interval."""
    scores = [28, 25, 24, 27, 30, 30, 29, 20, 20, 26, 25, 22, 23]
    observed = [Observation(str(i), str(i), i < 7, it, False) for i, it in enumerate(scores)]
    assert summarise(observed).auroc.interval == pytest.approx((0.5973406, 1), abs=1e-4)


def test_many_faultless_fields_of_two_patients_prove_nothing() -> None:
    observed = [Observation(str(i), str(i % 2), i % 2 == 1, i % 2, False) for i in range(100)]
    auroc = summarise(observed).auroc
    # With one pair, the method is Wilson's for 1 of 1.
    assert (auroc.value, *auroc.interval) == pytest.approx((1, 1 / (1 + 1.959964**2), 1))


def test_one_class_alone_has_no_figures() -> None:
    with pytest.raises(Refusal, match="0 positive"):
        summarise([Observation("a", "1", False, 0.0, False)])
