"""A bundle's figures on a set of fields."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .errors import Refusal

_DRAWS = 1000


@dataclass(frozen=True)
class Observation:
    """What is true of one field, and what Fimbria said of it. Areas are in pixels."""

    case: int
    group: str
    positive: bool
    score: float
    best_object: float
    suspicious: bool
    true_area: int
    found_area: int
    shared_area: int


@dataclass(frozen=True)
class Estimate:
    """A value and its 95 % bootstrap interval."""

    value: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Figures:
    """`auroc_score` ranks fields by `score`; `auroc_best_object` by any finding's best object."""

    fields: int
    cases: int
    auroc_score: Estimate
    auroc_best_object: Estimate
    sensitivity: float
    specificity: float
    suspicious_by_group: dict[str, str]
    dice_pooled: float
    dice_mean: float


def summarise(observations: Sequence[Observation]) -> Figures:
    """Sensitivity and specificity are those of the verdicts as issued."""
    positives = [o for o in observations if o.positive]
    negatives = [o for o in observations if not o.positive]
    if not positives or not negatives:
        raise Refusal(f"{len(positives)} positive and {len(negatives)} negative fields give no ROC")
    groups: dict[str, list[bool]] = {}
    for o in observations:
        groups.setdefault(o.group, []).append(o.suspicious)
    return Figures(
        fields=len(observations),
        cases=len({o.case for o in observations}),
        auroc_score=_auroc(observations, [o.score for o in observations]),
        auroc_best_object=_auroc(observations, [o.best_object for o in observations]),
        sensitivity=sum(o.suspicious for o in positives) / len(positives),
        specificity=sum(not o.suspicious for o in negatives) / len(negatives),
        suspicious_by_group={name: f"{sum(v)} of {len(v)}" for name, v in groups.items()},
        dice_pooled=_dice(observations),
        dice_mean=sum(_dice([o]) for o in observations) / len(observations),
    )


def _dice(observations: Sequence[Observation]) -> float:
    total = sum(o.true_area + o.found_area for o in observations)
    return 2 * sum(o.shared_area for o in observations) / total if total else 1.0


def _auroc(observations: Sequence[Observation], values: Sequence[float]) -> Estimate:
    labels, scores = np.array([o.positive for o in observations]), np.array(values)
    # The AUROC is the share of (positive, negative) pairs that are in order; a tie counts half.
    in_order = (np.sign(scores[labels, None] - scores[~labels]) + 1) / 2
    # The fields of one case resemble each other, so whole cases are drawn.
    cases, case_of = np.unique([o.case for o in observations], return_inverse=True)
    random = np.random.default_rng(0)
    draws: list[float] = []
    while len(draws) < _DRAWS:
        weights = random.multinomial(len(cases), np.full(len(cases), 1 / len(cases)))[case_of]
        positive, negative = weights[labels], weights[~labels]
        if pairs := positive.sum() * negative.sum():
            draws.append(positive @ in_order @ negative / pairs)
    low, high = np.percentile(draws, [2.5, 97.5])
    return Estimate(float(in_order.mean()), (float(low), float(high)))
