"""The shipped demo of panels keeps its aim, by a count that shares no code with `measure`."""

import csv
from collections import defaultdict

import highdicom
import numpy as np
import pydicom
from PIL import Image
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from support.needs import REPOSITORY, public_data
from support.product import analyze
from support.slides import write_slide

BUNDLE = REPOSITORY / "models" / "demo-panels"


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def points_px(result):
    path = result.folder / "points.dcm"
    if not path.exists():
        return np.empty((0, 2))
    source = pydicom.dcmread(result["sources"][0]["path"], stop_before_pixels=True)
    to_pixels = highdicom.spatial.ReferenceToImageTransformer.for_image(
        source, for_total_pixel_matrix=True
    )
    groups = highdicom.ann.annread(path).get_annotation_groups()
    return to_pixels(np.vstack([xy for it in groups for xy in it.get_graphic_data("3D")]))[:, :2]


def test_detection_f1_on_the_published_test_split(tmp_path):
    data, nuclei = public_data("brca-m2c"), defaultdict(list)
    for row in rows(data / "points.csv"):
        nuclei[row["name"]].append((int(row["x"]) + 0.5, int(row["y"]) + 0.5))
    names = [row["name"] for row in rows(data / "index.csv") if row["published_split"] == "test"]
    for name in names:
        rgb = np.array(Image.open(data / "images" / f"{name}.jpg"))
        options = {"levels": (1,), "codec": "native", "container_id": name}
        write_slide(tmp_path / "slides" / name, rgb, 0.5, **options)
    analysis = analyze(tmp_path / "slides", BUNDLE, tmp_path / "out")
    right, total = 0, 0
    for name in names:
        near = cdist(points_px(analysis.of(name)), nuclei[name]) * 0.5 <= 3
        right += near[linear_sum_assignment(near, maximize=True)].sum()
        total += sum(near.shape)
    print(f"F1 within 3 µm: {2 * right / total:.3f}")
    assert len(names) == 30 and 2 * right / total > 0.84


def test_glass_and_borders_hold_nothing(tmp_path):
    """Dim glass is analysed as tissue, so the networks do see it."""
    rgb = np.random.default_rng(0).normal(222, 1.5, (700, 700, 3)).astype(np.uint8)
    rgb[:256, :256] = np.array(Image.open(min((public_data("brca-m2c") / "images").iterdir())))[
        :256, :256
    ]
    write_slide(tmp_path / "slide", rgb, 0.5, levels=(1,))
    result = analyze(tmp_path / "slide", BUNDLE, tmp_path / "out").only()
    assert all(stage["blocks"]["glass"] == 0 for stage in result["coverage"]["stages"])
    found = points_px(result)
    assert len(found) > 20 and found.max() < 258
    assert 0.7 < result["statistics"]["tissue_um2"] / 128**2 < 1.05
