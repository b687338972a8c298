"""Cuts coarse annotations down to the epithelium that an earlier network finds in them."""

import math
import sys
from dataclasses import replace

import shapely
from torch import nn

from ..annotations.regions import Box, Region, outline, polygons
from ..data.sample import Sample
from ..labels import OTHER
from ..recipe import Trim
from . import predict
from .session import Machine

# Where less than this share would be left, the network missed the lesion: the annotator is right.
_LEAST_SHARE = 0.1


def trimmed(model: nn.Module, trim: Trim, sample: Sample, machine: Machine) -> list[Region]:
    """The sample's regions. What is cut from one becomes a region labelled `other`."""
    regions = []
    for region in sample.regions:
        if region.hard or region.label not in trim.labels:
            regions.append(region)
            continue
        left, top, right, bottom = region.shape.bounds
        x, y = math.floor(left), math.floor(top)
        box = Box(x, y, math.ceil(right) - x, math.ceil(bottom) - y)
        found = shapely.union_all(
            [
                outline((1 - probabilities[0] > trim.above).numpy(), tile.x, tile.y)
                for tile, probabilities in predict.probabilities(
                    model, sample.picture, [box], machine
                )
            ]
        ).simplify(0.5)
        kept = shapely.MultiPolygon(polygons(region.shape & found))
        if kept.area < _LEAST_SHARE * region.shape.area:
            across, down = sample.picture.to_base
            print(
                f"{sample.name}: {trim.by!r} finds almost nothing in the {region.label!r} region"
                f" at x {x * across:.0f}, y {y * down:.0f}, which stays as drawn",
                file=sys.stderr,
            )
            regions.append(region)
            continue
        regions.append(replace(region, shape=kept, drawn_area=region.shape.area))
        if cut := polygons(region.shape - found):
            regions.append(Region(OTHER, shapely.MultiPolygon(cut), drawn_area=region.shape.area))
    return regions
