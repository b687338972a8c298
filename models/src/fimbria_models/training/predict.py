"""Runs a network in training over any part of a sample."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from ..annotations.regions import Box
from ..data.sample import Picture
from .session import Machine

_TILE = 1024
_MARGIN = 64
# Beyond the image lies only white, of which a little will do.
_WHITE_MARGIN = 16


@torch.no_grad()
def probabilities(
    model: nn.Module, picture: Picture, boxes: Iterable[Box], machine: Machine
) -> Iterator[tuple[Box, Tensor]]:
    """Tiles that cover the boxes, each with its C×H×W probabilities."""
    machine.place(model.eval())
    for tile in (tile for box in boxes for tile in _tiles(box)):
        x, width = _window(tile.x, tile.width, picture.size[0])
        y, height = _window(tile.y, tile.height, picture.size[1])
        image = torch.from_numpy(picture.read(Box(x, y, width, height))).permute(2, 0, 1)
        logits = model(machine.rgb(image[None]))[0, :, tile.y - y :, tile.x - x :]
        yield tile, logits[:, : tile.height, : tile.width].softmax(0).cpu()


def _tiles(box: Box) -> Iterator[Box]:
    for y in range(0, box.height, _TILE):
        for x in range(0, box.width, _TILE):
            yield Box(box.x + x, box.y + y, min(_TILE, box.width - x), min(_TILE, box.height - y))


def _window(start: int, length: int, image: int) -> tuple[int, int]:
    first = min(start, max(start - _MARGIN, -_WHITE_MARGIN))
    last = max(start + length, min(start + length + _MARGIN, image + _WHITE_MARGIN))
    return first, last - first + (first - last) % 32
