"""QuPath's GeoJSON, which Fimbria's console writes too."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import shapely
from shapely.errors import ShapelyError
from shapely.geometry import mapping, shape

from ..errors import Refusal
from ..files import replacing
from .regions import Region


def read(path: Path) -> list[Region]:
    """Every feature, labelled with its class as written, or with "" where it has none."""
    try:
        return [_region(feature) for feature in _features(json.loads(path.read_bytes()))]
    except (ValueError, TypeError, LookupError, AttributeError, ShapelyError) as error:
        raise Refusal(f"{path} is not QuPath's GeoJSON: {error!r}") from error


def write(path: Path, regions: Iterable[Region]) -> None:
    """Writes a FeatureCollection of annotations that QuPath lets one edit."""
    features = [
        {
            "type": "Feature",
            "geometry": mapping(shapely.transform(region.shape, lambda xy: xy.round(2))),
            "properties": {"objectType": "annotation", "classification": {"name": region.label}},
        }
        for region in regions
    ]
    with replacing(path) as partial:
        partial.write_text(json.dumps({"type": "FeatureCollection", "features": features}) + "\n")


def _features(node: Any) -> Iterator[dict[str, Any]]:  # noqa: ANN401
    """QuPath exports a collection, a bare list or a single feature."""
    if isinstance(node, list):
        for item in node:
            yield from _features(item)
    elif node["type"] == "FeatureCollection":
        yield from _features(node["features"])
    else:
        yield node


def _region(feature: dict[str, Any]) -> Region:
    named = (feature.get("properties") or {}).get("classification") or ""
    if isinstance(named, dict):
        # A derived class is a list of names, which QuPath shows as "Tumor: Positive".
        named = named.get("name") or named.get("names") or ""
    label = named if isinstance(named, str) else ": ".join(named)
    return Region(label, shape(feature["geometry"]))
