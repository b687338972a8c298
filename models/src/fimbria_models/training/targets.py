"""What each label teaches a network, and the loss and Dice that follow from it.

A label allows a set of classes. Most allow one. A control slide allows any that is benign,
`not aberrant` any outside that channel, and an unlabelled pixel allows all, and so teaches nothing.
"""

import torch
from torch import Tensor

from ..labels import OUTSIDE, Vocabulary
from ..recipe import Network


class Targets:
    """Tables of label code × class."""

    def __init__(self, network: Network, vocabulary: Vocabulary) -> None:
        self._codes = vocabulary.codes
        classes = network.classes
        self.allowed = torch.ones(256, len(classes), dtype=torch.bool)
        self.allowed[OUTSIDE, 1:] = False
        for label, code in self._codes.items():
            self.allowed[code] = torch.tensor([name in network.allows(label) for name in classes])
        #: As `allowed`, but classes that are exported as one sum stand in for each other.
        self.tolerated = self.allowed.clone()
        for terms in network.channels():
            self.tolerated[:, terms] |= self.allowed[:, terms].any(1, keepdim=True)

    def teaches(self, label: str) -> bool:
        """Whether the label rules out any class."""
        return not self.allowed[self._codes[label]].all()

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Cross-entropy over the labelled pixels, plus a soft Dice loss on all but `other`."""
        codes = labels.long()
        allowed, tolerated = (_lookup(table, codes) for table in (self.allowed, self.tolerated))
        probabilities = logits.contiguous().softmax(1)
        likelihood = sum(
            ((probabilities * classes).sum(1) + 1e-30).log().sum()
            for classes in (allowed, tolerated)
        )
        entropy = -likelihood / (2 * (~allowed.all(1)).sum().clamp(min=1))
        true = ~allowed[:, 0]
        found = (1 - probabilities[:, 0]) * (true | ~allowed[:, 1:].any(1))
        dice = (2 * (found * true).sum() + 1) / (found.sum() + true.sum() + 1)
        loss: Tensor = entropy + 1 - dice
        return loss

    def tally(self, logits: Tensor, labels: Tensor) -> Tensor:
        """3×C counts of pixels: found rightly, found wrongly, and missed."""
        allowed = _lookup(self.allowed, labels.long())
        found = torch.zeros_like(allowed).scatter_(1, logits.max(1, keepdim=True).indices, True)
        true = allowed & (allowed.sum(1, keepdim=True) == 1)
        counts = (found & true, found & ~allowed, ~found & true)
        return torch.stack([count.sum((0, 2, 3)) for count in counts]).cpu()


def dice(tally: Tensor, classes: list[str]) -> dict[str, float]:
    """The Dice of each class but the first, where the labels show that class."""
    return {
        name: 2 * right / (2 * right + wrong + missed)
        for name, (right, wrong, missed) in zip(classes[1:], tally.T[1:].tolist(), strict=True)
        if right + missed
    }


def _lookup(table: Tensor, codes: Tensor) -> Tensor:
    """N×H×W codes as N×C×H×W flags."""
    return torch.stack([column[codes] for column in table.to(codes.device).T], 1)
