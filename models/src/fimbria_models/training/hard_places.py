"""Mining as training goes: the places on benign tissue that the network took for a lesion."""

import heapq
from typing import NamedTuple

# A place's loss fades with each epoch, or those met by the untrained network would rule.
_FADING = 0.6
_MOST = 20_000


class Place(NamedTuple):
    """A patch's centre, on the sample of that index."""

    sample: int
    x: int
    y: int


class HardPlaces:
    """Each place's running loss."""

    def __init__(self, saved: list[list[float]] | None = None) -> None:
        self.losses = {Place(int(n), int(x), int(y)): loss for n, x, y, loss in saved or []}

    def note(self, place: Place, loss: float) -> None:
        # One kind turn of the augmentation must not make it forgotten.
        self.losses[place] = (self.losses.get(place, loss) + loss) / 2

    def end_epoch(self) -> None:
        worst = heapq.nlargest(_MOST, self.losses.items(), key=lambda item: item[1])
        self.losses = {place: loss * _FADING for place, loss in worst}

    def saved(self) -> list[list[float]]:
        return [[*place, loss] for place, loss in self.losses.items()]
