"""The colours of an image's tissue, which are its laboratory's stain and scanner."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

# Glass, dust and bubbles are greyer than this.
_STAINED_CHROMA = 12
_FEWEST_PIXELS = 256
# Keeps a colour that hardly varies from being stretched into noise.
_NOISE_LEVELS = 6


def stained(rgb: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Which pixels show a stain."""
    chroma: NDArray[np.uint8] = np.ptp(rgb, axis=-1)
    return chroma >= _STAINED_CHROMA


@dataclass(frozen=True)
class Colours:
    """The mean RGB of the stained pixels, and the square root of their covariance."""

    mean: NDArray[np.float64]
    spread: NDArray[np.float64]

    @classmethod
    def of(cls, rgb: NDArray[np.uint8]) -> Self | None:
        """None where next to nothing is stained."""
        pixels = rgb[stained(rgb)].astype(np.float64)
        if len(pixels) < _FEWEST_PIXELS:
            return None
        variances, axes = np.linalg.eigh(np.cov(pixels.T))
        return cls(pixels.mean(0), axes * np.sqrt(variances + _NOISE_LEVELS**2) @ axes.T)

    def onto(self, other: Self) -> NDArray[np.float64]:
        """The 3×4 affine map that gives these colours the other's mean and spread."""
        matrix = other.spread @ np.linalg.inv(self.spread)
        return np.column_stack([matrix, other.mean - matrix @ self.mean])
