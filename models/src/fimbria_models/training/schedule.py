"""When the learning rate falls, when a session ends, and which epoch's weights it keeps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..recipe import EarlyEpochs, Schedule

_WARM_UP = 0.03


@dataclass(frozen=True)
class Epoch:
    """What an epoch came to."""

    learning_rate: float
    loss: float
    validation_loss: float
    dice: dict[str, float]

    @property
    def mean_dice(self) -> float:
        return sum(self.dice.values()) / max(1, len(self.dice))


def sizes(schedule: Schedule) -> list[tuple[int, int]]:
    """The batch and the patch of each epoch."""
    parts: list[EarlyEpochs | Schedule] = [*schedule.early, schedule]
    return [(part.batch, part.patch) for part in parts for _ in range(part.epochs)]


def rate(schedule: Schedule, history: Sequence[Epoch], iteration: int) -> float:
    """The learning rate at an iteration of the epoch that follows `history`."""
    if schedule.decay == "cosine":
        step = len(history) * schedule.iterations + iteration
        total = len(sizes(schedule)) * schedule.iterations
        warmth = min(1, (step + 1) / (_WARM_UP * total))
        return schedule.learning_rate * warmth * (1 + math.cos(math.pi * step / total)) / 2
    if not history or schedule.decay == "none":
        return schedule.learning_rate
    stale = _stale([epoch.mean_dice for epoch in history])
    return history[-1].learning_rate / (2 if stale and stale % schedule.halve_after == 0 else 1)


def finished(schedule: Schedule, history: Sequence[Epoch]) -> bool:
    """The paper halves the rate by the Dice, and stops by the validation loss."""
    stale = _stale([-epoch.validation_loss for epoch in history]) if history else 0
    stalled = schedule.decay == "plateau" and stale >= schedule.stop_after
    return stalled or len(history) >= len(sizes(schedule))


def kept(schedule: Schedule, history: Sequence[Epoch]) -> int:
    """The index of the best Dice. A cosine schedule is planned to its end, and keeps its last."""
    stale = _stale([epoch.mean_dice for epoch in history]) if schedule.decay != "cosine" else 0
    return len(history) - 1 - stale


def _stale(values: list[float]) -> int:
    """How many values follow the first of the highest."""
    return len(values) - 1 - values.index(max(values))
