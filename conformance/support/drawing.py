"""Sections drawn in µm, x to the right and y down, whose colours carry the right answers.

Red under 200 is epithelium. Each step of green below 140 adds 0.01 to the probability of
`aberrant`, and each step of blue below 140 to that of `invasive`. So a swap of channels, a wrong
colour space or black padding all show as wrong objects.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

Rgb = NDArray[np.uint8]
Colour = tuple[int, int, int]
# One spacing, or the spacing of rows and that of columns, in PixelSpacing's order.
Spacing = float | tuple[float, float]

GLASS: Colour = (244, 244, 244)
STROMA: Colour = (236, 196, 216)
EPITHELIUM: Colour = (120, 150, 190)


def row_and_column(spacing_um: Spacing) -> tuple[float, float]:
    return spacing_um if isinstance(spacing_um, tuple) else (spacing_um, spacing_um)


def fill(area: Rgb, colour: Colour) -> None:
    """By whole rows, which is many times faster than by pixels."""
    area[:] = np.full(area.shape[1:], colour, np.uint8)


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    width: float
    height: float

    @property
    def area_um2(self) -> float:
        return self.width * self.height


@dataclass(frozen=True)
class Lesion:
    """One object, made of boxes that don't overlap."""

    name: str
    probability: float
    boxes: tuple[Box, ...]
    finding: str = "aberrant"
    in_epithelium: bool = True

    @property
    def colour(self) -> Colour:
        red, green, blue = EPITHELIUM if self.in_epithelium else STROMA
        level = 140 - round(100 * self.probability)
        return (red, level, blue) if self.finding == "aberrant" else (red, green, level)

    @property
    def area_um2(self) -> float:
        return sum(box.area_um2 for box in self.boxes)

    @property
    def centroid_um(self) -> tuple[float, float]:
        x = sum((box.x + box.width / 2) * box.area_um2 for box in self.boxes)
        y = sum((box.y + box.height / 2) * box.area_um2 for box in self.boxes)
        return x / self.area_um2, y / self.area_um2


@dataclass(frozen=True)
class Drawing:
    width_um: float
    height_um: float
    tissue: tuple[tuple[Box, Colour], ...] = ()
    lesions: tuple[Lesion, ...] = ()
    glass: Colour = GLASS

    def render(self, spacing_um: Spacing) -> Rgb:
        """A pixel takes the colour at its centre."""
        down, across = row_and_column(spacing_um)
        rgb = np.empty((round(self.height_um / down), round(self.width_um / across), 3), np.uint8)
        fill(rgb, self.glass)
        painted = [(box, lesion.colour) for lesion in self.lesions for box in lesion.boxes]
        for box, colour in (*self.tissue, *painted):
            rows = slice(round(box.y / down), round((box.y + box.height) / down))
            fill(rgb[rows, round(box.x / across) : round((box.x + box.width) / across)], colour)
        return rgb

    def only(self, *names: str) -> "Drawing":
        """The same section with just these lesions."""
        by_name = {lesion.name: lesion for lesion in self.lesions}
        return replace(self, lesions=tuple(by_name[name] for name in names))

    def objects(self, min_area_um2: float = 100) -> list[Lesion]:
        """What the default bundle must find."""
        gated = (lesion for lesion in self.lesions if lesion.in_epithelium)
        return [lesion for lesion in gated if lesion.area_um2 >= min_area_um2]


# The default bundle's windows meet at multiples of 96 µm. Tiles meet at those of 128 or 256.
LESIONS = Drawing(
    width_um=1000,
    height_um=700,
    tissue=(
        (Box(20, 20, 700, 580), STROMA),
        (Box(40, 40, 580, 520), EPITHELIUM),
        (Box(900, 620, 50, 50), EPITHELIUM),
    ),
    lesions=(
        Lesion("in one window", 0.9, (Box(110, 110, 60, 40),)),
        Lesion("across a seam", 0.7, (Box(360, 110, 60, 50),)),
        Lesion("across window corners", 0.6, (Box(170, 360, 50, 44),)),
        Lesion("across tile corners", 0.65, (Box(490, 486, 48, 56),)),
        Lesion("diagonal", 0.85, (Box(226, 226, 30, 30), Box(256, 256, 32, 32))),
        Lesion("antidiagonal", 0.8, (Box(480, 160, 32, 32), Box(450, 192, 30, 30))),
        Lesion("U", 0.75, (Box(330, 230, 20, 80), Box(400, 230, 20, 80), Box(330, 310, 90, 20))),
        Lesion(
            "ring",
            0.55,
            (
                Box(460, 340, 100, 20),
                Box(460, 420, 100, 20),
                Box(460, 360, 20, 60),
                Box(540, 360, 20, 60),
            ),
        ),
        Lesion("under the threshold", 0.27, (Box(64, 448, 64, 64),)),
        Lesion("under the least area", 0.95, (Box(300, 480, 7, 7),)),
        Lesion("outside the gate", 0.95, (Box(650, 200, 40, 40),), in_epithelium=False),
        Lesion("on a fragment", 0.5, (Box(910, 630, 30, 30),)),
        Lesion("invasive", 0.7, (Box(350, 440, 70, 60),), finding="invasive"),
    ),
)
CLEAR = LESIONS.only()
