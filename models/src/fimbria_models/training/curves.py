"""Draws a round's losses, Dice and learning rate."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..files import replacing
from .schedule import Epoch


def draw(path: Path, history: Sequence[Epoch]) -> None:
    """Writes a PNG."""
    panels = {
        "Loss": {
            "training": [epoch.loss for epoch in history],
            "validation": [epoch.validation_loss for epoch in history],
        },
        "Validation Dice": {
            name: [epoch.dice.get(name, float("nan")) for epoch in history]
            for name in history[-1].dice
        },
        "Learning rate": {"at the epoch's end": [epoch.learning_rate for epoch in history]},
    }
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    for index, (title, lines) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), index, title=title, xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        for name, values in lines.items():
            axes.plot(range(1, len(history) + 1), values, ".-", label=name)
        if lines:
            axes.legend()
    with replacing(path) as partial:
        figure.savefig(partial, format="png")
