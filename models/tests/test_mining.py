"""Trimming and mining, with networks whose answers are known."""

import pytest
import torch

from drawn import CPU, ByColour, region, slide
from fimbria_models.annotations.regions import Box
from fimbria_models.errors import Refusal
from fimbria_models.training import corrections, trimming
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
    expected = [("aberrant", 100, 0, 151, 50), ("unannotated aberrant", 200, 100, 250, 150)]
    assert boxes(miner.wrong_regions(sample)) == expected
    # Hard examples alone say nothing of the rest of a slide.
    reviewed = slide(stic, painted, [region("aberrant", 0, 0, 49, 49, hard=True)])
    assert miner.wrong_regions(reviewed) == []


def test_stroma_within_a_coarse_outline_is_no_error_of_phase_one(stic):
    sample = slide(stic, [], [region("aberrant", 0, 0, 99, 99), region("normal", 150, 0, 199, 49)])
    miner = Miner(ByColour(epithelium=True), stic.network("epithelium"), stic, CPU)
    assert boxes(miner.wrong_regions(sample)) == [("normal", 150, 0, 200, 50)]


def label_at(sample, x, y):
    names = {code: name for name, code in sample.vocabulary.codes.items()}
    return names.get(int(sample.labels(Box(x, y, 1, 1))[0, 0]))


def mined(plan, sample, proposed=(), model=None):
    miner = Miner(model or ByColour(), plan.network("lesion"), plan, CPU)
    return boxes(miner.wrong_regions(sample, proposed))


def test_a_trimmed_outline_keeps_its_rank_and_what_was_cut_is_never_mined(stic):
    drawn = [region("aberrant", 0, 0, 199, 199), region("normal", 0, 0, 99, 99)]
    sample = slide(stic, [region("normal", 0, 0, 40, 200)], drawn)
    regions = trimming.trimmed(ByColour(True), stic.network("lesion").trim, sample, CPU)
    painted = [region("normal", 0, 0, 100, 100), region("aberrant", 0, 100, 200, 200)]
    trimmed = slide(stic, painted, regions)
    assert [label_at(trimmed, 20, 20), label_at(trimmed, 150, 150)] == ["normal", "other"]
    assert mined(stic, trimmed) == []


@pytest.mark.parametrize("control", [False, True])
def test_neither_what_is_ignored_nor_what_was_proposed_is_mined(stic, control):
    painted = [region("aberrant", 0, 0, 50, 50), region("aberrant", 100, 0, 150, 50)]
    drawn = [region("ignored", 0, 0, 60, 60), region("other", 200, 0, 250, 50)]
    sample = slide(stic, painted, drawn, control=control)
    assert [found[1:] for found in mined(stic, sample)] == [(100, 0, 150, 50)]
    assert mined(stic, sample, [region("control", 100, 0, 140, 50)]) == []


def test_what_would_flag_a_control_is_mined_though_normal_is_likelier(stic):
    class Doubtful(torch.nn.Module):
        def forward(self, rgb):
            return torch.tensor([0.01, 0.69, 0.15, 0.15]).log().view(1, 4, 1, 1) + 0 * rgb[:, :1]

    found = mined(stic, slide(stic, control=True), model=Doubtful())
    assert found == [("control", 0, 0, 300, 200)]


def test_a_correction_beats_an_older_proposal(stic, tmp_path):
    sample = slide(stic, regions=[region("aberrant", 200, 0, 300, 100)])
    folders = [tmp_path / "1", tmp_path / "2"]
    stale = [region("other", 20, 20, 80, 80), region("other", 220, 20, 280, 80)]
    corrections.write(folders[0], sample, stale)
    corrections.write(folders[1], sample, [region("aberrant", 0, 0, 100, 100)])
    (corrected,) = corrections.with_hard([sample], folders, stic.positive)
    assert [label_at(corrected, 50, 50), label_at(corrected, 250, 50)] == ["aberrant"] * 2
    assert (
        label_at(corrections.with_found_lesions(sample, folders, stic.positive), 50, 50)
        == "aberrant"
    )
    with pytest.raises(Refusal, match="list it as a case"):
        corrections.with_hard([slide(stic, control=True)], folders, stic.positive)


@pytest.mark.parametrize(
    ("under", "left"),
    [("not invasive", "not aberrant"), ("epithelium", "not aberrant"), ("invasive", "invasive")],
)
def test_a_rejection_replaces_only_a_label_that_allows_its_class(stic, under, left):
    regions = [region(under, 0, 0, 99, 99), region("not aberrant", 0, 0, 50, 50, hard=True)]
    assert label_at(slide(stic, regions=regions), 20, 20) == left
    assert stic.network("lesion").allows("not aberrant") == ["other", "normal"]
