"""The U-Net of segmentation-models-pytorch, in a form that exports well."""

import segmentation_models_pytorch as smp
import torch
from torch import Tensor, nn

from ..recipe import Network
from .segmenter import Segmenter, imagenet_weights


class UNet(Segmenter):
    """With one decoder block fewer than its depth it predicts at half the resolution and
    interpolates, which spares the costliest convolutions.
    """

    def __init__(self, network: Network, *, imagenet: bool = False) -> None:
        super().__init__()
        channels = network.decoder_channels
        self.net = smp.Unet(
            network.encoder,
            encoder_depth=network.depth,
            encoder_weights=imagenet_weights(network.encoder) if imagenet else None,
            decoder_channels=[*channels, channels[-1]][: network.depth],
            classes=len(network.classes),
        )
        self.enlarge: nn.Module = nn.Identity()
        if len(channels) < network.depth:
            del self.net.decoder.blocks[-1]
            self.enlarge = nn.Upsample(scale_factor=2, mode="bilinear")

    def forward(self, rgb: Tensor) -> Tensor:
        *skips, x = self.net.encoder(self.scaled(rgb))[1:]
        # smp's decoder resizes to each skip's shape. A fixed factor gives the same numbers, and an
        # ONNX graph with no shape arithmetic for an engine to resolve.
        for block in self.net.decoder.blocks:
            x = nn.functional.interpolate(x, scale_factor=2)
            x = block.conv2(block.conv1(torch.cat([x, skips.pop()], 1) if skips else x))
        logits: Tensor = self.enlarge(self.net.segmentation_head(x))
        return logits
