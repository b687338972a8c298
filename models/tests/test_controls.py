"""What a slide that is benign as a whole teaches, with no outline and no setting."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from drawn import region, slide
from fimbria_models import recipe
from fimbria_models.data.colours import Colours
from fimbria_models.data.sample import FieldPicture
from fimbria_models.recipe import NO_AUGMENTATION, Augmentation
from fimbria_models.training.hard_places import HardPlaces, Place
from fimbria_models.training.sampler import Draw, Sampler
from fimbria_models.training.stain import Stainer
from fimbria_models.training.targets import Targets


def test_a_control_rules_out_the_classes_that_only_lesions_teach(stic):
    assert stic.network("lesion").allows("control") == ["other", "normal"]
    # Its epithelium is not outlined, so it says nothing about that.
    assert stic.network("epithelium").allows("control") == ["other", "epithelium"]


def test_a_recipe_may_say_otherwise(recipe_path, tmp_path):
    text = recipe_path.read_text().replace('["aberrant"] }', '["aberrant"], control = ["other"] }')
    (tmp_path / "own.toml").write_text(text)
    assert recipe.load(tmp_path / "own.toml").network("lesion").allows("control") == ["other"]


@pytest.mark.parametrize(
    ("shares", "expected"), [({"aberrant": 0.5}, 0.25), ({"aberrant": 0.5, "normal": 0.5}, 1 / 6)]
)
def test_controls_have_a_share_of_every_batch_even_if_the_recipe_leaves_none(
    stic, shares, expected
):
    drawn = [region("aberrant", 0, 0, 50, 50), region("normal", 60, 0, 99, 50)]
    samples = [slide(stic, regions=drawn), slide(stic, name="B", control=True)]
    network = stic.network("lesion").model_copy(update={"shares": shares})
    places = Sampler(samples, network, NO_AUGMENTATION).places(120)
    assert sum(sample.control for sample, _ in places) == pytest.approx(120 * expected, abs=1)


def test_half_of_a_controls_patches_return_to_where_the_network_erred(stic):
    network = stic.network("lesion").model_copy(update={"shares": {}})
    sampler = Sampler([slide(stic, size=(2000, 2000), control=True)], network, NO_AUGMENTATION)
    hard, bad, mild = HardPlaces(), Place(0, 500, 700), Place(0, 1500, 100)
    for place, loss in ((bad, 3), (mild, 1), (Place(0, 900, 900), 0)):
        hard.note(place, loss)
    hard.end_epoch()
    sampler.favour(HardPlaces(hard.saved()).losses)
    drawn = list(sampler[Draw("", 400, 64)].benign.values())
    assert drawn.count(bad) == pytest.approx(150, abs=25)
    assert drawn.count(mild) == pytest.approx(50, abs=20)


def test_a_small_false_object_on_a_control_costs_as_much_as_a_large_one(stic):
    codes = stic.vocabulary().codes
    logits = torch.tensor([20.0, 0, 0, 0]).view(1, 4, 1, 1).repeat(3, 1, 32, 32)
    logits[:, :, :4, :4] = logits[1, :, :20, :20] = 0
    labels = torch.full((3, 32, 32), codes["control"])
    labels[2] = codes["normal"]
    errors = Targets(stic.network("lesion"), stic.vocabulary()).worst_errors(logits, labels, 16)
    # Two of four equally likely classes are benign.
    assert errors.tolist() == pytest.approx([math.log(2), math.log(2), 0], abs=1e-5)


def noise(mean, sigmas):
    return np.random.default_rng(0).normal(mean, sigmas, (96, 96, 3)).clip(0, 255).astype("u1")


def test_one_images_colours_map_onto_anothers():
    dark, pale = noise((90, 40, 160), (25, 15, 20)), noise((200, 150, 190), (12, 20, 12))
    affine = Colours.of(dark).onto(Colours.of(pale))
    mapped = dark.reshape(-1, 3) @ affine[:, :3].T + affine[:, 3]
    assert mapped.mean(0) == pytest.approx(pale.mean((0, 1)), abs=2)
    assert mapped.std(0) == pytest.approx(pale.std((0, 1)), rel=0.15)


def test_by_default_a_sources_colour_no_longer_gives_it_away(stic):
    assert Augmentation().stain == stic.augmentation.stain > 0.5
    pictures = [FieldPicture(noise(it, 15)) for it in ((90, 40, 160), (200, 150, 190))]
    samples = [replace(slide(stic), picture=picture) for picture in pictures]
    stainer = Stainer(samples)
    torch.manual_seed(0)
    dark, pale = (
        np.array([np.mean(stainer.restain(Image.fromarray(it.picture.rgb), it)) for _ in range(99)])
        for it in samples
    )
    assert 0.5 < (dark[:, None] < pale).mean() < 0.75
