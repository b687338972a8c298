"""Builds a recipe's U-Nets, and keeps their weights in a run's folder."""

from pathlib import Path

import segmentation_models_pytorch as smp
import torch
from torch import Tensor, nn

from .errors import Refusal
from .recipe import Network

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


def _imagenet(encoder: str) -> bool | str:
    # A timm encoder names its weights itself; smp's own encoders take the data set's name.
    return True if encoder.startswith("tu-") else "imagenet"


def start(network: Network, run: Path) -> UNet:
    """The network before its first step."""
    model = UNet(network, imagenet=network.start_from == "imagenet")
    if network.start_from not in ("imagenet", "random"):
        fresh, parent = model.state_dict(), _read(run, network.start_from)
        # The head starts afresh where the number of classes differs.
        for name, value in fresh.items():
            if name.startswith(_HEAD) and value.shape != parent[name].shape:
                parent[name] = value
        model.load_state_dict(parent)
    return model


def save(model: UNet, network: Network, run: Path) -> None:
    """Replaces the network's weights in one step, so that a reader never sees half a file."""
    run.mkdir(parents=True, exist_ok=True)
    partial = run / f"{network.name}.partial"
    torch.save(model.state_dict(), partial)
    partial.replace(run / f"{network.name}.pt")


def load(network: Network, run: Path) -> UNet:
    """The trained network, on the CPU and ready for inference."""
    model = UNet(network)
    try:
        model.load_state_dict(_read(run, network.name))
    except RuntimeError as error:
        raise Refusal(f"the weights of {network.name!r} in {run} do not fit the recipe") from error
    return model.eval()


def _read(run: Path, name: str) -> dict[str, Tensor]:
    path = run / f"{name}.pt"
    if not path.is_file():
        raise Refusal(f"{path} does not exist: train {name!r} first")
    weights: dict[str, Tensor] = torch.load(path, map_location="cpu", weights_only=True)
    return weights
