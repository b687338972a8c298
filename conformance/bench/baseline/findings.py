"""Objects, areas and the verdict."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.measure import approximate_polygon, find_contours

from bench.baseline.inference import Plane, Table
from bench.baseline.reading import Reader


@dataclass(frozen=True)
class Object:
    finding: Table
    probability: float
    area_um2: float
    flagged: bool
    # Rows and columns.
    centroid: NDArray[np.float64]
    outline: NDArray[np.float64]
    centroid_mm: list[float]

    def record(self) -> Table:
        keys = "probability", "area_um2", "centroid_mm", "flagged"
        return {"finding": self.finding["name"]} | {key: getattr(self, key) for key in keys}


@dataclass(frozen=True)
class Found:
    finding: Table
    area_um2: float
    objects: list[Object]
    mask: NDArray[np.bool_]
    # The probability × 255 inside objects, for the verdict's finding.
    shades: NDArray[np.uint8] | None = None


def measure(manifest: Table, reader: Reader, plane: Plane) -> Found:
    finding, pixel_um2, rule = plane.finding, reader.spacing_um**2, manifest["verdict"]
    if finding["kind"] == "area":
        return Found(finding, int(np.count_nonzero(plane.mask)) * pixel_um2, [], plane.mask)
    rules = {it["finding"]: it["threshold"] for it in (rule, *rule["also"])}
    labels, _ = ndimage.label(plane.mask, np.ones((3, 3)))
    objects, mask = [], np.zeros(labels.shape, bool)
    shades = np.zeros(labels.shape, np.uint8)
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        inside = labels[box] == label
        values = plane.probability[box][inside]
        if (area_um2 := len(values) * pixel_um2) < finding["min_area_um2"]:
            continue
        probability = float(values.mean(dtype=np.float64))
        corner = np.array([box[0].start, box[1].start])
        centroid = np.argwhere(inside).mean(0) + corner
        flagged, outline = probability >= rules[finding["name"]], np.empty((0, 2))
        shades[box][inside] = np.rint(values * 255)
        if flagged:
            mask[box] |= inside
            rings = find_contours(np.pad(inside, 1), 0.5, fully_connected="high")
            outline = approximate_polygon(max(rings, key=len), 0.5) + corner - 1
        place_mm = reader.slide_mm(centroid)[:2].tolist()
        objects.append(Object(finding, probability, area_um2, flagged, centroid, outline, place_mm))
    total_um2 = sum(it.area_um2 for it in objects)
    decides = finding["name"] == rule["finding"]
    return Found(finding, total_um2, objects, mask, shades if decides else None)


def verdict(objects: list[Object]) -> str:
    return "suspicious" if any(it.flagged for it in objects) else "not_suspicious"


def score(manifest: Table, objects: list[Object]) -> float:
    own = (it for it in objects if it.finding["name"] == manifest["verdict"]["finding"])
    return max((it.probability for it in own), default=0.0)
