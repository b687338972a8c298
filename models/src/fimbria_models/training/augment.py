"""Cuts a patch from a sample and varies it, with torchvision's transforms.

The transforms work on Pillow's images, which is several times faster than on tensors.
"""

import io
import math

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as tf

from ..annotations.regions import Box
from ..data.sample import Bytes, Sample
from ..labels import OUTSIDE
from ..recipe import Augmentation
from .chance import chance, factor, uniform
from .stain import Stainer

Pair = tuple[Image.Image, Image.Image]
# The elastic deformation is smooth between random shifts this far apart.
_ELASTIC_CELL_PX = 64


def patch(
    sample: Sample, centre: tuple[float, float], side: int, settings: Augmentation, stainer: Stainer
) -> tuple[Tensor, Tensor]:
    """3×side×side RGB bytes from about `centre`, and side×side label codes."""
    if chance(settings.empty):
        return tf.pil_to_tensor(_glass(side, settings)), torch.full((side, side), OUTSIDE).byte()
    image, labels = _move(sample, centre, side, settings)
    if settings.stain and chance(settings.stain):
        image = stainer.restain(image, sample)
    image = _recolour(image, settings)
    outside = np.array(labels) == OUTSIDE
    if outside.any():
        image.paste(_glass(side, settings), mask=Image.fromarray(outside))
    rgb = tf.pil_to_tensor(image)
    if chance(settings.blur):
        kernel = 2 * math.ceil(2 * settings.blur_sigma_px[1]) + 1
        rgb = v2.GaussianBlur(kernel, settings.blur_sigma_px)(rgb)
    if settings.noise and chance(settings.noise):
        noise = uniform(*settings.noise_sigma) * torch.randn(rgb.shape)
        rgb = (rgb + noise).round().clamp(0, 255).byte()
    if chance(settings.jpeg):
        rgb = _jpeg(rgb, *settings.jpeg_quality)
    return rgb, tf.pil_to_tensor(labels)[0]


def splice(images: Tensor, labels: Tensor, settings: Augmentation) -> None:
    """Gives some patches a strip of their neighbour, so that a class has to be judged locally."""
    donors = images.roll(1, 0), labels.roll(1, 0)
    for index in range(len(images)):
        if chance(settings.splice):
            width = round(uniform(0.25, 0.5) * images.shape[-1])
            strip = slice(width) if chance(0.5) else slice(-width, None)
            rows, columns = (strip, slice(None)) if chance(0.5) else (slice(None), strip)
            for batch, donor in zip((images, labels), donors, strict=True):
                batch[index, ..., rows, columns] = donor[index, ..., rows, columns]


def _move(sample: Sample, centre: tuple[float, float], side: int, settings: Augmentation) -> Pair:
    angle = uniform(-45, 45) if chance(settings.rotate) else 0
    elastic = chance(settings.elastic)
    # Nothing is drawn for what is off, so that a recipe keeps its weights as the list grows.
    sheared = settings.affine and chance(settings.affine)
    shear = uniform(-settings.shear_degrees, settings.shear_degrees) if sheared else 0
    # What turning and deforming bring into the patch is read from the sample too.
    reach = side + (2 * math.ceil(settings.elastic_px) + 4 if elastic else 0)
    turned = reach * math.sqrt(1 + abs(math.sin(math.radians(2 * angle))))
    outer = 2 * math.ceil(turned * (1 + abs(math.tan(math.radians(shear)))) / 2)
    pair = _read(sample, centre, round(outer / factor(settings.scale)), settings)
    shift = _displacement(reach, settings.elastic_px) if elastic else None
    flip, turns = chance(settings.flip), int(torch.randint(4, ())) if settings.rotate else 0

    def moved(image: Image.Image, mode: InterpolationMode) -> Image.Image:
        exact = mode == InterpolationMode.NEAREST
        image = tf.resize(image, [outer, outer], mode)
        if shear:
            image = tf.affine(image, 0, [0, 0], 1, [shear, 0], mode)
        image = tf.center_crop(tf.rotate(image, angle, mode), [reach, reach])
        if shift is not None:
            image = tf.elastic(image, shift, mode if exact else InterpolationMode.BILINEAR)
        image = tf.rotate(tf.center_crop(image, [side, side]), 90 * turns)
        return tf.horizontal_flip(image) if flip else image

    return moved(pair[0], InterpolationMode.BICUBIC), moved(pair[1], InterpolationMode.NEAREST)


def _read(sample: Sample, centre: tuple[float, float], side: int, settings: Augmentation) -> Pair:
    width, height = sample.picture.size
    x, y = (round(middle - side / 2) for middle in centre)
    if not chance(settings.overhang):
        x = min(max(x, min(0, width - side)), max(0, width - side))
        y = min(max(y, min(0, height - side)), max(0, height - side))
    box = Box(x, y, side, side)
    arrays = sample.picture.read(box), sample.labels(box)
    if chance(settings.mirror):
        arrays = _mirrored(arrays[0], box, width, height), _mirrored(arrays[1], box, width, height)
    return Image.fromarray(arrays[0]), Image.fromarray(arrays[1])


def _mirrored(array: Bytes, box: Box, width: int, height: int) -> Bytes:
    """Fills what lies beyond the image with its reflection."""
    left, top = max(0, -box.x), max(0, -box.y)
    right, bottom = max(0, box.x + box.width - width), max(0, box.y + box.height - height)
    if left + right >= box.width or top + bottom >= box.height:
        return array
    inside = array[top : box.height - bottom, left : box.width - right]
    return np.pad(inside, [(top, bottom), (left, right), (0, 0)][: array.ndim], "symmetric")


def _displacement(side: int, most_px: float) -> Tensor:
    # torchvision's ElasticTransform blurs noise of the patch's size, which is slow.
    cells = side // _ELASTIC_CELL_PX + 2
    coarse = (2 * torch.rand(2, cells, cells) - 1) * 2 * most_px / side
    smooth: Tensor = tf.resize(coarse, [side, side], InterpolationMode.BICUBIC)
    return smooth.permute(1, 2, 0)[None]


def _recolour(image: Image.Image, settings: Augmentation) -> Image.Image:
    # A gamma scales optical density, as more or less stain does, and leaves white alone.
    image = tf.adjust_gamma(image, factor(settings.gamma))
    if chance(settings.scanner_colour):
        image = _scanner_colour(image)
    jitter = v2.ColorJitter(
        settings.brightness, settings.contrast, settings.saturation, settings.hue
    )
    recoloured: Image.Image = jitter(image)
    return recoloured


def _scanner_colour(image: Image.Image) -> Image.Image:
    """Another camera: its own crosstalk between channels, tone curves and white balance."""
    crosstalk = 0.06 * torch.randn(3, 3)
    matrix = torch.eye(3) + crosstalk - torch.diag(crosstalk.sum(1))
    image = image.convert("RGB", tuple(torch.nn.functional.pad(matrix, (0, 1)).flatten().tolist()))
    ramp = np.linspace(0, 1, 256)
    curves = [255 * uniform(0.93, 1.03) * ramp ** factor((0.85, 1.18)) for _ in range(3)]
    return image.point(np.concatenate(curves).round().clip(0, 255).astype(int).tolist())


def _jpeg(rgb: Tensor, worst: int, best: int) -> Tensor:
    # torchvision's own JPEG codec is deprecated.
    file = io.BytesIO()
    quality, subsampling = int(torch.randint(worst, best + 1, ())), int(torch.randint(3, ()))
    tf.to_pil_image(rgb).save(file, "JPEG", quality=quality, subsampling=subsampling)
    decoded: Tensor = tf.pil_to_tensor(Image.open(file))
    return decoded


def _glass(side: int, settings: Augmentation) -> Image.Image:
    """Pure white, as outside the scan, or the faintly tinted and noisy glass inside it."""
    if not chance(settings.tinted_glass):
        return Image.new("RGB", (side, side), "white")
    tint = uniform(220, 252) + 3 * torch.randn(3)
    glass = tint + uniform(0, 2.5) * torch.randn(side, side, 1)
    return Image.fromarray(glass.clamp(0, 255).byte().numpy())
