"""Draws batches: a label by its share, one of that label's regions, and a point in that region."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import shapely
import torch
from shapely.geometry.base import BaseGeometry
from torch import Tensor
from torch.utils.data import Dataset

from ..annotations.regions import Box, Region
from ..data import colours
from ..data.sample import Sample
from ..errors import Refusal
from ..labels import CONTROL, is_benign
from ..recipe import Augmentation, Network
from . import augment
from .chance import chance, uniform
from .hard_places import Place
from .stain import Stainer
from .targets import Targets

# A region counts once for each of these that it covers, and at least once.
_LARGE_REGION_PX = 1000 * 1000
_LEAST_CONTROL_SHARE = 0.2
_HARD_SHARE = 0.5
# A point on a control's glass is drawn again. The last try counts, so dust is still taught.
_TRIES_FOR_TISSUE, _PROBE_PX = 4, 16


class Batch(NamedTuple):
    """N×3×H×W RGB bytes and N×H×W label codes."""

    images: Tensor
    labels: Tensor
    #: Where each patch that was drawn as benign comes from, by its index in the batch.
    benign: dict[int, Place]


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
    """Gives the `Batch` of a `Draw`."""

    def __init__(self, samples: Sequence[Sample], network: Network, settings: Augmentation) -> None:
        self._samples, self._settings = samples, settings
        self._index_of = {sample: index for index, sample in enumerate(samples)}
        self._stainer = Stainer(samples if settings.stain else [])
        targets = Targets(network, samples[0].vocabulary)
        places: dict[str, list[tuple[Sample, Region]]] = {}
        for sample in samples:
            for region in _regions(sample):
                if targets.teaches(region.label):
                    label = CONTROL if is_benign(region.label) else region.label
                    places.setdefault(label, []).append((sample, region))
        shares = _shares(network, list(places), samples[0])
        self._pools = [_pool(places[label], network.mining.weight) for label in shares]
        self._bounds = _bounds(list(shares.values()))
        self.favour({})

    def favour(self, losses: Mapping[Place, float]) -> None:
        """From now on, half of the benign patches come from these places, by their losses."""
        # A resumed run may have been given other slides.
        known = {it: loss for it, loss in losses.items() if self._is_on_benign_tissue(it) and loss}
        self._hard = list(known)
        self._hard_bounds = _bounds(list(known.values()) or [1])

    def places(self, count: int) -> list[tuple[Sample, Region]]:
        """Evenly spaced draws of the label, so that every batch has the shares."""
        picks = (torch.arange(count) + torch.rand((), dtype=torch.float64)) / count
        pools = [self._pools[i] for i in torch.bucketize(picks, self._bounds, right=True).tolist()]
        return [pool.places[torch.bucketize(torch.rand(()), pool.bounds)] for pool in pools]

    def __getitem__(self, draw: Draw) -> Batch:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed(draw.name))
            patches, benign = [], {}
            for index, (sample, region) in enumerate(self.places(draw.count)):
                if is_benign(region.label) and self._hard and chance(_HARD_SHARE):
                    benign[index] = self._hard[torch.bucketize(torch.rand(()), self._hard_bounds)]
                    sample = self._samples[benign[index].sample]
                    x, y = (c + uniform(-0.1, 0.1) * draw.side for c in benign[index][1:])
                else:
                    # Off centre, or the network would learn that the middle holds the label.
                    x, y = (c + uniform(-0.25, 0.25) * draw.side for c in _point(sample, region))
                    if is_benign(region.label):
                        benign[index] = Place(self._index_of[sample], round(x), round(y))
                patch = augment.patch(sample, (x, y), draw.side, self._settings, self._stainer)
                patches.append(patch)
            images, labels = (torch.stack(part) for part in zip(*patches, strict=True))
            augment.splice(images, labels, self._settings)
        return Batch(images, labels, benign)

    def _is_on_benign_tissue(self, place: Place) -> bool:
        sample = self._samples[place.sample] if place.sample < len(self._samples) else None
        return sample is not None and (sample.control or bool(sample.regions))


def seed(name: str) -> int:
    """A seed that follows from the name alone."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:4])


def _regions(sample: Sample) -> Iterator[Region]:
    yield from sample.annotations
    if sample.control and not (tissue := sample.picture.tissue_shape).is_empty:
        yield Region(CONTROL, tissue)


def _shares(network: Network, present: list[str], example: Sample) -> dict[str, float]:
    """The recipe's shares. Of what they leave, controls get half and the others equal parts."""
    split, shares = example.split, network.shares
    # A rare class, or whole slides altogether, may be missing from so few images.
    if split != "train":
        shares = {label: share for label, share in shares.items() if label in present}
    for label in shares:
        if label not in present:
            raise Refusal(f"{network.name!r} needs {label!r} regions: the {split} split has none")
    if not present:
        raise Refusal(f"no region of the {split} split teaches {network.name!r} anything")
    rest = sorted(set(present) - {*shares, CONTROL})
    left = max(0.0, 1 - sum(shares.values()))
    if CONTROL in present and CONTROL not in shares:
        left /= 2 if rest else 1
        shares = shares | {CONTROL: max(left, _LEAST_CONTROL_SHARE)}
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


def _point(sample: Sample, region: Region) -> tuple[float, float]:
    for _ in range(_TRIES_FOR_TISSUE - 1 if region.label == CONTROL else 0):
        x, y = point_in(region.shape)
        if colours.stained(sample.picture.read(Box(int(x), int(y), _PROBE_PX, _PROBE_PX))).any():
            return x, y
    return point_in(region.shape)


def point_in(shape: BaseGeometry) -> tuple[float, float]:
    """A random one."""
    shapely.prepare(shape)
    left, top, right, bottom = shape.bounds
    for _ in range(20):
        points = torch.rand(64, 2).numpy() * (right - left, bottom - top) + (left, top)
        for x, y in points[shapely.contains_xy(shape, points)]:
            return x, y
    inner = shape.representative_point()
    return inner.x, inner.y
