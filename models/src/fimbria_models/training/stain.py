"""Gives a patch another laboratory's stain, so that colour can't tell a lesion from the rest."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from ..data.colours import Colours
from ..data.sample import Sample
from .chance import chance, factor, one_of

# The optical densities of haematoxylin and eosin (Ruifrok and Johnston, 2001), and what is left.
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [-0.33, -0.08, 0.94]])
_AMOUNTS = (0.65, 1.5)
_HUE_SIGMA = 0.07
_BORROWED, _GREY = 0.8, 0.08
_DENSITY = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)


class Stainer:
    """Knows the colours of all the training images."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        def colours(of_slides: bool) -> list[Colours]:
            each = (it.picture.colours for it in samples if it.is_slide == of_slides)
            return [it for it in each if it]

        # Slides are what will be analysed, so even a few lend three times as often as all fields.
        self._lenders = [it for it in (*[colours(True)] * 3, colours(False)) if it]

    def restain(self, image: Image.Image, sample: Sample) -> Image.Image:
        """Mostly in another image's colours, and always with other amounts and hues of dye."""
        if (own := sample.picture.colours) and self._lenders and chance(_BORROWED):
            affine = own.onto(one_of(one_of(self._lenders)))
            image = image.convert("RGB", tuple(affine.ravel().tolist()))
        amounts = np.array([[factor(_AMOUNTS)] for _ in _STAINS])
        dyes = amounts * (_STAINS + _HUE_SIGMA * torch.randn(3, 3).numpy())
        mixing = np.linalg.solve(_STAINS, dyes).astype(np.float32)
        light = 256 * np.exp(-(_DENSITY[np.array(image)] @ mixing)) - 0.5
        image = Image.fromarray(light.clip(0, 255).astype(np.uint8))
        return image.convert("L").convert("RGB") if chance(_GREY) else image
