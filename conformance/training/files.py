"""What a laboratory brings: tissue and annotations."""

import json
from functools import cache

import numpy as np
import openslide
import shapely

from support.needs import REPOSITORY, SAMPLE_SLIDE

STIC_RECIPE = REPOSITORY / "models" / "recipes" / "stic.toml"


@cache
def tissue(x, y, width, height):
    """Part of the sample slide, at 0.499 µm."""
    with openslide.OpenSlide(SAMPLE_SLIDE / "level-0.dcm") as slide:
        return np.array(slide.read_region((x, y), 0, (width, height)).convert("RGB"))


def corners(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def write_asap(path, boxes):
    """`boxes` gives each class its left, top, right and bottom."""
    annotations = "".join(
        f'<Annotation Name="Annotation 0" Type="Polygon" PartOfGroup="{group}"><Coordinates>'
        + "".join(
            f'<Coordinate Order="{i}" X="{x}" Y="{y}"/>' for i, (x, y) in enumerate(corners(*box))
        )
        + "</Coordinates></Annotation>"
        for group, box in boxes.items()
    )
    path.write_text(
        f"<ASAP_Annotations><Annotations>{annotations}</Annotations></ASAP_Annotations>"
    )


def write_qupath(path, boxes):
    write_shapes(path, [(name, shapely.Polygon(corners(*box))) for name, box in boxes.items()])


def write_shapes(path, shapes):
    """QuPath's GeoJSON, of pairs of a class and a shape."""
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(shape),
            "properties": {"objectType": "annotation", "classification": {"name": name}},
        }
        for name, shape in shapes
    ]
    path.write_text(json.dumps(features))
