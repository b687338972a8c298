"""The U-Net of segmentation-models-pytorch, in a form that exports well."""

import segmentation_models_pytorch as smp
import torch
from torch import Tensor, nn

from ..recipe import Network

_HEAD = "net.segmentation_head."


class UNet(nn.Module):
    """Takes N×3×H×W RGB in 0..1, with sides that are multiples of 32, and returns logits.

    With four decoder blocks in place of five it predicts at half the resolution and interpolates,
    which spares the costliest convolutions.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, network: Network, *, imagenet: bool = False) -> None:
        super().__init__()
        channels = network.decoder_channels
        self.net = smp.Unet(
            network.encoder,
            encoder_weights=_imagenet(network.encoder) if imagenet else None,
            decoder_channels=[*channels, channels[-1]][:5],
            classes=len(network.classes),
        )
        self.enlarge: nn.Module = nn.Identity()
        if len(channels) == 4:
            del self.net.decoder.blocks[-1]
            self.enlarge = nn.Upsample(scale_factor=2, mode="bilinear")
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225]).view(1, 3, 1, 1))

    def forward(self, rgb: Tensor) -> Tensor:
        *skips, x = self.net.encoder((rgb - self.mean) / self.std)[1:]
        # smp's decoder resizes to each skip's shape. A fixed factor gives the same numbers, and an
        # ONNX graph with no shape arithmetic for an engine to resolve.
        for block in self.net.decoder.blocks:
            x = nn.functional.interpolate(x, scale_factor=2)
            x = block.conv2(block.conv1(torch.cat([x, skips.pop()], 1) if skips else x))
        logits: Tensor = self.enlarge(self.net.segmentation_head(x))
        return logits

    def inherit(self, parent: dict[str, Tensor]) -> None:
        """Takes another network's weights. The head stays fresh where the classes differ."""
        own = self.state_dict()
        fresh = {n: v for n, v in own.items() if n.startswith(_HEAD) and v.shape != parent[n].shape}
        self.load_state_dict(parent | fresh)


def _imagenet(encoder: str) -> bool | str:
    # A timm encoder names its weights itself; smp's own encoders take the data set's name.
    return True if encoder.startswith("tu-") else "imagenet"
