"""The node's points lie on their nuclei in the viewer, 20 mm from the slide's first pixel."""

from copy import deepcopy

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from scipy.spatial import KDTree

from node.harness import Node
from node.samples import panels_bundle
from support.drawing import Box
from support.orthanc import orthanc
from support.panels import Cell, Section
from support.processes import free_port
from viewer.marks import far_slide
from viewer.window import FIELD_UM, orthanc_settings, window_on

TOLERANCE_UM = 1.0
# No turn or flip maps them onto each other.
PLACES = [(33, 31), (101, 40), (60, 72), (125, 88), (41, 120), (90, 127)]
CELLS = [Cell(f"cell{6 + number % 3}", x, y) for number, (x, y) in enumerate(PLACES)]
SCRAP = Section(160, 160, {"tissue1": Box(8, 8, 144, 144)}, Box(0, 0, 0, 0), [], CELLS)
# Spacing in µm, and levels.
SLIDES = {"0.24-pyramid": (0.24, (1, 2, 4, 16)), "0.22-alone": (0.22, (1,))}


@pytest.fixture(scope="module")
def archived(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("points"), free_port()
    timers = {"settle_s": 3600}
    node = Node(folder / "node", panels_bundle(folder / "bundle"), port, dicom=timers)
    slides = {
        name: far_slide(*how, scrap=SCRAP, container_id=name, codec="native", parts=2)
        for name, how in SLIDES.items()
    }
    with orthanc(folder / "pacs", node.port, dicom_port=port, settings=orthanc_settings()) as pacs:
        with node:
            for name, far in slides.items():
                for path in far.slide.save(folder / name).paths:
                    pacs.upload(path)
            pacs.post("/modalities/fimbria/store", pacs.get("/studies"))
            node.restart(dicom={"settle_s": 0.1, "quiet_s": 0.1})
            assert {view["status"] for view in node.settled(len(slides))} == {"done"}
        yield pacs, slides, {it.ContainerIdentifier: it for it in pacs.instances("ANN")}


def centres(is_set):
    labels, count = ndimage.label(ndimage.binary_fill_holes(is_set))
    return np.array(ndimage.center_of_mass(labels > 0, labels, range(1, count + 1)))


def misplacement_um(bare, shown):
    """Nuclei are the only things with little blue, and the page draws points in green."""
    nuclei = centres(bare[..., 2] < 160)
    points = centres(shown[..., 1].astype(int) - shown[..., [0, 2]].max(axis=2) > 128)
    assert len(nuclei) == len(points) == len(CELLS)
    return KDTree(points).query(nuclei)[0].max() * FIELD_UM / len(bare)


def measured_um(far, points, pacs, chromium, picture):
    """In a window of its own, since the viewer fails to remove a group of points."""
    with window_on(far, pacs, chromium) as window:
        shown = window.showing(points)
    Image.fromarray(np.hstack([window.bare, shown])).save(picture)
    off_um = misplacement_um(window.bare, shown)
    print(picture, round(off_um, 2))
    return off_um


@pytest.mark.parametrize("name", SLIDES)
def test_each_point_lies_on_its_nucleus(archived, chromium, tmp_path, name):
    pacs, slides, points = archived
    assert (
        measured_um(slides[name], points[name], pacs, chromium, tmp_path / "points.png")
        <= TOLERANCE_UM
    )


def test_points_that_are_2_um_off_would_be_noticed(archived, chromium, tmp_path):
    pacs, slides, points = archived
    far, moved = slides["0.22-alone"], deepcopy(points["0.22-alone"])
    for group in moved.AnnotationGroupSequence:
        values = np.frombuffer(group.PointCoordinatesData, "<f4").reshape(-1, 2)
        group.PointCoordinatesData = (values + np.array([0.002, 0], "<f4")).tobytes()
    assert 1 < measured_um(far, moved, pacs, chromium, tmp_path / "moved.png") < 3
