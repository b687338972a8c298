"""ASAP's XML. An annotation's class is its group or, outside any group, its name."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import shapely
from numpy.typing import NDArray

from ..errors import Refusal
from .regions import Region

Points = NDArray[np.float64]
_DEFAULT_NAME = re.compile(r"Annotation \d+")
_POINTS_PER_ARC = 8


def read(path: Path) -> list[Region]:
    """Every annotation, labelled with its class as written, or with "" where it has none."""
    try:
        root = ElementTree.parse(path).getroot()
        if root.tag != "ASAP_Annotations":
            raise ValueError(f"it starts with <{root.tag}>")
        return [_region(annotation) for annotation in root.iter("Annotation")]
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise Refusal(f"{path} is not ASAP's XML: {error!r}") from error


def _region(annotation: ElementTree.Element) -> Region:
    label = annotation.get("PartOfGroup", "None")
    if label == "None":
        name = annotation.get("Name", "")
        label = "" if _DEFAULT_NAME.fullmatch(name) else name
    ordered = sorted(annotation.iter("Coordinate"), key=lambda it: int(it.get("Order", "0")))
    # Under some languages' settings, ASAP writes a decimal comma.
    numbers = [float(it.attrib[axis].replace(",", ".")) for it in ordered for axis in "XY"]
    points: Points = np.reshape(numbers, (-1, 2))
    kind = annotation.get("Type", "Polygon").casefold()
    if kind == "rectangle" and len(points) == 2:
        return Region(label, shapely.envelope(shapely.MultiPoint(points)))
    if kind in ("dot", "pointset"):
        return Region(label, shapely.MultiPoint(points))
    if kind == "measurement" or len(np.unique(points, axis=0)) < 3:
        return Region(label, shapely.LineString())
    return Region(label, shapely.Polygon(_spline(points) if kind == "spline" else points))


def _spline(points: Points) -> Points:
    """The closed, centripetal Catmull-Rom curve that ASAP shows through the points."""
    start = points[(points != np.roll(points, 1, 0)).any(1)]
    before, end, after = (np.roll(start, shift, 0) for shift in (1, -1, -2))
    span_in, span, span_out = (
        np.linalg.norm(b - a, axis=1, keepdims=True) ** 0.5
        for a, b in ((before, start), (start, end), (end, after))
    )
    chord = (end - start) / span
    leaving = span * ((start - before) / span_in - (end - before) / (span_in + span) + chord)
    arriving = span * (chord - (after - start) / (span + span_out) + (after - end) / span_out)
    t = np.linspace(0, 1, _POINTS_PER_ARC, endpoint=False)[:, None, None]
    curve: Points = (
        start
        + (3 * t**2 - 2 * t**3) * (end - start)
        + t * (1 - t) ** 2 * leaving
        - t**2 * (1 - t) * arriving
    )
    return curve.transpose(1, 0, 2).reshape(-1, 2)
