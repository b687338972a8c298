"""The U-Net of segmentation-models-pytorch, in a form that exports well."""

import segmentation_models_pytorch as smp
import torch
from torch import Tensor, nn

from ..errors import Refusal
from ..recipe import Network
from .segmenter import Segmenter, imagenet_weights


class UNet(Segmenter):
    """With fewer decoder blocks than its depth it predicts at a half or a quarter of the
    resolution and interpolates, which spares the costliest convolutions.
    """

    def __init__(self, network: Network, *, imagenet: bool = False) -> None:
        super().__init__()
        channels = network.decoder_channels
        left_out = network.depth - len(channels)
        self.net = smp.Unet(
            network.encoder,
            encoder_depth=network.depth,
            encoder_weights=imagenet_weights(network.encoder) if imagenet else None,
            decoder_channels=channels + channels[-1:] * left_out,
            classes=len(network.classes),
        )
        for number, count in enumerate(network.blocks, 1):
            resnet = getattr(self.net.encoder, "model", self.net.encoder)
            if not hasattr(resnet, f"layer{number}"):
                raise Refusal(f"{network.name!r} has blocks, and {network.encoder} is no ResNet")
            del getattr(resnet, f"layer{number}")[count:]
        self.stride = 2**left_out
        if left_out:
            del self.net.decoder.blocks[-left_out:]

    def decode(self, features: list[Tensor]) -> Tensor:
        *skips, x = features[1:]
        # smp's decoder resizes to each skip's shape. A fixed factor gives the same numbers, and an
        # ONNX graph with no shape arithmetic for an engine to resolve.
        for block in self.net.decoder.blocks:
            x = nn.functional.interpolate(x, scale_factor=2)
            x = block.conv2(block.conv1(torch.cat([x, skips.pop()], 1) if skips else x))
        logits: Tensor = self.net.segmentation_head(x)
        return logits
