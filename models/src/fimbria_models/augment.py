"""Cuts random patches from fields, with the white and the glass that surround tissue on a slide.

All randomness comes from PyTorch's global generator, as in torchvision.
"""

import io
import math

import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as tf

from .fields import Field
from .recipe import Augmentation

# Marks the tissue in the mask while it is moved, so that padding (0) can be told from it.
_UNMASKED, _MASKED = 1, 2


def patch(field: Field, size: int, settings: Augmentation) -> tuple[Tensor, Tensor]:
    """A 3×size×size image of bytes and its boolean mask."""
    glass = _glass(size, settings)
    if _chance(settings.empty):
        return glass, torch.zeros(size, size, dtype=torch.bool)
    image = torch.from_numpy(field.image).permute(2, 0, 1)
    marks = torch.from_numpy(field.mask)[None].to(torch.uint8) + _UNMASKED
    image, marks = _cut(*_move(image, marks, settings), size, settings)
    image = torch.where(marks > 0, _recolour(image, settings), glass)
    if _chance(settings.blur):
        image = v2.GaussianBlur(5, sigma=(0.3, 1.0))(image)
    if _chance(settings.jpeg):
        image = _jpeg(image, *settings.jpeg_quality)
    return image, marks[0] == _MASKED


def _move(image: Tensor, marks: Tensor, settings: Augmentation) -> tuple[Tensor, Tensor]:
    scale = _factor(settings.scale)
    shape = [round(side * scale) for side in image.shape[1:]]
    image = tf.resize(image, shape, InterpolationMode.BICUBIC)
    marks = tf.resize(marks, shape, InterpolationMode.NEAREST_EXACT)
    if _chance(settings.rotate):
        angle = _uniform(-45, 45)
        image = tf.rotate(image, angle, InterpolationMode.BILINEAR, fill=255)
        marks = tf.rotate(marks, angle, InterpolationMode.NEAREST, fill=0)
    turns = int(torch.randint(4, ()))
    image, marks = image.rot90(turns, (1, 2)), marks.rot90(turns, (1, 2))
    return (image.flip(2), marks.flip(2)) if _chance(0.5) else (image, marks)


def _cut(image: Tensor, marks: Tensor, size: int, settings: Augmentation) -> tuple[Tensor, Tensor]:
    reach = size // 3 if _chance(settings.overhang) else 0
    top, left = (
        round(_uniform(min(0, side - size) - reach, max(0, side - size) + reach))
        for side in image.shape[1:]
    )
    return tf.crop(image, top, left, size, size), tf.crop(marks, top, left, size, size)


def _recolour(image: Tensor, settings: Augmentation) -> Tensor:
    # A gamma scales optical density, as more or less stain does, and leaves white alone.
    overall = _factor(settings.gamma)
    gammas = torch.tensor([overall * _factor(settings.channel_gamma) for _ in range(3)])
    table = (torch.linspace(0, 1, 256) ** gammas[:, None] * 255).round().to(torch.uint8)
    image = table.gather(1, image.flatten(1).long()).view(image.shape)
    jitter = v2.ColorJitter(
        contrast=settings.contrast, saturation=settings.saturation, hue=settings.hue
    )
    # Pillow shifts hue several times faster than the tensor code.
    recoloured: Tensor = tf.pil_to_tensor(jitter(tf.to_pil_image(image)))
    return recoloured


def _jpeg(image: Tensor, worst: int, best: int) -> Tensor:
    # torchvision's own JPEG codec is deprecated.
    file = io.BytesIO()
    tf.to_pil_image(image).save(file, "JPEG", quality=int(torch.randint(worst, best + 1, ())))
    decoded: Tensor = tf.pil_to_tensor(Image.open(file))
    return decoded


def _glass(size: int, settings: Augmentation) -> Tensor:
    """Pure white, as outside the scan, or the faintly tinted and noisy glass inside it."""
    if not _chance(settings.tinted_glass):
        return torch.full((3, size, size), 255, dtype=torch.uint8)
    tint = _uniform(220, 252) + 3 * torch.randn(3, 1, 1)
    return (tint + _uniform(0, 2.5) * torch.randn(1, size, size)).clamp(0, 255).to(torch.uint8)


def _uniform(low: float, high: float) -> float:
    return low + (high - low) * float(torch.rand(()))


def _factor(bounds: tuple[float, float]) -> float:
    return math.exp(_uniform(math.log(bounds[0]), math.log(bounds[1])))


def _chance(probability: float) -> bool:
    return float(torch.rand(())) < probability
