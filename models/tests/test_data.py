"""From files to batches."""

import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

from fimbria_models import augment, fields
from fimbria_models.batches import Sampler
from fimbria_models.errors import Refusal
from fimbria_models.recipe import Augmentation, Recipe

GEOMETRY_ONLY = Augmentation(
    gamma=(1, 1), channel_gamma=(1, 1), contrast=(1, 1), saturation=(1, 1), hue=(0, 0),
    blur=0, jpeg=0, empty=0, tinted_glass=0, rotate=0.5, overhang=0.5,
)  # fmt: skip


def test_whole_cases_go_to_one_split_or_to_none(data: Path, plan: Recipe) -> None:
    assert [f.case for f in fields.load(data, plan.data, "train")] == [0, 1, 5, 6] * 2
    assert [f.case for f in fields.load(data, plan.data, "val")] == [2, 7] * 2
    assert [f.case for f in fields.load(data, plan.data, "test")] == [3, 8] * 2


def test_image_and_mask_are_cropped_and_resized_together(data: Path, plan: Recipe) -> None:
    settings = plan.data.model_copy(update={"border": 4, "size": (144, 96)})
    field = fields.load(data, settings, "val")[0]
    assert field.image.shape == (96, 144, 3)
    assert ((field.image[..., 0] < 145) == field.mask).mean() > 0.99


def test_faulty_files_are_refused_by_name(data: Path, plan: Recipe, tmp_path: Path) -> None:
    with pytest.raises(Refusal, match="is not a folder"):
        fields.load(tmp_path, plan.data, "val")
    root = shutil.copytree(data, tmp_path / "data")
    label = root / "Pale" / "label" / "case2-a.png"
    Image.new("1", (10, 10)).save(label)
    with pytest.raises(Refusal, match=r"case2-a.png is \(10, 10\)"):
        fields.load(root, plan.data, "val")
    label.unlink()
    with pytest.raises(Refusal, match=r"case2-a\.png has no mask"):
        fields.load(root, plan.data, "val")
    Image.new("RGB", (10, 10)).save(root / "Pale" / "image" / "anonymous.png")
    with pytest.raises(Refusal, match=r"anonymous\.png.*no case number"):
        fields.load(root, plan.data, "val")


def test_the_mask_moves_with_the_image(data: Path, plan: Recipe) -> None:
    torch.manual_seed(0)
    field = fields.load(data, plan.data, "train")[0]
    for _ in range(30):
        image, mask = augment.patch(field, 64, GEOMETRY_ONLY)
        assert mask.any()
        assert ((image[0] < 145) == mask).float().mean() > 0.98


def test_past_the_field_lies_white_that_no_colour_change_touches(data: Path, plan: Recipe) -> None:
    torch.manual_seed(0)
    field = fields.load(data, plan.data, "train")[0]
    settings = Augmentation(scale=(1, 1), rotate=0, blur=0, jpeg=0, empty=0, tinted_glass=0)
    for _ in range(10):
        image, mask = augment.patch(field, 128, settings)
        white = (image == 255).all(0)
        assert white.sum() >= 128 * 128 - 80 * 72
        assert not mask[white].any()


def test_empty_glass_is_bright_and_unlabelled(data: Path, plan: Recipe) -> None:
    torch.manual_seed(0)
    field = fields.load(data, plan.data, "train")[0]
    image, mask = augment.patch(field, 64, Augmentation(empty=1, tinted_glass=1))
    assert 200 < image.float().mean() < 255
    assert not mask.any()


def test_every_batch_holds_the_shares_and_the_targets(data: Path, plan: Recipe) -> None:
    torch.manual_seed(0)
    sampler = Sampler(fields.load(data, plan.data, "train"), plan.network("lesion"), GEOMETRY_ONLY)
    for _ in range(3):
        images, targets = sampler.draw(8, 64)
        assert images.shape == (8, 3, 64, 64)
        assert 0.5 < images.max() <= 1
        assert torch.allclose(targets.sum(1), torch.ones(8, 64, 64))
        assert targets.amax((2, 3)).tolist() == [[1, 1, 0]] * 2 + [[1, 0.25, 0.75]] * 6


def test_a_group_with_no_training_field_is_refused(data: Path, plan: Recipe) -> None:
    normal = [f for f in fields.load(data, plan.data, "train") if f.group == "normal"]
    with pytest.raises(Refusal, match="no field of the group 'aberrant'"):
        Sampler(normal, plan.network("lesion"), plan.augmentation)
