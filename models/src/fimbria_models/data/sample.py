"""A slide or a field, as training sees either: pixels and labels at the recipe's spacing."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
import shapely
from numpy.typing import NDArray

from ..annotations.regions import Box, Region, rasterise
from ..labels import CONTROL, OUTSIDE, UNLABELLED, Vocabulary
from ..recipe import Split

Bytes = NDArray[np.uint8]


class Picture(Protocol):
    """Where a sample's pixels come from."""

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""

    @property
    def to_base(self) -> tuple[float, float]:
        """How many of the annotations' pixels make one of these, across and down."""

    def read(self, box: Box) -> Bytes:
        """H×W×3 RGB, white beyond the image."""

    def tissue(self) -> list[Box]:
        """Boxes that cover the tissue and do not overlap."""


@dataclass(frozen=True, eq=False)
class Sample:
    """A slide has `regions`. A field has a `mask` of label codes, and `outlines` made from it."""

    name: str
    patient: str
    split: Split
    picture: Picture
    vocabulary: Vocabulary
    positive: bool
    control: bool = False
    regions: tuple[Region, ...] = ()
    mask: Bytes | None = None
    outlines: tuple[Region, ...] = ()
    groupings: dict[str, str] = field(default_factory=dict)

    def labels(self, box: Box) -> Bytes:
        """H×W label codes."""
        codes = self.vocabulary.codes
        if self.mask is not None:
            labels = cut(self.mask, box, OUTSIDE)
        else:
            rest = np.uint8(codes[CONTROL] if self.control else UNLABELLED)
            labels = cut(np.broadcast_to(rest, self.picture.size[::-1]), box, OUTSIDE)
        # A correction lies over an annotation, and a small region over a large one.
        near = (self.regions[index] for index in sorted(self._index.query(box.shape())))
        for region in sorted(near, key=lambda it: (it.hard, -(it.drawn_area or it.shape.area))):
            kept = np.isin(labels, [OUTSIDE, *self.vocabulary.firmer.get(region.label, ())])
            labels[rasterise(region.shape, box) & ~kept] = codes[region.label]
        return labels

    @cached_property
    def _index(self) -> shapely.STRtree:
        return shapely.STRtree([region.shape for region in self.regions])


def cut(array: Bytes, box: Box, fill: int) -> Bytes:
    """A copy of the box, with `fill` beyond the array."""
    out = np.full((box.height, box.width, *array.shape[2:]), fill, np.uint8)
    left, top = max(box.x, 0), max(box.y, 0)
    part = array[top : max(box.y + box.height, 0), left : max(box.x + box.width, 0)]
    out[top - box.y :, left - box.x :][: part.shape[0], : part.shape[1]] = part
    return out
