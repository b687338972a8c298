"""Trimming and mining, with networks whose answers are known."""

import pytest

from drawn import CPU, ByColour, region, slide
from fimbria_models.training import trimming
from fimbria_models.training.mining import Miner


def boxes(regions):
    return sorted((it.label, *(round(edge) for edge in it.shape.bounds)) for it in regions)


def test_a_coarse_outline_shrinks_to_the_epithelium(stic, capsys):
    drawn = [region("aberrant", 20, 20, 120, 120), region("aberrant", 200, 20, 250, 70)]
    sample = slide(stic, [region("aberrant", 50, 0, 80, 200)], drawn)
    trim = stic.network("lesion").trim
    kept, cut, missed = trimming.trimmed(ByColour(epithelium=True), trim, sample, CPU)
    assert boxes([kept]) == [("aberrant", 50, 20, 80, 120)]
    assert (cut.label, cut.shape.area) == ("other", pytest.approx(7000, rel=0.01))
    # A lesion in which the first network sees nothing must not be taught as stroma.
    assert missed == drawn[1] and "stays as drawn" in capsys.readouterr().err


def test_a_controls_false_finds_are_mined_across_tiles(stic):
    painted = [
        region("aberrant", 1010, 20, 1040, 45),
        region("aberrant", 100, 20, 110, 30),
        region("normal", 300, 0, 400, 60),
    ]
    sample = slide(stic, painted, size=(1100, 64), control=True)
    found = Miner(ByColour(), stic.network("lesion"), stic, CPU).wrong_regions(sample)
    assert boxes(found) == [("control", 1010, 20, 1040, 45)] and found[0].hard


def test_errors_on_a_case_get_the_right_label(stic):
    painted = [
        region("aberrant", 0, 0, 50, 50),
        region("invasive", 50, 0, 100, 50),
        region("aberrant", 200, 100, 250, 150),
        region("invasive", 200, 0, 250, 50),
    ]
    sample = slide(stic, painted, [region("aberrant", 0, 0, 150, 49.9)])
    miner = Miner(ByColour(), stic.network("lesion"), stic, CPU)
    # Carcinoma counts toward the score, and is annotated sparsely, so finding it is never wrong.
    expected = [("aberrant", 100, 0, 151, 50), ("not aberrant", 200, 100, 250, 150)]
    assert boxes(miner.wrong_regions(sample)) == expected
    # Hard examples alone say nothing of the rest of a slide.
    reviewed = slide(stic, painted, [region("aberrant", 0, 0, 49, 49, hard=True)])
    assert miner.wrong_regions(reviewed) == []


def test_stroma_within_a_coarse_outline_is_no_error_of_phase_one(stic):
    sample = slide(stic, [], [region("aberrant", 0, 0, 99, 99), region("normal", 150, 0, 199, 49)])
    miner = Miner(ByColour(epithelium=True), stic.network("epithelium"), stic, CPU)
    assert boxes(miner.wrong_regions(sample)) == [("normal", 150, 0, 200, 50)]
