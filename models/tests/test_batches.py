"""What is drawn for training, and what it teaches."""

from collections import Counter

import pytest
import torch

from drawn import COLOURS, ByColour, cut_patch, region, slide
from fimbria_models.errors import Refusal
from fimbria_models.labels import OUTSIDE, UNLABELLED
from fimbria_models.recipe import NO_AUGMENTATION, Augmentation
from fimbria_models.training.sampler import Draw, Sampler
from fimbria_models.training.targets import Targets, dice

LESION, BENIGN = region("aberrant", 100, 100, 130, 120), region("normal", 700, 100, 900, 300)


@pytest.fixture
def case(stic):
    return slide(stic, [LESION, BENIGN], [LESION, BENIGN], size=(1000, 400))


def test_half_of_every_batch_shows_a_lesion_however_small(stic, case):
    samples = [case, slide(stic, control=True, name="B")]
    sampler = Sampler(samples, stic.network("lesion"), stic.augmentation)
    code = stic.vocabulary().codes["aberrant"]
    for number in range(4):
        labels = sampler[Draw(str(number), 10, 64)].labels
        assert (labels == code).flatten(1).any(1).sum() == 5


def test_a_hard_region_is_drawn_twice_as_often(stic):
    regions = [region("normal", 0, 0, 50, 50), region("normal", 60, 0, 70, 10, hard=True), LESION]
    torch.manual_seed(0)
    sampler = Sampler([slide(stic, regions=regions)], stic.network("lesion"), NO_AUGMENTATION)
    counts = Counter(drawn for _, drawn in sampler.places(6000))
    assert counts[LESION] == 3000
    assert counts[regions[1]] / counts[regions[0]] == pytest.approx(2, rel=0.1)


def test_a_rejected_object_is_drawn_where_it_rules_something_out(stic):
    rejected = region("not aberrant", 0, 0, 50, 50, hard=True)
    samples = [slide(stic, regions=[LESION, BENIGN, rejected])]
    for name, expected in (("lesion", 5), ("epithelium", 0)):
        places = Sampler(samples, stic.network(name), NO_AUGMENTATION).places(20)
        assert sum(drawn == rejected for _, drawn in places) == expected


def test_a_label_with_a_share_must_be_there(stic):
    with pytest.raises(Refusal, match="needs 'aberrant' regions: the train split has none"):
        Sampler([slide(stic, regions=[BENIGN])], stic.network("lesion"), NO_AUGMENTATION)


def test_labels_move_with_their_pixels(stic):
    painted = [region("normal", 0, 0, 140, 200), region("aberrant", 160, 60, 300, 130)]
    sample = slide(stic, painted, [region("other", 0, 0, 300, 200), *painted])
    moves = Augmentation(
        stain=0,
        flip=0.5,
        rotate=1,
        elastic=1,
        scale=(0.7, 1.4),
        overhang=0.5,
        mirror=0.5,
        splice=0.5,
    )
    images, labels, _ = Sampler([sample], stic.network("lesion"), moves)[Draw("", 12, 160)]
    classes = Targets(stic.network("lesion"), stic.vocabulary()).allowed[labels.long()]
    agree = classes.gather(3, ByColour()(images / 255).argmax(1)[..., None])
    assert agree.float().mean((1, 2, 3)).min() > 0.96
    assert (labels == OUTSIDE).any() and not (labels == UNLABELLED).any()


@pytest.mark.parametrize(
    "setting",
    [
        *({name: 1} for name in ("flip", "rotate", "elastic", "blur", "scanner_colour", "jpeg")),
        *({name: (1.3, 1.4)} for name in ("gamma", "saturation", "contrast", "scale")),
        {"hue": 0.3},
        {"stain": 1},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_each_augmentation_changes_the_patch(case, setting):
    def patch(**settings):
        torch.manual_seed(1)
        return cut_patch(case, (105, 103), 64, Augmentation(**{"stain": 0} | settings))[0]

    plain = torch.from_numpy(case.picture.rgb[71:135, 73:137]).permute(2, 0, 1)
    assert torch.equal(patch(), plain) and tuple(plain[:, 32, 32]) == COLOURS["aberrant"]
    assert not torch.equal(patch(**setting), plain)


@pytest.mark.parametrize(
    ("label", "lowered"),
    [
        (None, []),
        ("aberrant", ["other", "normal", "invasive"]),
        ("control", ["aberrant", "invasive"]),
        ("not aberrant", ["aberrant"]),
    ],
)
def test_a_label_pushes_down_the_classes_that_it_rules_out(stic, label, lowered):
    network = stic.network("lesion").model_copy(update={"sums": {}})
    logits = torch.zeros(1, 4, 1, 1, requires_grad=True)
    labels = torch.full((1, 1, 1), stic.vocabulary().codes[label] if label else UNLABELLED)
    Targets(network, stic.vocabulary()).loss(logits, labels).backward()
    pushes = zip(network.classes, logits.grad.flatten(), strict=True)
    assert [name for name, gradient in pushes if gradient > 1e-6] == lowered


def test_dice_counts_only_what_is_known(stic):
    network, codes = stic.network("lesion"), stic.vocabulary().codes
    labels = torch.tensor([[[*[codes["aberrant"]] * 3, codes["control"], UNLABELLED]]])
    logits = torch.eye(4)[[2, 2, 1, 2, 2]].T[None, :, None]
    tally = Targets(network, stic.vocabulary()).tally(logits, labels)
    # Two found, one missed, and one false on the control.
    assert dice(tally, network.classes) == {"aberrant": 2 * 2 / (2 * 2 + 1 + 1)}
