"""Puts a run's weights into a bundle. The manifest keeps its words, thresholds and comments."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
import torch
from tomlkit.exceptions import TOMLKitError
from torch import Tensor

from . import export, unet
from .errors import Refusal
from .fields import Field
from .recipe import Network, Recipe


@dataclass(frozen=True)
class Written:
    """An ONNX file, its size in bytes, and its largest difference from PyTorch."""

    path: Path
    size: int
    error: float


def fill(folder: Path, recipe: Recipe, run: Path, samples: Sequence[Field]) -> list[Written]:
    """Writes each stage's file and hash. Nothing is written unless every stage passes its check."""
    manifest_path = folder / "bundle.toml"
    try:
        manifest = tomlkit.parse(manifest_path.read_text(encoding="utf-8"))
    except TOMLKitError as error:
        raise Refusal(f"{manifest_path}: {error}") from error
    stages = manifest.get("stage")
    if not stages:
        raise Refusal(f"{manifest_path} has no stage")
    networks = [_network(stage, recipe) for stage in stages]
    models = [export.Probabilities(unet.load(network, run), network) for network in networks]
    files = []
    for stage, model in zip(stages, models, strict=True):
        serialised = export.to_onnx(model)
        difference = export.check(model, serialised, _windows(samples, stage["window"]))
        stage["sha256"] = hashlib.sha256(serialised).hexdigest()
        files.append((Written(folder / stage["file"], len(serialised), difference), serialised))
    for written, serialised in files:
        written.path.write_bytes(serialised)
    manifest_path.write_text(tomlkit.dumps(manifest), encoding="utf-8")
    return [written for written, _ in files]


def _network(stage: dict[str, Any], recipe: Recipe) -> Network:
    """The recipe's network for a stage, provided that the two describe the same thing."""
    if missing := {"name", "file", "spacing_um", "window", "classes"} - set(stage):
        raise Refusal(f"a stage of the bundle lacks {sorted(missing)}")
    network = recipe.network(stage["name"])
    for key, trained in (("classes", network.classes), ("spacing_um", recipe.data.spacing_um)):
        if stage[key] != trained:
            raise Refusal(
                f"stage {network.name!r} has {key} = {stage[key]}, and the recipe has {trained}"
            )
    if stage["window"] % 32:
        raise Refusal(f"stage {network.name!r}: window {stage['window']} is no multiple of 32")
    if Path(stage["file"]).name != stage["file"]:
        raise Refusal(f"stage {network.name!r}: {stage['file']!r} is not a plain file name")
    return network


def _windows(samples: Sequence[Field], size: int) -> Tensor:
    """The first field of each group, on white."""
    firsts = {field.group: field for field in reversed(samples)}
    windows = torch.ones(len(firsts), 3, size, size)
    for window, field in zip(windows, firsts.values(), strict=True):
        image = torch.from_numpy(field.image[:size, :size]).permute(2, 0, 1)
        window[:, : image.shape[1], : image.shape[2]] = image / 255
    return windows
