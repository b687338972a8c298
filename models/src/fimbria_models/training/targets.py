"""What each label teaches a network, and the loss and Dice that follow from it.

A label allows a set of classes. Most allow one. A control slide allows any that is benign,
`not aberrant` any outside that channel, and an unlabelled pixel allows all, and so teaches nothing.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..labels import OUTSIDE, Vocabulary, is_benign
from ..recipe import Network

_MOST_WEIGHT = 30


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
        for terms in map(network.terms, classes):
            self.tolerated[:, terms] |= self.allowed[:, terms].any(1, keepdim=True)
        self._benign = torch.zeros(256, dtype=torch.bool)
        self._benign[[code for label, code in self._codes.items() if is_benign(label)]] = True
        self._loss = network.loss
        #: What a pixel of each class counts in a weighted loss.
        self.weights = torch.tensor([network.class_weights.get(name, 1.0) for name in classes])

    def balance(self, batches: Sequence[Tensor]) -> None:
        """Weighs each class by the root of how much rarer than the commonest it is in these."""
        codes = torch.stack([it.flatten().bincount(minlength=256) for it in batches]).sum(0)
        pixels = (codes[:, None] * self.allowed)[self.allowed.sum(1) == 1].sum(0).clamp(min=1)
        self.weights = (pixels.max() / pixels).sqrt().clamp(max=_MOST_WEIGHT)

    def teaches(self, label: str) -> bool:
        """Whether the label rules out any class."""
        return not self.allowed[self._codes[label]].all()

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The network's loss on N×C×H×W logits and N×H×W label codes."""
        if self._loss == "foreground":
            return self._foreground_loss(logits, labels)
        return self._weighted_loss(logits, labels)

    def worst_errors(self, logits: Tensor, labels: Tensor, pixels: int) -> Tensor:
        """For each patch, the mean cross-entropy of its worst so many pixels of benign tissue.

        One small false object flags a slide, and the mean over a patch hardly notices it.
        """
        codes = labels.long()
        likelihood = (logits.contiguous().softmax(1) * _lookup(self.allowed, codes)).sum(1)
        errors = (-(likelihood + 1e-30).log() * self._benign.to(codes.device)[codes]).flatten(1)
        worst: Tensor = errors.topk(min(pixels, errors.shape[1]), sorted=False).values.mean(1)
        return worst

    def _weighted_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Weighted cross-entropy and, if asked, the mean soft Dice loss of the classes shown."""
        codes = labels.long()
        allowed, probabilities = _lookup(self.allowed, codes), logits.contiguous().softmax(1)
        by_code = (self.allowed * self.weights).sum(1) / self.allowed.sum(1) * ~self.allowed.all(1)
        weights = by_code.to(codes.device)[codes]
        likelihood = ((probabilities * allowed).sum(1) + 1e-30).log()
        loss = -(weights * likelihood).sum() / weights.sum().clamp(min=1e-6)
        if self._loss == "weighted":
            return loss
        sure = allowed.sum(1, keepdim=True) == 1
        true, found = (allowed & sure)[:, 1:], (probabilities * sure)[:, 1:]
        shared, areas = (found * true).sum((0, 2, 3)), true.sum((0, 2, 3))
        missed = 1 - 2 * shared / (found.sum((0, 2, 3)) + areas).clamp(min=1)
        total: Tensor = loss + (missed * (areas > 0)).sum() / (areas > 0).sum().clamp(min=1)
        return total

    def _foreground_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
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
