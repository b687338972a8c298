"""Convolutions on cells of 2×2 pixels.

A packed tensor has a cell for each 2×2 pixels, and four times the channels: first all those of the
top left pixel, then top right, bottom left and bottom right. Under a 3×3 kernel, the
2×2 pixels in the middle of 2×2 cells depend on those cells alone.
"""

from itertools import product

import numpy as np

from .graph import Array


def _taps(kernel: Array) -> Array:
    """Indexed by output pixel (y, x), output channel, input pixel (y, x), input channel, cell."""
    outputs, inputs = kernel.shape[:2]
    taps = np.zeros((2, 2, outputs, 2, 2, inputs, 2, 2), kernel.dtype)
    for y, x, down, across in product(range(2), range(2), range(3), range(3)):
        (cell_y, in_y), (cell_x, in_x) = divmod(y + down, 2), divmod(x + across, 2)
        taps[y, x, :, in_y, in_x, :, cell_y, cell_x] = kernel[:, :, down, across]
    return taps


def on_packed(kernel: Array) -> Array:
    """From packed to packed: 16/9 of the arithmetic, on four times the channels."""
    return _taps(kernel).reshape(4 * kernel.shape[0], 4 * kernel.shape[1], 2, 2)


def on_doubled(kernel: Array) -> Array:
    """From an image that was to be doubled by its nearest pixel to packed: 4/9 of the arithmetic.

    The four pixels of such a cell are equal, so their taps add up.
    """
    return np.reshape(_taps(kernel).sum((3, 4)), (4 * kernel.shape[0], kernel.shape[1], 2, 2))


def strided_on_packed(kernel: Array) -> Array:
    """A centred kernel of stride 2, as one of stride 1 from a packed image to a plain one."""
    outputs, inputs, size, _ = kernel.shape
    before = size // 2 % 2
    even = np.pad(kernel, [(0, 0), (0, 0), *[(before, 1 - before)] * 2])
    cells = (size + 1) // 2
    taps = even.reshape(outputs, inputs, cells, 2, cells, 2).transpose(0, 3, 5, 1, 2, 4)
    return taps.reshape(outputs, 4 * inputs, cells, cells)
