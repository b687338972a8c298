"""Draws batches: a label by its share, one of that label's regions, and a point in that region."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import shapely
import torch
from shapely.geometry.base import BaseGeometry
from torch import Tensor
from torch.utils.data import Dataset

from ..annotations.regions import Region
from ..data.sample import Sample
from ..errors import Refusal
from ..labels import CONTROL, NOT, UNANNOTATED
from ..recipe import Augmentation, Network
from . import augment
from .targets import Targets

Batch = tuple[Tensor, Tensor]
# A region counts once for each of these that it covers, and at least once.
_LARGE_REGION_PX = 1000 * 1000


@dataclass(frozen=True)
class Draw:
    """Names a batch. The same name gives the same batch, in any process and after any other."""

    name: str
    count: int
    side: int


@dataclass(frozen=True)
class _Pool:
    places: list[tuple[Sample, Region]]
    bounds: Tensor


class Sampler(Dataset[Batch]):
    """Gives N×3×H×W RGB bytes and N×H×W label codes for a `Draw`."""

    def __init__(self, samples: Sequence[Sample], network: Network, settings: Augmentation) -> None:
        self._settings = settings
        targets = Targets(network, samples[0].vocabulary)
        places: dict[str, list[tuple[Sample, Region]]] = {}
        for sample in samples:
            for region in _regions(sample):
                if targets.teaches(region.label):
                    denial = region.label.startswith((NOT, UNANNOTATED))
                    label = CONTROL if denial else region.label
                    places.setdefault(label, []).append((sample, region))
        shares = _shares(network, list(places), samples[0])
        self._pools = [_pool(places[label], network.mining.weight) for label in shares]
        self._bounds = _bounds(list(shares.values()))

    def places(self, count: int) -> list[tuple[Sample, Region]]:
        """Evenly spaced draws of the label, so that every batch has the shares."""
        picks = (torch.arange(count) + torch.rand((), dtype=torch.float64)) / count
        pools = [self._pools[i] for i in torch.bucketize(picks, self._bounds, right=True).tolist()]
        return [pool.places[torch.bucketize(torch.rand(()), pool.bounds)] for pool in pools]

    def __getitem__(self, draw: Draw) -> Batch:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed(draw.name))
            patches = []
            for sample, region in self.places(draw.count):
                # Off centre, or the network would learn that the middle holds the label.
                x, y = (c + augment.uniform(-0.25, 0.25) * draw.side for c in _point(region.shape))
                patches.append(augment.patch(sample, (x, y), draw.side, self._settings))
            images, labels = (torch.stack(part) for part in zip(*patches, strict=True))
            augment.splice(images, labels, self._settings)
        return images, labels


def seed(name: str) -> int:
    """A seed that follows from the name alone."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:4])


def _regions(sample: Sample) -> Iterator[Region]:
    yield from sample.annotations
    if sample.control:
        tissue = shapely.union_all([box.shape() for box in sample.picture.tissue()])
        if not tissue.is_empty:
            yield Region(CONTROL, tissue)


def _shares(network: Network, present: list[str], example: Sample) -> dict[str, float]:
    """The recipe's shares, with what they leave divided evenly among the other labels."""
    split, shares = example.split, network.shares
    # A panel's rare class may be missing from so few slides.
    if example.panel and split != "train":
        shares = {label: share for label, share in shares.items() if label in present}
    for label in shares:
        if label not in present:
            raise Refusal(f"{network.name!r} needs {label!r} regions: the {split} split has none")
    if not present:
        raise Refusal(f"no region of the {split} split teaches {network.name!r} anything")
    rest = sorted(set(present) - set(shares))
    left = max(0.0, 1 - sum(shares.values()))
    return shares | {label: left / len(rest) for label in rest}


def _pool(places: list[tuple[Sample, Region]], hard_weight: float) -> _Pool:
    sizes = [max(1.0, region.shape.area / _LARGE_REGION_PX) for _, region in places]
    # Patients count by the root of their number of regions, so that none rules its label.
    per_patient: dict[str, float] = defaultdict(float)
    for size, (sample, _) in zip(sizes, places, strict=True):
        per_patient[sample.patient] += size
    weights = [
        size * (hard_weight if region.hard else 1) / math.sqrt(per_patient[sample.patient])
        for size, (sample, region) in zip(sizes, places, strict=True)
    ]
    return _Pool(places, _bounds(weights))


def _bounds(weights: list[float]) -> Tensor:
    totals = torch.tensor(weights, dtype=torch.float64).cumsum(0)
    return totals[:-1] / totals[-1]


def _point(shape: BaseGeometry) -> tuple[float, float]:
    shapely.prepare(shape)
    left, top, right, bottom = shape.bounds
    for _ in range(20):
        points = torch.rand(64, 2).numpy() * (right - left, bottom - top) + (left, top)
        for x, y in points[shapely.contains_xy(shape, points)]:
            return x, y
    inner = shape.representative_point()
    return inner.x, inner.y
