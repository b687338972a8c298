"""Shares a slide's annotations out among the panels, each at its own spacing."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import shapely

from ..annotations import reading
from ..annotations.regions import Box, Region
from ..errors import Refusal
from ..labels import IGNORED, OTHER, fold
from ..recipe import WHOLE_SLIDE, Network, Recipe
from .sample import Panel, Sample
from .slide_list import Row
from .slides import SlidePicture

# An outline up to this size stands for the nucleus at its centre. A larger one holds many.
_MOST_NUCLEUS_UM2 = 1000


def of_slide(row: Row, picture: SlidePicture, slide: Sample, recipe: Recipe) -> list[Sample]:
    """A sample for each panel that the slide is annotated for."""
    drawn = list(_drawn(row, picture, recipe))
    samples = []
    for network in recipe.networks:
        own = [it for it in drawn if network.sees(it.label) or it.label == network.roi]
        if any(it.label != IGNORED for it in own):
            scaled = replace(picture, spacing_um=recipe.spacing_of(network))
            across, down = scaled.to_base
            own = [it.moved((1 / across, 1 / down)) for it in own]
            samples.append(_sample(row, replace(slide, picture=scaled), own, network, recipe))
    if not samples:
        raise Refusal(f"{row}: the slide has no annotation for any network")
    return samples


def panel(
    network: Network, recipe: Recipe, rois: Sequence[Region], points: Sequence[Region]
) -> Panel:
    spacing_um = recipe.spacing_of(network)
    radius_px = network.points.radius_um / spacing_um if network.points else 0
    return Panel(network.name, spacing_um, tuple(rois), tuple(points), radius_px)


def summary(samples: Sequence[Sample]) -> str:
    """For each panel and split, its patients and what is annotated."""
    lines = []
    panels = {it.panel.name: it.panel.spacing_um for it in samples if it.panel}
    for name, spacing_um in sorted(panels.items()):
        for split in ("train", "val", "test"):
            own = [it for it in samples if it.panel and (it.panel.name, it.split) == (name, split)]
            if not own:
                continue
            patients = len({sample.patient for sample in own})
            lines.append(f"{name}, {split}: {len(own)} images of {patients} patients")
            marks = [mark for sample in own for mark in sample.annotations]
            counts = Counter((mark.label, mark.is_points) for mark in marks)
            for (label, is_points), count in sorted(counts.items()):
                area_px = sum(mark.shape.area for mark in marks if mark.label == label)
                what = (
                    "points" if is_points else f"regions, {area_px * spacing_um**2 / 1e6:.3f} mm²"
                )
                lines.append(f"  {label}: {count} {what}")
    return "\n".join(lines)


def _drawn(row: Row, picture: SlidePicture, recipe: Recipe) -> Iterator[Region]:
    """With the recipe's labels, in the pixels of the finest level."""
    meanings, base = recipe.vocabulary().meanings, picture.about["base"]
    counted = {IGNORED, *(label for it in recipe.networks if it.points for label in it.targets)}
    for column in (it for it in ("annotations", "hard") if it in row.cells):
        path = row.path(column)
        written = [
            Region(meanings.get(fold(it.label), it.label), it.shape, column == "hard")
            for it in reading.read(path)
        ]
        reading.refuse_outside(path, written, (base["columns"], base["rows"]))
        yield from (it for it in written if it.is_points and it.label in counted)
        rest = [it for it in written if not (it.is_points and it.label in counted)]
        yield from reading.areas(path, rest)


def _sample(row: Row, slide: Sample, own: list[Region], network: Network, recipe: Recipe) -> Sample:
    rois = [Region(OTHER, it.shape) for it in own if it.label == network.roi]
    if network.roi == WHOLE_SLIDE:
        rois = [Region(OTHER, Box(0, 0, *slide.picture.size).shape())]
    own = [it for it in own if it.label != network.roi]
    ignored = [it.shape for it in own if it.label == IGNORED]
    if hidden := sum(any(shape.covers(roi.shape) for shape in ignored) for roi in rois):
        print(f"{row}: ignored regions cover {hidden} of {network.roi!r} whole", file=sys.stderr)
    points: list[Region] = []
    if network.points:
        nuclei = [it for it in own if it.is_points or it.label in network.targets]
        own = [it for it in own if not (it.is_points or it.label in network.targets)]
        points = _within(
            row, list(_centres(row, nuclei, recipe.spacing_of(network))), rois, network
        )
    regions = tuple(it for it in own if not it.is_points)
    return replace(slide, regions=regions, panel=panel(network, recipe, rois, points))


def _centres(row: Row, nuclei: list[Region], spacing_um: float) -> Iterator[Region]:
    for region in nuclei:
        for part in shapely.get_parts(region.shape):
            if (area_um2 := part.area * spacing_um**2) > _MOST_NUCLEUS_UM2:
                raise Refusal(
                    f"{row}: a region of {region.label!r} covers {area_um2:.0f} µm², and that"
                    " label is for single nuclei: mark each with a point"
                )
            yield Region(region.label, part.centroid, region.hard)


def _within(row: Row, points: list[Region], rois: list[Region], network: Network) -> list[Region]:
    """Beyond a region of interest, nothing tells a nucleus with no point from no nucleus."""
    area = shapely.union_all([roi.shape for roi in rois])
    shapely.prepare(area)
    inside = [point for point in points if area.intersects(point.shape)]
    given, kept = (sum(it.label != IGNORED for it in each) for each in (points, inside))
    sentence = f"{row}: {given - kept} of {given} nuclei lie in no {network.roi!r} region"
    if given and not kept:
        raise Refusal(f"{sentence}: draw one around each part in which all nuclei are marked")
    if kept < given:
        print(f"{sentence}, and are left out", file=sys.stderr)
    return inside
