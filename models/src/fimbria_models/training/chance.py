"""Random choices. All come from PyTorch's global generator, as torchvision's do."""

import math
from collections.abc import Sequence
from typing import TypeVar

import torch

T = TypeVar("T")


def uniform(low: float, high: float) -> float:
    return low + (high - low) * float(torch.rand(()))


def chance(probability: float) -> bool:
    return float(torch.rand(())) < probability


def factor(bounds: tuple[float, float]) -> float:
    """Halving is as likely as doubling."""
    return math.exp(uniform(math.log(bounds[0]), math.log(bounds[1])))


def one_of(choices: Sequence[T]) -> T:
    return choices[int(torch.randint(len(choices), ()))]
