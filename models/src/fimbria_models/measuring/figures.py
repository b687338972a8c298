"""A bundle's figures on a split."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from ..errors import Refusal

_DRAWS = 1000
_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Areas:
    """Pixels of a field's mask, of what was found, and of both."""

    true: int
    found: int
    shared: int


@dataclass(frozen=True)
class Observation:
    """What is true of one sample, and what Fimbria said. It has no score if it was not assessed."""

    name: str
    patient: str
    positive: bool
    score: float | None
    suspicious: bool
    withheld: bool = False
    reason: str | None = None
    areas: Areas | None = None


@dataclass(frozen=True)
class Estimate:
    """A value and its 95 % interval."""

    value: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Figures:
    """Of the samples that were assessed. The others are named, with the reason.

    `withheld` names all that could not have been cleared, as by the limits, flagged or not.
    """

    positives: int
    negatives: int
    patients: int
    auroc: Estimate
    false_negatives: int
    false_positives: int
    sensitivity: float
    specificity: float
    dice_pooled: float | None
    dice_mean: float | None
    withheld: list[str]
    not_assessed: dict[str, str | None]


def summarise(observations: Sequence[Observation]) -> Figures:
    """Sensitivity and specificity are those of the verdicts as issued."""
    assessed = [o for o in observations if o.score is not None]
    positives = [o for o in assessed if o.positive]
    negatives = [o for o in assessed if not o.positive]
    if not positives or not negatives:
        raise Refusal(
            f"{len(positives)} positive and {len(negatives)} negative slides give no ROC curve;"
            f" {len(observations) - len(assessed)} more were not assessed"
        )
    missed = sum(not o.suspicious for o in positives)
    false = sum(o.suspicious for o in negatives)
    areas = [o.areas for o in assessed if o.areas]
    return Figures(
        positives=len(positives),
        negatives=len(negatives),
        patients=len({o.patient for o in assessed}),
        auroc=_auroc(assessed),
        false_negatives=missed,
        false_positives=false,
        sensitivity=1 - missed / len(positives),
        specificity=1 - false / len(negatives),
        dice_pooled=_dice(areas) if areas else None,
        dice_mean=sum(_dice([each]) for each in areas) / len(areas) if areas else None,
        withheld=[o.name for o in observations if o.withheld],
        not_assessed={o.name: o.reason for o in observations if o.score is None},
    )


def _dice(areas: Sequence[Areas]) -> float:
    total = sum(each.true + each.found for each in areas)
    return 2 * sum(each.shared for each in areas) / total if total else 1.0


def _auroc(observations: Sequence[Observation]) -> Estimate:
    labels = np.array([o.positive for o in observations])
    scores = np.array([o.score for o in observations], float)
    # The AUROC is the share of (positive, negative) pairs that are in order; a tie counts half.
    in_order = (np.sign(scores[labels, None] - scores[~labels]) + 1) / 2
    # The slides of one patient resemble each other, so whole patients are drawn.
    patients, patient_of = np.unique([o.patient for o in observations], return_inverse=True)
    random, chances = np.random.default_rng(0), np.full(len(patients), 1 / len(patients))
    draws: list[float] = []
    while len(draws) < _DRAWS:
        weights = random.multinomial(len(patients), chances)[patient_of]
        positive, negative = weights[labels], weights[~labels]
        if pairs := positive.sum() * negative.sum():
            draws.append(positive @ in_order @ negative / pairs)
    low, high = np.percentile(draws, [2.5, 97.5])
    # The draws can't show an error that the sample lacks, so with few patients, or none out of
    # order, Newcombe's interval is the wider. `fimbria evaluate` spans the two likewise.
    auroc = float(in_order.mean())
    counts = len(set(patient_of[labels])), len(set(patient_of[~labels]))
    low = min(low, _lowest_auroc(auroc, *counts))
    high = max(high, 1 - _lowest_auroc(1 - auroc, *counts))
    return Estimate(auroc, (float(low), float(high)))


def _lowest_auroc(seen: float, positives: int, negatives: int) -> float:
    """The lower limit by method 5 of Newcombe 2006 (Stat Med 25:559)."""
    others = (positives + negatives) / 2 - 1
    low, high = 0.0, seen
    while high - low > 1e-12:
        area = (low + high) / 2
        spread = (1 - area) / (2 - area) + area / (1 + area)
        variance = area * (1 - area) * (1 + others * spread) / (positives * negatives)
        low, high = (low, area) if (seen - area) ** 2 <= _Z**2 * variance else (area, high)
    return low
