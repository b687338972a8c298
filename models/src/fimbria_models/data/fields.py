"""Reads a folder of microscope fields and their masks, split by patient."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import get_args

import numpy as np
from PIL import Image, ImageOps

from ..annotations.regions import Region, outline
from ..errors import Refusal
from ..labels import OTHER, UNLABELLED
from ..recipe import Fields, Recipe, Split, Splits
from .sample import Bytes, FieldPicture, Sample

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff"}


def load(root: Path, recipe: Recipe, splits: Collection[Split]) -> Iterator[Sample]:
    """The fields of these splits, in an order that does not depend on the file system."""
    if not recipe.fields:
        raise Refusal(f"{root} is a folder, and the recipe has no [fields]: name a list of slides")
    own = [it for it in recipe.fields if any((root / name).is_dir() for name in it.names())]
    # With none, the first says what is missing.
    for fields in own or recipe.fields[:1]:
        yield from _load(root, fields, recipe, splits)


def _load(
    root: Path, fields: Fields, recipe: Recipe, splits: Collection[Split]
) -> Iterator[Sample]:
    vocabulary = recipe.vocabulary()
    labelled = {folder: label for label, folders in fields.folders.items() for folder in folders}
    for folder in (*labelled, *fields.indexed):
        for path in images(root / folder / "image"):
            patient, split = assigned(path, fields.splits)
            if split is not None and split in splits:
                rgb, mask = _read(path, fields, labelled.get(folder), vocabulary.codes)
                masks = {label: mask == code for label, code in vocabulary.codes.items()}
                shown = [label for label, where in masks.items() if where.any()]
                # What lies around a folder's label comes with it, in any patch.
                if folder in labelled and len(shown) > 1:
                    shown.remove(OTHER)
                yield Sample(
                    name=f"{folder}-{path.stem}".replace("/", "-"),
                    patient=patient,
                    split=split,
                    picture=FieldPicture(rgb),
                    vocabulary=vocabulary,
                    positive=any(label in recipe.positive for label in shown),
                    mask=mask,
                    outlines=tuple(Region(label, outline(masks[label])) for label in shown),
                    groupings={"folder": folder},
                )


def images(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise Refusal(f"{folder} is not a folder")
    visible = (path for path in sorted(folder.iterdir()) if not path.name.startswith("."))
    return [path for path in visible if path.suffix.lower() in IMAGE_SUFFIXES]


def assigned(path: Path, splits: Splits) -> tuple[str, Split | None]:
    """The patient, and the split if there is one."""
    match = splits.patient_pattern.search(path.stem)
    if match is None or not match[0].isdecimal():
        raise Refusal(f"{path}: '{splits.patient_pattern.pattern}' finds no number in the name")
    patient = int(match[0])
    own = (it for it in get_args(Split) if patient % splits.modulus in getattr(splits, it))
    return str(patient), next(own, None)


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
            labels = Image.fromarray(indexed(mask, mask_path, fields.values, codes))
            return rgb, _fitted(labels, fields, Image.Resampling.NEAREST)
        # Such masks come as 0 and 255, as 0 and 1, and in a palette's colour.
        values = np.array(mask.convert("L"))
    white = Image.fromarray(values > values.max() // 2).convert("L")
    inside = _fitted(white, fields, Image.Resampling.BILINEAR) > 127
    return rgb, np.where(inside, codes[label], codes[OTHER]).astype(np.uint8)


def indexed(mask: Image.Image, path: Path, values: dict[int, str], codes: dict[str, int]) -> Bytes:
    """The label codes of a mask that holds a value for each label."""
    if mask.mode not in ("L", "P"):
        raise Refusal(f"{path} is {mask.mode}, and must be 8-bit grey or have a palette")
    if unknown := set(np.unique(np.array(mask)).tolist()) - set(values):
        raise Refusal(f"{path} holds the values {sorted(unknown)}, which [fields.values] lacks")
    table = np.array([codes.get(values.get(it, ""), UNLABELLED) for it in range(256)])
    labels: Bytes = table[np.array(mask)].astype(np.uint8)
    return labels


def _fitted(image: Image.Image, fields: Fields, resampling: Image.Resampling) -> Bytes:
    image = ImageOps.crop(image, fields.border)
    return np.array(image.resize(fields.size, resampling) if fields.size else image)
