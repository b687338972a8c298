"""Builds a recipe's network."""

from ..recipe import Network
from .deeplab import DeepLab
from .segmenter import Segmenter
from .unet import UNet

TITLES = {"unet": "U-Net", "deeplabv3plus": "DeepLabV3+"}


def build(network: Network, *, imagenet: bool = False) -> Segmenter:
    """With random weights, or with ImageNet's in its encoder."""
    return (UNet if network.architecture == "unet" else DeepLab)(network, imagenet=imagenet)
