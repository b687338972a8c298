"""Draws training batches that hold each group of fields in its share."""

from collections.abc import Sequence

import torch
from torch import Tensor

from . import augment
from .errors import Refusal
from .fields import Field
from .recipe import Augmentation, Network


def target(network: Network, group: str, mask: Tensor) -> Tensor:
    """C×H×W probabilities: the group's target inside the mask, and the first class outside."""
    inside = torch.tensor([network.targets[group].get(name, 0.0) for name in network.classes])
    outside = torch.eye(len(network.classes))[0]
    return torch.where(mask, inside[:, None, None], outside[:, None, None])


class Sampler:
    """An endless source of augmented batches for one network."""

    def __init__(self, fields: Sequence[Field], network: Network, settings: Augmentation) -> None:
        self._network = network
        self._settings = settings
        self._groups = [[f for f in fields if f.group == group] for group in network.shares]
        for name, group in zip(network.shares, self._groups, strict=True):
            if not group:
                raise Refusal(f"the training split has no field of the group {name!r}")
        shares = torch.tensor(list(network.shares.values()), dtype=torch.float64)
        self._bounds = (shares.cumsum(0) / shares.sum())[:-1]

    def draw(self, count: int, size: int) -> tuple[Tensor, Tensor]:
        """N×3×H×W RGB in 0..1, and N×C×H×W target probabilities."""
        # Evenly spaced draws keep the shares in every batch, which steadies batch normalisation.
        positions = (torch.arange(count) + torch.rand(())) / count
        images, targets = [], []
        for index in torch.bucketize(positions.double(), self._bounds).tolist():
            group = self._groups[index]
            field = group[int(torch.randint(len(group), ()))]
            image, mask = augment.patch(field, size, self._settings)
            images.append(image)
            targets.append(target(self._network, field.group, mask))
        return torch.stack(images) / 255, torch.stack(targets)
