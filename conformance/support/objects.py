"""Compares a result's objects with the expected ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from support.drawing import Lesion
from support.product import Result
from support.slides import Options


@dataclass(frozen=True)
class Found:
    """An object, placed as a drawing is: in µm from the top left corner."""

    finding: str
    probability: float
    area_um2: float
    centroid_um: tuple[float, float]


@dataclass(frozen=True)
class Tolerance:
    probability: float
    area_share: float
    distance_um: float


# The same pixels: one more or less in any object is a failure.
EXACT = Tolerance(0.001, 1e-9, 0.01)
# Lossy codecs and resampling blur an object's edge by up to a pixel. They don't move it.
BLURRED = Tolerance(0.06, 0.1, 0.6)


def found_in(result: Result, corner_mm: tuple[float, float] = Options.corner_mm) -> list[Found]:
    def place(x_mm: float, y_mm: float) -> tuple[float, float]:
        return (corner_mm[1] - y_mm) * 1000, (corner_mm[0] - x_mm) * 1000

    return [
        Found(one["finding"], one["probability"], one["area_um2"], place(*one["centroid_mm"]))
        for one in result["objects"]
    ]


def matches(found: Found, expected: Found | Lesion, tolerance: Tolerance) -> bool:
    return (
        found.finding == expected.finding
        and abs(found.probability - expected.probability) <= tolerance.probability
        and abs(found.area_um2 / expected.area_um2 - 1) <= tolerance.area_share
        and math.dist(found.centroid_um, expected.centroid_um) <= tolerance.distance_um
    )


def assert_same(
    found: Sequence[Found], expected: Sequence[Found | Lesion], tolerance: Tolerance
) -> None:
    spare, missing = list(found), []
    for wanted in expected:
        if match := next((one for one in spare if matches(one, wanted, tolerance)), None):
            spare.remove(match)
        else:
            missing.append(
                Found(wanted.finding, wanted.probability, wanted.area_um2, wanted.centroid_um)
            )
    lines = [*(f"missing {one}" for one in missing[:8]), *(f"spare {one}" for one in spare[:8])]
    assert not lines, "\n".join([f"{len(found)} objects for {len(expected)}", *lines])
