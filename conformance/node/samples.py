"""Slides of four tiles and a bundle of one stage."""

from pathlib import Path
from typing import Any

from support.bundles import Table, write_bundle
from support.drawing import EPITHELIUM, Box, Drawing, Lesion
from support.slides import Slide, build_slide

# In two parts, the first holds the top half.
CLEAR = Drawing(192, 192, tissue=((Box(8, 8, 176, 176), EPITHELIUM),))
LESION_AT_TOP = Drawing(192, 192, CLEAR.tissue, (Lesion("top", 0.8, (Box(32, 32, 32, 32),)),))
LESION_AT_BOTTOM = Drawing(192, 192, CLEAR.tissue, (Lesion("low", 0.8, (Box(32, 128, 32, 32),)),))


def small_bundle(folder: Path, verdict: Table | None = None, **top: object) -> Path:
    """`top` changes the manifest's own keys, such as `name`, `version` and `stains`."""
    rule = {"also": None} | (verdict or {})
    changes: dict[str, Table | None] = {"epithelium": None, "area": None, "invasive": None}
    return write_bundle(folder, top=top, lesion={"within": None}, verdict=rule, **changes)


def small_slide(
    folder: Path, drawing: Drawing = LESION_AT_TOP, spacing_um: float = 1.0, **options: Any
) -> Slide:
    """One level, unless `levels` says otherwise."""
    chosen: dict[str, Any] = {"levels": (1,), "tile": (96, 96)} | options
    return build_slide(drawing.render(spacing_um), spacing_um, **chosen).save(folder)
