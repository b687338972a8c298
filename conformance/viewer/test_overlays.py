"""Slides go from Orthanc to the node, and what comes back lies on the tissue in the viewer."""

import io
import json
from copy import deepcopy

import numpy as np
import pytest
from PIL import Image

from node.harness import NEVER_S, Node, destination
from node.samples import small_bundle
from support.headers import new_uid
from support.orthanc import orthanc
from support.processes import free_port
from viewer.marks import far_slide, misplacement_um
from viewer.window import orthanc_settings, window_on

TOLERANCE_UM = 2.0
# Spacing in µm, and levels.
SLIDES = {
    "0.17-pyramid": (0.17, (1, 2, 4, 8, 16)),
    "0.22-pyramid": (0.22, (1, 4, 16)),
    "0.24-pyramid": (0.24, (1, 2, 4, 8, 16)),
    "0.5-pyramid": (0.5, (1, 4, 16)),
    "0.17-alone": (0.17, (1,)),
    "0.22-alone": (0.22, (1,)),
    "0.24-alone": (0.24, (1,)),
    "0.5-alone": (0.5, (1,)),
}
OVERLAYS = ("mask", "map", "report", "outlines")


@pytest.fixture(scope="module")
def archived(tmp_path_factory):
    """Orthanc, holding the slides and all that the node makes of them."""
    folder, port = tmp_path_factory.mktemp("viewer"), free_port()
    settings = orthanc_settings()
    everything = destination(port, results=["segmentation", "annotations", "summary", "report"])
    model, timers = small_bundle(folder / "bundle"), {"settle_s": NEVER_S}
    node = Node(folder / "node", model, port, destination=[everything], dicom=timers)
    slides = {name: far_slide(*how, container_id=name) for name, how in SLIDES.items()}
    with orthanc(folder / "orthanc", node.port, dicom_port=port, settings=settings) as pacs:
        with node:
            for name, far in slides.items():
                for path in far.slide.save(folder / name).paths:
                    pacs.upload(path)
            pacs.post("/modalities/fimbria/store", pacs.get("/studies"))
            # Only now may the timers run out, so that no slow level comes too late.
            node.restart(dicom={"settle_s": 0.1, "quiet_s": 0.1})
            assert {view["status"] for view in node.settled(len(slides))} == {"done"}
        results = [it for modality in ("SEG", "SR", "ANN") for it in pacs.instances(modality)]
        yield pacs, slides, results


def series_of(results, name, content):
    """Finest first."""
    described = (it for it in results if it.SeriesDescription.startswith(f"{name}: suspicious"))
    found = [it for it in described if f" {content}, " in it.SeriesDescription]
    return sorted(found, key=lambda it: it.InstanceNumber)


@pytest.mark.parametrize("name", SLIDES)
def test_each_overlay_lies_on_the_marks(archived, chromium, tmp_path, name):
    pacs, slides, results = archived
    off_um = {}
    with window_on(slides[name], pacs, chromium) as window:
        Image.fromarray(window.bare).save(tmp_path / "bare.png")
        for content in OVERLAYS:
            shown = window.showing(series_of(results, name, content)[0])
            Image.fromarray(shown).save(tmp_path / f"{content}.png")
            off_um[content] = misplacement_um(window.bare, shown)
    print(name, {content: round(off, 2) for content, off in off_um.items()})
    assert max(off_um.values()) <= TOLERANCE_UM, f"{off_um}; the screenshots are in {tmp_path}"


def shift_pixels(mask):
    """By three pixels of 0.96 µm."""
    frames = np.roll(mask.pixel_array, 3, axis=-1)
    mask.PixelData = np.packbits(frames, bitorder="little").tobytes()


def shift_points(annotations):
    """By 3 µm."""
    (group,) = annotations.AnnotationGroupSequence
    points = np.frombuffer(group.PointCoordinatesData, "<f4").reshape(-1, 2)
    group.PointCoordinatesData = (points + np.array([0.003, 0], "<f4")).tobytes()


def test_a_misplaced_overlay_would_be_noticed(archived, chromium):
    pacs, slides, results = archived
    off_um = {}
    with window_on(slides["0.24-alone"], pacs, chromium) as window:
        for content, spoil in [("mask", shift_pixels), ("outlines", shift_points)]:
            spoilt = deepcopy(series_of(results, "0.24-alone", content)[0])
            spoil(spoilt)
            spoilt.SeriesInstanceUID, spoilt.SOPInstanceUID = new_uid(), new_uid()
            spoilt.save_as(file := io.BytesIO(), enforce_file_format=True)
            pacs.request("POST", "/instances", file.getvalue())
            off_um[content] = misplacement_um(window.bare, window.showing(spoilt))
        assert misplacement_um(window.bare, window.bare) == float("inf")
    print(off_um)
    assert all(TOLERANCE_UM < off < 3 + TOLERANCE_UM for off in off_um.values()), off_um


def test_orthanc_itself_shows_the_summary(archived):
    pacs, slides, _ = archived
    summaries = pacs.instances("OT")
    assert len(summaries) == len(slides)
    (found,) = json.loads(
        pacs.request("POST", "/tools/lookup", summaries[0].SOPInstanceUID.encode())
    )
    preview = Image.open(io.BytesIO(pacs.request("GET", f"{found['Path']}/preview")))
    assert np.array_equal(preview, summaries[0].pixel_array)


def test_orthanc_still_cuts_the_points_of_annotations_in_metadata(archived):
    """Once it doesn't, `Window` need not answer in its place."""
    pacs, _, results = archived
    (stored,) = series_of(results, "0.5-alone", "outlines")
    series = f"/dicom-web/studies/{stored.StudyInstanceUID}/series/{stored.SeriesInstanceUID}"
    (metadata,) = pacs.get(f"{series}/metadata")
    (group,) = metadata["006A0002"]["Value"]
    assert len(group["00660016"]["Value"]) == 1
