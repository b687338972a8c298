"""Finds the regions of a training sample that a network gets wrong."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Polygon
from torch import nn

from ..annotations.regions import Region, mostly_within, outline, polygons
from ..data.sample import Bytes, Sample
from ..labels import IGNORED, OTHER, UNANNOTATED, UNLABELLED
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

    def wrong_regions(self, sample: Sample, proposed: Sequence[Region] = ()) -> list[Region]:
        """The largest wrong regions of each label, labelled with what they should have been.

        What was `proposed` before is either sampled already, or was deleted on purpose.
        """
        # Where a class is annotated exhaustively, it is wrong wherever nothing is annotated.
        annotated = any(not it.hard and it.label != IGNORED for it in sample.regions)
        exhaustive = self._network.exhaustive if annotated else []
        boxes = (
            box
            for box in sample.picture.tissue()
            if exhaustive or not self._tolerated[np.unique(sample.labels(box))].all()
        )
        # Where the networks disagree within a pathologist's outline, either may be the wrong one.
        cut = [it for it in sample.regions if it.label == OTHER and it.drawn_area]
        sample = replace(
            sample,
            regions=tuple(replace(it, label=IGNORED) if it in cut else it for it in sample.regions),
        )
        pieces: dict[str, list[Polygon]] = {}
        for tile, found in predict.probabilities(self._model, sample.picture, boxes, self._machine):
            inner = tile.shape().buffer(-0.25)
            for label, mask in self._errors(sample.labels(tile), found.numpy(), exhaustive):
                # A small piece at the tile's edge may be part of a large region.
                pieces.setdefault(label, []).extend(
                    piece
                    for piece in polygons(outline(mask, tile.x, tile.y))
                    if piece.area >= self._least_px or not inner.contains(piece)
                )
        return [
            Region(label, part.simplify(0.5), hard=True)
            for label, parts in pieces.items()
            for part in self._largest(parts, proposed)
        ]

    def _errors(
        self, labels: Bytes, probabilities: NDArray[np.float32], exhaustive: list[str]
    ) -> Iterator[tuple[str, NDArray[np.bool_]]]:
        network, likeliest = self._network, probabilities.argmax(0)
        found = likeliest.copy()
        # A slide is flagged by pixels that are far from the likeliest class.
        for name, above in network.flags.items():
            index = network.classes.index(name)
            found[probabilities[network.terms(name)].sum(0) > above] = index
        wrong = ~self._tolerated[labels, found]
        present = set(np.unique(labels[wrong]).tolist())
        for label, code in self._codes.items():
            if code in present:
                yield label, wrong & (labels == code)
        for name in exhaustive:
            index = network.classes.index(name)
            own = (likeliest == index) | (probabilities[index] > network.flags.get(name, 1))
            yield UNANNOTATED + name, own & (labels == UNLABELLED)

    def _largest(self, pieces: list[Polygon], proposed: Sequence[Region]) -> list[Polygon]:
        joined = [it for it in polygons(shapely.union_all(pieces)) if it.area >= self._least_px]
        new = [it for it in joined if not mostly_within(it, proposed)]
        return sorted(new, key=lambda part: -part.area)[: self._network.mining.most_regions]
