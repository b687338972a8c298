"""Samples that behave as slides, and networks that read their colours."""

import numpy as np
import shapely
import torch

from fimbria_models.annotations.regions import Region
from fimbria_models.data.sample import FieldPicture, Sample
from fimbria_models.training import augment
from fimbria_models.training.session import Machine
from fimbria_models.training.stain import Stainer

CPU = Machine(torch.device("cpu"), 0)
# A class for each colour, in the order of the STIC recipe's lesion network.
COLOURS = {
    "other": (230, 150, 190),
    "normal": (60, 190, 60),
    "aberrant": (30, 20, 110),
    "invasive": (200, 0, 0),
}


def region(label, *bounds, hard=False):
    return Region(label, shapely.box(*bounds), hard)


def slide(plan, painted=(), regions=(), size=(300, 200), name="A", control=False):
    rgb = np.full((size[1], size[0], 3), COLOURS["other"], np.uint8)
    for each in painted:
        left, top, right, bottom = map(int, each.shape.bounds)
        rgb[top:bottom, left:right] = COLOURS[each.label]
    picture = FieldPicture(rgb)
    return Sample(
        name, name, "train", picture, plan.vocabulary(), not control, control, tuple(regions)
    )


def cut_patch(sample, centre, side, settings):
    return augment.patch(sample, centre, side, settings, Stainer([sample]))


class ByColour(torch.nn.Module):
    """Gives each pixel the class of the nearest colour. White is `other`."""

    def __init__(self, epithelium=False):
        super().__init__()
        self.epithelium = epithelium

    def forward(self, rgb):
        colours = torch.tensor(list(COLOURS.values())).view(1, 4, 3, 1, 1) / 255
        logits = -100 * (rgb[:, None] - colours).abs().sum(2)
        return torch.stack([logits[:, 0], logits[:, 1:].amax(1)], 1) if self.epithelium else logits
