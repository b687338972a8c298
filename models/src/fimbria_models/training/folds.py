"""Further runs that each leave out some patients, so that few slides can both train and test."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..data.sample import Sample
from ..errors import Refusal
from ..recipe import Recipe, Schedule
from . import run
from .sampler import seed


@dataclass(frozen=True)
class Fold:
    """A run within a run. Folds are numbered from 1."""

    number: int
    recipe: Recipe
    folder: Path

    def given(self, samples: Sequence[Sample], dealt: list[Sample]) -> list[Sample]:
        """What it was dealt. Once it has begun, it keeps its patients whatever the list gains."""
        if not run.has_begun(self.folder):
            return dealt
        absent = {it.patient for it in self.unseen(samples)}
        return [it for it in samples if it.patient not in absent]

    def unseen(self, samples: Sequence[Sample]) -> list[Sample]:
        """The train split's whole slides whose patients its record shows that it never saw."""
        trained = run.check(self.folder, self.recipe, [])
        return [it for it in _slides(samples) if it.patient not in trained]


def of_run(recipe: Recipe, folder: Path) -> list[Fold]:
    """None, unless the recipe has `[folds]`."""
    if (folds := recipe.folds) is None:
        return []

    def shortened(schedule: Schedule) -> Schedule:
        iterations = max(1, round(schedule.iterations * folds.length))
        return schedule.model_copy(update={"iterations": iterations})

    networks = [
        it.model_copy(
            update={
                "schedule": shortened(it.schedule),
                "mining": it.mining.model_copy(update={"schedule": shortened(it.mining.schedule)}),
            }
        )
        for it in recipe.networks
    ]
    shorter = recipe.model_copy(update={"networks": networks, "folds": None})
    return [Fold(n, shorter, folder / "folds" / str(n)) for n in range(1, folds.count + 1)]


def deal(recipe: Recipe, count: int, samples: Sequence[Sample]) -> list[list[Sample]]:
    """What each fold is given. Cases and controls are left out in turn, fields and all."""
    slides = _slides(samples)
    cases = {it.patient for it in slides if it.positive}
    patients = sorted(
        {it.patient for it in slides}, key=lambda it: (it not in cases, seed(f"{recipe.seed} {it}"))
    )
    if len(patients) < count:
        raise Refusal(
            f"{count} folds need the whole slides of {count} patients or more, and the train split"
            f" has those of {len(patients)}: add slides, or take [folds] out of the recipe"
        )
    left_out = (set(patients[first::count]) for first in range(count))
    return [[it for it in samples if it.patient not in absent] for absent in left_out]


def _slides(samples: Sequence[Sample]) -> list[Sample]:
    return [it for it in samples if it.split == "train" and it.is_slide]
