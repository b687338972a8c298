"""Reads a folder of microscope fields and their masks, split by case."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .errors import Refusal
from .recipe import Data, Split, Splits

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff"}


@dataclass(frozen=True)
class Field:
    """One image, H×W×3 RGB at the recipe's spacing, and the mask of what its group describes."""

    name: str
    case: int
    group: str
    image: NDArray[np.uint8]
    mask: NDArray[np.bool_]


def load(root: Path, data: Data, split: Split) -> list[Field]:
    """The fields of one split, in an order that does not depend on the file system."""
    fields = []
    for group, folders in data.groups.items():
        for folder in folders:
            images = root / folder / "image"
            if not images.is_dir():
                raise Refusal(f"{images} is not a folder")
            for path in sorted(images.iterdir()):
                if path.suffix.lower() not in IMAGE_SUFFIXES:
                    continue
                case = _case(path, data.splits)
                if case % data.splits.modulus in getattr(data.splits, split):
                    image, mask = _read(path, data)
                    fields.append(Field(f"{folder}/{path.stem}", case, group, image, mask))
    if not fields:
        raise Refusal(f"{root} holds no field of the {split} split")
    return fields


def _case(path: Path, splits: Splits) -> int:
    match = splits.case_pattern.search(path.stem)
    if match is None or not match[0].isdecimal():
        raise Refusal(f"{path}: '{splits.case_pattern.pattern}' finds no case number in the name")
    return int(match[0])


def _read(path: Path, data: Data) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    label = path.parent.parent / "label" / f"{path.stem}.png"
    if not label.is_file():
        raise Refusal(f"{path} has no mask at {label}")
    with Image.open(path) as image_file, Image.open(label) as label_file:
        image, mask = image_file.convert("RGB"), label_file.convert("L")
    if image.size != mask.size:
        raise Refusal(f"{label} is {mask.size}, and its image is {image.size}")
    box = (data.border, data.border, image.width - data.border, image.height - data.border)
    image, mask = image.crop(box), mask.crop(box)
    if data.size is not None:
        image = image.resize(data.size, Image.Resampling.BICUBIC)
        mask = mask.resize(data.size, Image.Resampling.BILINEAR)
    return np.array(image), np.array(mask) > 127
