"""Finds the regions of a training sample that a network gets wrong."""

from collections.abc import Iterator

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Polygon
from torch import nn

from ..annotations.regions import Region, outline, polygons
from ..data.sample import Bytes, Sample
from ..labels import NOT, UNLABELLED
from ..recipe import Network, Recipe
from . import predict
from .session import Machine
from .targets import Targets


class Miner:
    """A trained network, and what counts as its error."""

    def __init__(
        self, model: nn.Module, network: Network, recipe: Recipe, machine: Machine
    ) -> None:
        self._model, self._network, self._machine = model, network, machine
        self._least_px = network.mining.min_area_um2 / recipe.spacing_um**2
        self._codes = recipe.vocabulary().codes
        self._tolerated = Targets(network, recipe.vocabulary()).tolerated.numpy()
        # To find stroma within a coarse outline is what this network is there for.
        for later in recipe.networks:
            if later.trim and later.trim.by == network.name:
                self._tolerated[[self._codes[label] for label in later.trim.labels]] = True

    def wrong_regions(self, sample: Sample) -> list[Region]:
        """The largest wrong regions of each label, labelled with what they should have been."""
        # Where a class is annotated exhaustively, it is wrong wherever nothing is annotated.
        annotated = any(not region.hard for region in sample.regions)
        exhaustive = self._network.exhaustive if annotated else []
        boxes = (
            box
            for box in sample.picture.tissue()
            if exhaustive or not self._tolerated[np.unique(sample.labels(box))].all()
        )
        pieces: dict[str, list[Polygon]] = {}
        for tile, found in predict.probabilities(self._model, sample.picture, boxes, self._machine):
            inner = tile.shape().buffer(-0.25)
            likeliest = found.max(0).indices.numpy()
            for label, mask in self._errors(sample.labels(tile), likeliest, exhaustive):
                # A small piece at the tile's edge may be part of a large region.
                pieces.setdefault(label, []).extend(
                    piece
                    for piece in polygons(outline(mask, tile.x, tile.y))
                    if piece.area >= self._least_px or not inner.contains(piece)
                )
        return [
            Region(label, part.simplify(0.5), hard=True)
            for label, parts in pieces.items()
            for part in self._largest(parts)
        ]

    def _errors(
        self, labels: Bytes, likeliest: NDArray[np.int64], exhaustive: list[str]
    ) -> Iterator[tuple[str, NDArray[np.bool_]]]:
        wrong = ~self._tolerated[labels, likeliest]
        present = set(np.unique(labels[wrong]).tolist())
        for label, code in self._codes.items():
            if code in present:
                yield label, wrong & (labels == code)
        for name in exhaustive:
            found = likeliest == self._network.classes.index(name)
            yield NOT + name, found & (labels == UNLABELLED)

    def _largest(self, pieces: list[Polygon]) -> list[Polygon]:
        joined = [it for it in polygons(shapely.union_all(pieces)) if it.area >= self._least_px]
        return sorted(joined, key=lambda part: -part.area)[: self._network.mining.most_regions]
