"""`fimbria-models convert`: after it, an annotation encloses the tissue that it did before."""

import csv
import json

import numpy as np
import openslide
import pytest
import shapely
from PIL import Image

from support.needs import REPOSITORY, SAMPLE_SLIDE, cmu_svs
from support.scanners import write_mirax
from training.files import STIC_RECIPE, tissue, write_asap, write_qupath, write_shapes


def converted(out):
    """For each slide of the new list, what OpenSlide shows within its first annotation."""
    with (out / "slides.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    shown = []
    for row in rows:
        feature = json.loads((out / row["annotations"]).read_text())["features"][0]
        points = np.reshape(feature["geometry"]["coordinates"], (-1, 2)).astype(int)
        with openslide.OpenSlide(min((out / row["slide"]).glob("*.dcm"))) as slide:
            region = slide.read_region(tuple(points.min(0)), 0, tuple(np.ptp(points, 0)))
        shown.append(np.array(region.convert("RGB"), int))
    return rows, shown


def test_a_real_svs_slide_beside_a_dicom_one(models, tmp_path, monkeypatch):
    # The package brings the library along.
    monkeypatch.delenv("FIMBRIA_OPENSLIDE")
    write_asap(tmp_path / "a.xml", {"STIC": (1000, 900, 1300, 1100)})
    rows = [f"{cmu_svs()};P1;train;case;a.xml;AT2", f"{SAMPLE_SLIDE};P2;val;case;a.xml;AT2"]
    (tmp_path / "list.csv").write_text(
        "\n".join(["slide;patient;split;label;annotations;scanner", *rows])
    )
    models("convert", "list.csv", "--out", "out")

    rows, shown = converted(tmp_path / "out")
    assert all(np.array_equal(each, tissue(1000, 900, 300, 200)) for each in shown)
    assert [row["scanner"] for row in rows] == ["AT2"] * 2
    assert "aberrant: 1 regions, 0.015 mm²" in models(
        "check", STIC_RECIPE, "--data", "out/slides.csv"
    )
    drawings = list((tmp_path / "out" / "drawings").iterdir())
    assert len(drawings) == 2
    assert (np.array(Image.open(drawings[0]).convert("RGB")) == (0, 192, 0)).all(2).sum() > 500


@pytest.mark.parametrize(
    ("file", "corner", "options"),
    [
        ("a.xml", (768, 512), []),
        ("a.json", (0, 0), []),
        ("a.json", (768, 512), ["--uncropped-geojson"]),
    ],
    ids=["ASAP", "QuPath", "uncropped GeoJSON"],
)
def test_annotations_follow_the_crop_of_a_mirax_slide(models, tmp_path, file, corner, options):
    write_mirax(tmp_path / "a.mrxs", tissue(700, 800, 1024, 768), 0.499, corner_tiles=(3, 2))
    x, y = corner
    write = write_asap if file == "a.xml" else write_qupath
    write(tmp_path / file, {"STIC": (x + 300, y + 100, x + 600, y + 300)})
    (tmp_path / "list.csv").write_text(f"slide,annotations\na.mrxs,{file}\n")
    assert "cropped at x 768, y 512" in models("convert", "list.csv", "--out", "out", *options)
    _, (shown,) = converted(tmp_path / "out")
    assert np.abs(shown - tissue(1000, 900, 300, 200)).mean() < 8
    assert np.abs(shown - tissue(1003, 900, 300, 200)).mean() > 12


def test_points_follow_the_crop_and_are_drawn(models, tmp_path):
    write_mirax(tmp_path / "a.mrxs", tissue(700, 800, 1024, 768), 0.499, corner_tiles=(3, 2))
    dots = shapely.MultiPoint([(1000, 700), (1100.5, 800)])
    write_shapes(tmp_path / "a.json", [("fibroblast", dots), ("cell ROI", dots.buffer(150))])
    (tmp_path / "list.csv").write_text("slide,patient,split,annotations\na.mrxs,P,train,a.json\n")
    models("convert", "list.csv", "--out", "out", "--uncropped-geojson")
    first = json.loads((tmp_path / "out/annotations/a.mrxs.geojson").read_text())["features"][0]
    assert first["geometry"]["coordinates"] == [[232, 188], [332.5, 288]]
    recipe = REPOSITORY / "models" / "recipes" / "breast-panels.toml"
    printed = models("check", recipe, "--data", "out/slides.csv", "--draw", "drawn")
    assert "fibroblast: 2 points" in printed
    (drawing,) = (tmp_path / "drawn").glob("*-cells.png")
    assert (np.array(Image.open(drawing).convert("RGB")) == (0, 192, 0)).all(2).sum() > 50


def test_one_bad_slide_costs_neither_the_others_nor_a_silent_gap(models, tmp_path):
    write_mirax(tmp_path / "a.mrxs", tissue(700, 800, 512, 512), 0.499, corner_tiles=(1, 1))
    (tmp_path / "bad.svs").write_text("A failed copy")
    (tmp_path / "list.csv").write_text("slide,label\nbad.svs,0\na.mrxs,0\n")
    printed = models("convert", "list.csv", "--out", "out", exit_code=2)
    assert "1 of 2 slides failed" in printed and "line 2" in printed
    assert [path.name for path in (tmp_path / "out" / "slides").iterdir()] == ["a.mrxs"]
    assert not (tmp_path / "out" / "slides.csv").exists()

    # A new scan under the old name must not get the old pixels.
    (tmp_path / "a").rename(tmp_path / "old")
    write_mirax(tmp_path / "a.mrxs", tissue(800, 800, 512, 512), 0.499, corner_tiles=(1, 1))
    assert "does not show what a.mrxs does" in models(
        "convert", "list.csv", "--out", "out", exit_code=2
    )
