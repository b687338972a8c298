"""Outlines count in pixels of the finest level, even if that comes after the analysis."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from node.pacs import send
from support.headers import decimal
from support.product import analyze

LESION_UM = np.array([32, 32, 64, 64])


def rings(folder):
    """Those of the GeoJSON, not closed, and those of ASAP."""
    features = json.loads((folder / "objects.geojson").read_text())["features"]
    annotations = ElementTree.parse(folder / "objects.xml").iter("Coordinates")
    return np.array(
        [it["geometry"]["coordinates"][0][:-1] for it in features]
        + [[[float(point.get(axis)) for axis in "XY"] for point in it] for it in annotations]
    )


def current_folder(node):
    (job,) = (job for job in node.settled()[0]["jobs"] if job["state"] == "current")
    return node.folder / Path(job["folder"])


def test_outlines_follow_each_finer_level(new_node, new_slide, archive, tmp_path):
    slide = new_slide(spacing_um=0.25, levels=(1, 2, 4), codec="native")
    backup = tmp_path / "backup"
    with new_node() as node:
        for path, spacing_um in zip(slide.paths[::-1], (1, 0.5, 0.25), strict=True):
            send(node.port, [path])
            geojson, asap = rings(current_folder(node))
            for ring in (geojson, asap):
                assert [*ring.min(0), *ring.max(0)] == pytest.approx(LESION_UM / spacing_um)
            done = node.command("backup", backup)
            assert done.returncode == 0, done.stderr
            (copy,) = backup.glob(f"results/{current_folder(node).name}")
            assert (rings(copy) == [geojson, asap]).all()
        assert node.command("backup", backup, "--verify").returncode == 0
    assert len(archive.reports()) == 1


def test_they_are_what_the_whole_slide_gives_if_the_base_starts_elsewhere(
    new_node, new_slide, model, tmp_path
):
    slide = new_slide(spacing_um=0.25, levels=(1, 4), codec="native")
    (origin,) = slide.instances[0].dataset.TotalPixelMatrixOriginSequence
    origin.XOffsetInSlideCoordinateSystem = decimal(origin.XOffsetInSlideCoordinateSystem + 0.01)
    slide.save(slide.folder)
    with new_node() as node:
        for path in slide.paths[::-1]:
            send(node.port, [path])
            folder = current_folder(node)
    whole = rings(analyze(slide.folder, model, tmp_path / "out").only().folder)
    assert rings(folder)[0] == pytest.approx(whole[0], abs=0.02)
    assert rings(folder)[0].min(0) == pytest.approx([128, 168], abs=0.02)


def test_a_damaged_file_gets_no_new_hash(new_node, new_slide, tmp_path):
    base, level = new_slide(spacing_um=0.25, levels=(1, 4)).paths
    with new_node() as node:
        send(node.port, [level])
        file = current_folder(node) / "objects.xml"
        file.write_text(file.read_text().replace('X="32', 'X="72'))
        send(node.port, [base])
        node.settled()
        done = node.command("backup", tmp_path / "backup")
    assert done.returncode != 0 and "objects.xml" in done.stdout + done.stderr
