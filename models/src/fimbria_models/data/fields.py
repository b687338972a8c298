"""Reads a folder of microscope fields and their masks, split by patient."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ..annotations.regions import Box, Region, outline
from ..errors import Refusal
from ..labels import OTHER, UNLABELLED
from ..recipe import Fields, Recipe, Split, Splits
from .sample import Bytes, Sample, cut

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff"}


@dataclass(frozen=True)
class FieldPicture:
    """An image in memory."""

    rgb: Bytes
    to_base: tuple[float, float] = (1, 1)

    @property
    def size(self) -> tuple[int, int]:
        return self.rgb.shape[1], self.rgb.shape[0]

    def read(self, box: Box) -> Bytes:
        return cut(self.rgb, box, 255)

    def tissue(self) -> list[Box]:
        return [Box(0, 0, *self.size)]


def load(root: Path, recipe: Recipe, splits: Collection[Split]) -> Iterator[Sample]:
    """The fields of these splits, in an order that does not depend on the file system."""
    if (fields := recipe.fields) is None:
        raise Refusal(f"{root} is a folder, and the recipe has no [fields]: name a list of slides")
    vocabulary = recipe.vocabulary()
    labelled = {folder: label for label, folders in fields.folders.items() for folder in folders}
    for folder in (*labelled, *fields.indexed):
        for path in _images(root / folder / "image"):
            patient = _patient(path, fields.splits)
            remainder = patient % fields.splits.modulus
            for split in (it for it in splits if remainder in getattr(fields.splits, it)):
                rgb, mask = _read(path, fields, labelled.get(folder), vocabulary.codes)
                masks = {label: mask == code for label, code in vocabulary.codes.items()}
                shown = [label for label, where in masks.items() if where.any()]
                # What lies around a folder's label comes with it, in any patch.
                if folder in labelled and len(shown) > 1:
                    shown.remove(OTHER)
                yield Sample(
                    name=f"{folder}-{path.stem}".replace("/", "-"),
                    patient=str(patient),
                    split=split,
                    picture=FieldPicture(rgb),
                    vocabulary=vocabulary,
                    positive=any(label in recipe.positive for label in shown),
                    mask=mask,
                    outlines=tuple(Region(label, outline(masks[label])) for label in shown),
                    groupings={"folder": folder},
                )


def _images(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise Refusal(f"{folder} is not a folder")
    visible = (path for path in sorted(folder.iterdir()) if not path.name.startswith("."))
    return [path for path in visible if path.suffix.lower() in IMAGE_SUFFIXES]


def _patient(path: Path, splits: Splits) -> int:
    match = splits.patient_pattern.search(path.stem)
    if match is None or not match[0].isdecimal():
        raise Refusal(f"{path}: '{splits.patient_pattern.pattern}' finds no number in the name")
    return int(match[0])


def _read(
    path: Path, fields: Fields, label: str | None, codes: dict[str, int]
) -> tuple[Bytes, Bytes]:
    """RGB, and label codes. With no label of its folder, a mask's values give the labels."""
    mask_path = path.parent.parent / "label" / f"{path.stem}.png"
    if not mask_path.is_file():
        raise Refusal(f"{path} has no mask at {mask_path}")
    with Image.open(path) as image, Image.open(mask_path) as mask:
        if image.size != mask.size:
            raise Refusal(f"{mask_path} is {mask.size}, and its image is {image.size}")
        rgb = _fitted(image.convert("RGB"), fields, Image.Resampling.BICUBIC)
        if label is None:
            return rgb, _indexed(mask, mask_path, fields, codes)
        # Such masks come as 0 and 255, as 0 and 1, and in a palette's colour.
        values = np.array(mask.convert("L"))
    white = Image.fromarray(values > values.max() // 2).convert("L")
    inside = _fitted(white, fields, Image.Resampling.BILINEAR) > 127
    return rgb, np.where(inside, codes[label], codes[OTHER]).astype(np.uint8)


def _indexed(mask: Image.Image, path: Path, fields: Fields, codes: dict[str, int]) -> Bytes:
    if mask.mode not in ("L", "P"):
        raise Refusal(f"{path} is {mask.mode}, and must be 8-bit grey or have a palette")
    if unknown := set(np.unique(np.array(mask)).tolist()) - set(fields.values):
        raise Refusal(f"{path} holds the values {sorted(unknown)}, which [fields.values] lacks")
    table = np.array([codes.get(fields.values.get(it, ""), UNLABELLED) for it in range(256)])
    labels: Bytes = table[_fitted(mask, fields, Image.Resampling.NEAREST)].astype(np.uint8)
    return labels


def _fitted(image: Image.Image, fields: Fields, resampling: Image.Resampling) -> Bytes:
    image = ImageOps.crop(image, fields.border)
    return np.array(image.resize(fields.size, resampling) if fields.size else image)
