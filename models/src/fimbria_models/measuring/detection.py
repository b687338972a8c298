"""Scores points against annotated nuclei, as PASCAL VOC scores boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Dots:
    """N points of one image: x and y in µm, the index of the class, and the probability."""

    xy_um: Floats
    classes: NDArray[np.intp]
    probabilities: Floats

    def where(self, kept: Flags) -> Self:
        return type(self)(self.xy_um[kept], self.classes[kept], self.probabilities[kept])


@dataclass(frozen=True)
class Matches:
    """Each detection's probability and whether it is right, and the number of nuclei to find."""

    probabilities: Floats
    right: Flags
    nuclei: int

    @classmethod
    def of(cls, found: Dots, true: Dots, within_um: float) -> Self:
        """Each detection claims its nearest nucleus. All but the likeliest claim are false."""
        order = np.argsort(-found.probabilities, kind="stable")
        nuclei = shapely.STRtree(np.asarray(shapely.points(true.xy_um)))
        claimants, claimed = nuclei.query_nearest(
            shapely.points(found.xy_um[order]), within_um, all_matches=False
        )
        right = np.zeros(len(order), bool)
        right[claimants[np.unique(claimed, return_index=True)[1]]] = True
        return cls(found.probabilities[order], right, len(true.xy_um))

    @classmethod
    def pooled(cls, each: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([it.probabilities for it in each]),
            np.concatenate([it.right for it in each]),
            sum(it.nuclei for it in each),
        )

    @property
    def f1(self) -> float | None:
        total = len(self.right) + self.nuclei
        return 2 * int(self.right.sum()) / total if total else None

    @property
    def average_precision(self) -> float | None:
        """The area under the highest precision at each recall or beyond."""
        if not self.nuclei:
            return None
        detections, right = self._curve()
        precision = np.maximum.accumulate((right / detections)[::-1])[::-1]
        return float(np.diff(right, prepend=0) @ precision / self.nuclei)

    def best_threshold(self, floor: float) -> float | None:
        """That of the best F1, to two decimals. `floor` is what the detections had to exceed."""
        if not self.right.any():
            return None

        def f1(threshold: float) -> float:
            kept = self.probabilities > threshold
            return int(self.right[kept].sum()) / (int(kept.sum()) + self.nuclei)

        steps = [step / 100 for step in range(100) if step / 100 >= floor]
        scores = [f1(step) for step in steps]
        best = [step for step, score in zip(steps, scores, strict=True) if score == max(scores)]
        return best[len(best) // 2]

    def _curve(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """From the highest probability down: the detections that reach it, and the right ones."""
        levels, level_of = np.unique(-self.probabilities, return_inverse=True)
        right = np.bincount(level_of[self.right], minlength=len(levels))
        return np.bincount(level_of).cumsum(), right.cumsum()
