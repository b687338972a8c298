"""A labelled region, and the ways between shapes and pixels."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import contourpy
import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from shapely import MultiPolygon, Polygon
from shapely.geometry.base import BaseGeometry

# Pillow draws an edge within this many pixels of its place.
_DOUBT_PX = 2


class Box(NamedTuple):
    """A rectangle of whole pixels, which may reach beyond the image."""

    x: int
    y: int
    width: int
    height: int

    def shape(self) -> Polygon:
        return shapely.box(self.x, self.y, self.x + self.width, self.y + self.height)


@dataclass(frozen=True)
class Region:
    """An area or some points, with a label. Pixel (0, 0) spans 0 to 1, as in ASAP and QuPath."""

    label: str
    shape: BaseGeometry
    hard: bool = False
    #: For either part of a trimmed region, the area of its outline as drawn.
    drawn_area: float | None = None

    @property
    def is_points(self) -> bool:
        return isinstance(self.shape, shapely.Point | shapely.MultiPoint)

    def moved(self, scale: tuple[float, float], shift: tuple[float, float] = (0, 0)) -> Self:
        """Scaled about the origin, then shifted."""
        return replace(self, shape=shapely.transform(self.shape, lambda xy: xy * scale + shift))


def polygons(shape: BaseGeometry) -> list[Polygon]:
    """The parts that have an area."""
    parts = shapely.get_parts(shapely.get_parts(shape))
    return [part for part in parts if isinstance(part, Polygon) and part.area > 0]


def mostly_within(shape: BaseGeometry, regions: Iterable[Region]) -> bool:
    """Whether the regions cover more than half of it."""
    touching = [region.shape for region in regions if region.shape.intersects(shape)]
    return (shape & shapely.union_all(touching)).area > shape.area / 2


def outline(mask: NDArray[np.bool_], x: int = 0, y: int = 0) -> MultiPolygon:
    """The shape of a mask whose corner lies at x, y. Those of adjoining masks touch."""
    generator = contourpy.contour_generator(z=np.pad(mask, 1), fill_type="OuterOffset")
    parts = []
    for points, offsets in zip(*generator.filled(0.5, 2), strict=True):
        shell, *holes = np.split(np.add(points, (x - 0.5, y - 0.5)), offsets[1:-1])
        parts.append(Polygon(shell, holes))
    return MultiPolygon(parts)


def rasterise(shape: BaseGeometry, box: Box) -> NDArray[np.bool_]:
    """The box's pixels that the shape covers, to within a pixel."""
    canvas = Image.new("1", (box.width, box.height))
    draw = ImageDraw.Draw(canvas)
    # The outermost first, so that an island is drawn after the hole that it lies in.
    for part in sorted(polygons(shape), key=lambda part: -part.envelope.area):
        for index, ring in enumerate((part.exterior, *part.interiors)):
            points = shapely.get_coordinates(ring) - (box.x, box.y)
            draw.polygon(np.floor(points).ravel().tolist(), fill=index == 0)
    return np.array(canvas)


def rasterise_exactly(shape: BaseGeometry, box: Box) -> NDArray[np.bool_]:
    """The pixels whose centres it covers, so that areas hold. Only those by an edge are tested."""
    canvas = Image.new("1", (box.width + 2 * _DOUBT_PX, box.height + 2 * _DOUBT_PX))
    for ring in shapely.get_rings(polygons(shape)):
        points = shapely.get_coordinates(ring) - (box.x, box.y) + _DOUBT_PX
        ImageDraw.Draw(canvas).line(np.floor(points).ravel().tolist(), fill=True)
    edges, shifts = np.array(canvas), range(2 * _DOUBT_PX + 1)
    edges = np.logical_or.reduce([edges[n : n + box.height] for n in shifts])
    rows, columns = np.logical_or.reduce([edges[:, n : n + box.width] for n in shifts]).nonzero()
    mask = rasterise(shape, box)
    shapely.prepare(shape)
    mask[rows, columns] = shapely.intersects_xy(shape, columns + box.x + 0.5, rows + box.y + 0.5)
    return mask
