"""What a bundle must find in an image, computed on whole arrays: no tiles, windows or mask."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from scipy import ndimage

from support.drawing import Rgb
from support.objects import Found

Plane = NDArray[np.float32]

# Wider than any test network's reach.
WHITE_BORDER = 16


def probabilities(network: Path, rgb: Rgb) -> Plane:
    """C×H×W, with white outside the scan."""
    padded = np.pad(rgb, ((WHITE_BORDER,) * 2, (WHITE_BORDER,) * 2, (0, 0)), constant_values=255)
    batch = padded.transpose(2, 0, 1)[None].astype(np.float32) / 255
    output: Plane = onnxruntime.InferenceSession(network).run(None, {"rgb": batch})[0]
    return output[0, :, WHITE_BORDER:-WHITE_BORDER, WHITE_BORDER:-WHITE_BORDER]


def objects_of(finding: dict[str, Any], plane: Plane, spacing_um: float) -> list[Found]:
    labels, _ = ndimage.label(plane > finding["pixel_threshold"], structure=np.ones((3, 3)))
    found = [
        Found(
            finding["name"],
            probability=float(plane[rows, columns].mean(dtype=np.float64)),
            area_um2=len(rows) * spacing_um**2,
            centroid_um=((columns.mean() + 0.5) * spacing_um, (rows.mean() + 0.5) * spacing_um),
        )
        for rows, columns in ndimage.value_indices(labels, ignore_value=0).values()
    ]
    return [one for one in found if one.area_um2 >= finding.get("min_area_um2", 0)]


def analyse(bundle: Path, render: Callable[[float], Rgb]) -> tuple[list[Found], dict[str, float]]:
    """The objects, and each finding's area in µm². `render` gives the slide at a spacing."""
    manifest = tomllib.loads((bundle / "bundle.toml").read_text(encoding="utf-8"))
    stages = {stage["name"]: stage for stage in manifest["stage"]}
    layers: dict[str, Plane] = {}
    for name, stage in stages.items():
        layers[name] = probabilities(bundle / stage["file"], render(stage["spacing_um"]))
        if gate := stage.get("within"):
            earlier = stages[gate["stage"]]
            passes = layers[gate["stage"]][earlier["classes"].index(gate["class"])] > gate["above"]
            scale = stage["spacing_um"] / earlier["spacing_um"]
            centres = (((np.arange(n) + 0.5) * scale).astype(int) for n in layers[name].shape[1:])
            layers[name] *= passes[np.ix_(*centres)]

    objects: list[Found] = []
    areas = {}
    for finding in manifest["finding"]:
        stage, layer = stages[finding["stage"]], layers[finding["stage"]]
        channel = stage["classes"].index(finding["class"])
        if finding["kind"] == "area":
            likeliest = (layer.argmax(axis=0) == channel) & (layer[channel] > 0)
            areas[finding["name"]] = float(likeliest.sum() * stage["spacing_um"] ** 2)
        else:
            found = objects_of(finding, layer[channel], stage["spacing_um"])
            areas[finding["name"]] = sum(one.area_um2 for one in found)
            objects += found
    return objects, areas
