"""Trains one network through its phases."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from tqdm import tqdm

from . import unet
from .batches import Sampler, target
from .fields import Field
from .recipe import Network, Recipe

_WARM_UP = 0.03
_MARGIN = 64


@dataclass(frozen=True)
class Progress:
    """Where training stood at the end of a phase."""

    step: int
    loss: float
    dice: dict[str, float]


def train(
    recipe: Recipe,
    network: Network,
    training: Sequence[Field],
    validation: Sequence[Field],
    run: Path,
    device: torch.device,
) -> list[Progress]:
    """Trains the network, and validates and saves it in `run` after each phase."""
    torch.manual_seed(recipe.seed)
    sampler = Sampler(training, network, recipe.augmentation)
    model = unet.start(network, run)
    model.to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(
        model.parameters(), network.learning_rate, weight_decay=network.weight_decay, fused=True
    )
    total = sum(phase.steps for phase in network.phases)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: _rate(step, total))
    history: list[Progress] = []
    step = 0
    for phase in network.phases:
        _set_training(model, freeze_norm=phase.freeze_norm)
        losses = 0.0
        for _ in tqdm(range(phase.steps), f"{network.name}, {phase.patch} px"):
            images, targets = sampler.draw(phase.batch, phase.patch)
            logits = model(images.to(device, memory_format=torch.channels_last))
            loss = _loss(logits, targets.to(device))
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            nn.utils.clip_grad_norm_(model.parameters(), 2.0, error_if_nonfinite=True)
            optimiser.step()
            schedule.step()
            losses += loss.item()
        step += phase.steps
        unet.save(model, network, run)
        progress = Progress(step, losses / phase.steps, _dice(model, network, validation, device))
        history.append(progress)
        dice = ", ".join(f"{name} {value:.3f}" for name, value in progress.dice.items())
        tqdm.write(
            f"{network.name}, step {step}: loss {progress.loss:.3f}; validation Dice: {dice}"
        )
    return history


def _rate(step: int, total: int) -> float:
    """A linear warm-up, then half a cosine down to zero."""
    return min(1, (step + 1) / (_WARM_UP * total)) * (1 + math.cos(math.pi * step / total)) / 2


def _set_training(model: nn.Module, *, freeze_norm: bool) -> None:
    model.train()
    for module in model.modules():
        if freeze_norm and isinstance(module, nn.BatchNorm2d):
            module.eval()


def _loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy, plus a soft Dice loss on the masks' outline, whatever class lies inside."""
    log_probabilities = logits.contiguous().log_softmax(1)
    found, true = 1 - log_probabilities[:, 0].exp(), 1 - targets[:, 0]
    dice = (2 * (found * true).sum() + 1) / (found.sum() + true.sum() + 1)
    loss: Tensor = 1 - dice - (targets * log_probabilities).sum(1).mean()
    return loss


@torch.no_grad()
def _dice(
    model: nn.Module, network: Network, fields: Sequence[Field], device: torch.device
) -> dict[str, float]:
    """Each class's Dice over all pixels, with the fields lying on white as they do in a window."""
    model.eval()
    count = len(network.classes)
    confusion = torch.zeros(count * count, dtype=torch.int64)
    for field in fields:
        height, width = field.mask.shape
        image = torch.from_numpy(field.image).permute(2, 0, 1)[None] / 255
        sides = (_MARGIN, _MARGIN + -width % 32, _MARGIN, _MARGIN + -height % 32)
        window = nn.functional.pad(image, sides, value=1.0)
        logits = model(window.to(device, memory_format=torch.channels_last))[0].cpu()
        found = logits[:, _MARGIN : _MARGIN + height, _MARGIN : _MARGIN + width].max(0).indices
        true = target(network, field.group, torch.from_numpy(field.mask)).max(0).indices
        confusion += (true * count + found).flatten().bincount(minlength=count * count)
    matrix = confusion.view(count, count)
    dice = 2 * matrix.diagonal() / (matrix.sum(0) + matrix.sum(1))
    return dict(zip(network.classes[1:], dice[1:].tolist(), strict=True))
