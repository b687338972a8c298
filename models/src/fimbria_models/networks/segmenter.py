"""What the architectures that are trained here have in common."""

from typing import Any

import torch
from torch import Tensor, nn

_HEAD = "net.segmentation_head."


class Segmenter(nn.Module):
    """Takes N×3×H×W RGB in 0..1, with sides that are multiples of 32, and returns logits."""

    mean: Tensor
    std: Tensor
    net: Any
    stride = 1

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225]).view(1, 3, 1, 1))

    def forward(self, rgb: Tensor) -> Tensor:
        return self.enlarge(self.decode(self.encode(rgb)))

    def encode(self, rgb: Tensor) -> list[Tensor]:
        """The encoder's maps of features, from the finest to the coarsest."""
        features: list[Tensor] = self.net.encoder((rgb - self.mean) / self.std)
        return features

    def decode(self, features: list[Tensor]) -> Tensor:
        """The logits, each for `stride` pixels across and down."""
        raise NotImplementedError

    def enlarge(self, planes: Tensor) -> Tensor:
        """From the logits' size to the input's."""
        if self.stride == 1:
            return planes
        return nn.functional.interpolate(planes, scale_factor=self.stride, mode="bilinear")

    def inherit(self, parent: dict[str, Tensor]) -> None:
        """Takes another network's weights. The head stays fresh where the classes differ."""
        own = self.state_dict()
        fresh = {n: v for n, v in own.items() if n.startswith(_HEAD) and v.shape != parent[n].shape}
        self.load_state_dict(parent | fresh)


def imagenet_weights(encoder: str) -> bool | str:
    """A timm encoder names its weights itself; smp's own encoders take the data set's name."""
    return True if encoder.startswith("tu-") else "imagenet"
