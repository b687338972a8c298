"""A network that scatters specks over all tissue, and slides with a lesion among them."""

from pathlib import Path

import numpy as np
from onnx import helper

from support import networks
from support.bundles import write_bundle
from support.drawing import EPITHELIUM, STROMA, Box, Drawing, Lesion
from support.slides import Slide, build_slide

LESION_SIDE_UM = 31


def speckled_bundle(folder: Path, probability: float, min_area_um2: float) -> Path:
    """Each pixel of an even row and column is a speck of 1 µm²."""
    specks = np.zeros((1, 3, 128, 128))
    specks[0, 1, ::2, ::2] = probability
    tail = [helper.make_node("Max", ["sound", "specks"], ["probabilities"])]
    stage = {"network": networks.lesion(tail=tail, specks=specks), "within": None, "margin": 0}
    return write_bundle(
        folder,
        lesion=stage,
        aberrant={"min_area_um2": min_area_um2},
        verdict={"also": None},
        epithelium=None,
        area=None,
        invasive=None,
    )


def tissue_slide(folder: Path, side_um: int, codec: str = "native") -> Slide:
    """All tissue. Its lesion of 0.8, in the last rows, covers 16² specks and touches no other."""
    box = Box(64, side_um - 64, LESION_SIDE_UM, LESION_SIDE_UM)
    # Epithelium alone could be YCbCr as well as RGB.
    tissue = ((Box(0, 0, side_um, side_um), EPITHELIUM), (Box(0, 0, side_um, 32), STROMA))
    rgb = Drawing(side_um, side_um, tissue, (Lesion("last", 0.8, (box,)),)).render(1)
    return build_slide(rgb, 1, levels=(1,), codec=codec).save(folder)
