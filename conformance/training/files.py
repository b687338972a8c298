"""What a laboratory brings: tissue, annotations, and a scanner's own files."""

import io
import json
import struct
from functools import cache

import numpy as np
import openslide
import shapely
from PIL import Image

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


def write_mirax(path, rgb, corner_tiles, tile=256, spacing_um=0.499):
    """A one-level .mrxs slide, scanned only from this column and row of tiles on."""
    across, down = rgb.shape[1] // tile + corner_tiles[0], rgb.shape[0] // tile + corner_tiles[1]
    data, entries = io.BytesIO(), []
    for row in range(corner_tiles[1], down):
        for column in range(corner_tiles[0], across):
            y, x, start = (
                (row - corner_tiles[1]) * tile,
                (column - corner_tiles[0]) * tile,
                data.tell(),
            )
            Image.fromarray(rgb[y : y + tile, x : x + tile]).save(data, "JPEG", quality=90)
            entries += [row * across + column, start, data.tell() - start, 0]
    identifier = "0" * 32
    head = f"01.02{identifier}".encode()
    # Each pointer leads to the next number: the levels, the level's empty first page, its tiles.
    at = len(head)
    numbers = [at + 8, at + 8, at + 12, 0, at + 20, len(entries) // 4, 0, *entries]
    folder = path.with_suffix("")
    folder.mkdir()
    path.touch()
    (folder / "Data0000.dat").write_bytes(data.getvalue())
    (folder / "Index.dat").write_bytes(head + struct.pack(f"<{len(numbers)}i", *numbers))
    (folder / "Slidedat.ini").write_text(f"""\
[GENERAL]
SLIDE_VERSION=01.03
SLIDE_ID={identifier}
IMAGENUMBER_X={across}
IMAGENUMBER_Y={down}
OBJECTIVE_MAGNIFICATION=20
CameraImageDivisionsPerSide=1
[HIERARCHICAL]
INDEXFILE=Index.dat
HIER_COUNT=1
HIER_0_NAME=Slide zoom level
HIER_0_COUNT=1
HIER_0_VAL_0=ZoomLevel_0
HIER_0_VAL_0_SECTION=LEVEL_0
NONHIER_COUNT=1
NONHIER_0_NAME=Unused
NONHIER_0_COUNT=1
NONHIER_0_VAL_0=Unused
[DATAFILE]
FILE_COUNT=1
FILE_0=Data0000.dat
[LEVEL_0]
OVERLAP_X=0
OVERLAP_Y=0
MICROMETER_PER_PIXEL_X={spacing_um}
MICROMETER_PER_PIXEL_Y={spacing_um}
IMAGE_FORMAT=JPEG
IMAGE_FILL_COLOR_BGR=16777215
IMAGE_CONCAT_FACTOR=0
DIGITIZER_WIDTH={tile}
DIGITIZER_HEIGHT={tile}
""")
