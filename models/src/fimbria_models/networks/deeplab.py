"""The DeepLabV3+ of segmentation-models-pytorch."""

import segmentation_models_pytorch as smp
from torch import Tensor

from ..recipe import Network
from .segmenter import Segmenter, imagenet_weights

_STRIDE = 16
_ATROUS_RATES = (12, 24, 36)
#: How far each atrous convolution looks. On a patch no wider, its outer weights learn nothing.
REACHES_PX = [_STRIDE * rate for rate in _ATROUS_RATES]


class DeepLab(Segmenter):
    """It pools over all of its input, so its answer depends on the window's size."""

    def __init__(self, network: Network, *, imagenet: bool = False) -> None:
        super().__init__()
        self.net = smp.DeepLabV3Plus(
            network.encoder,
            encoder_weights=imagenet_weights(network.encoder) if imagenet else None,
            encoder_output_stride=_STRIDE,
            decoder_channels=network.decoder_channels[0],
            decoder_atrous_rates=_ATROUS_RATES,
            classes=len(network.classes),
        )

    def decode(self, features: list[Tensor]) -> Tensor:
        logits: Tensor = self.net.segmentation_head(self.net.decoder(features))
        return logits
