"""What a person sees first in the report and the pictures, and that it hides nothing."""

import csv
import itertools
import json

import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread
from skimage.color import lab2rgb, rgb2lab

from support.bundles import write_bundle
from support.drawing import CLEAR, EPITHELIUM, STROMA, Box, Drawing, Lesion
from support.product import analyze, fimbria
from support.reports import children, evaluations, groups, measurements, values
from support.slides import build_slide
from support.validators import assert_valid

FINDING, TRACKING_ID, COMMENT = "121071", "112039", "121106"
CLOSE_UP_LINE = (0, 200, 0)
SPECKS = tuple(Lesion("speck", 0.95 - 0.01 * n, (Box(60 + 40 * n, 50, 20, 20),)) for n in range(30))
LARGE = Lesion("large", 0.4, (Box(60, 120, 1200, 400),))
INVASIVE = Lesion("invasive", 0.55, (Box(60, 560, 40, 40),), finding="invasive")
DOUBTFUL = Lesion("doubtful", 0.25, (Box(200, 560, 50, 40),))
CROWDED = Drawing(
    1400,
    700,
    ((Box(0, 0, 1400, 700), STROMA), (Box(30, 30, 1340, 640), EPITHELIUM)),
    (*SPECKS, LARGE, INVASIVE, DOUBTFUL),
)
# Machado, Oliveira and Fernandes 2009, at full severity. They act on linear RGB.
SIGHTS = {
    "normal": np.eye(3),
    "protanopia": [
        [0.152286, 1.052583, -0.204868],
        [0.114503, 0.786281, 0.099216],
        [-0.003882, -0.048116, 1.051998],
    ],
    "deuteranopia": [
        [0.367322, 0.860646, -0.227968],
        [0.280085, 0.672501, 0.047413],
        [-0.011820, 0.042940, 0.968881],
    ],
}
EOSIN, HAEMATOXYLIN = (230, 160, 200), (110, 60, 150)


def saved(drawing, folder):
    return build_slide(drawing.render(1.0), 1.0, codec="native", levels=(1,)).save(folder).folder


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    return saved(CROWDED, tmp_path_factory.mktemp("crowded"))


@pytest.fixture(scope="module")
def result(slide, bundle, tmp_path_factory):
    return analyze(slide, bundle, tmp_path_factory.mktemp("out"), "--summary").only()


def place_of(result, lesion):
    areas = [found["area_um2"] for found in result["objects"]]
    return areas.index(lesion.area_um2) + 1


def by_finding(group, code):
    pairs = zip(children(group, code), values(group, code), strict=True)
    return {values(item, FINDING)[0].lower(): value for item, value in pairs}


def colours(result):
    """Those of the Segmentations, as CIELAB."""
    masks = (it for it in result.segmentations() if it.SegmentationType == "BINARY")
    segments = (it.SegmentSequence[0] for it in masks)
    return {
        it.SegmentLabel: np.array(it.RecommendedDisplayCIELabValue) / 65535 * [100, 255, 255]
        - [0, 128, 128]
        for it in segments
    }


def test_the_verdict_and_caveats_come_before_the_objects(result):
    report = result.report()
    containers = [it for it in report.ContentSequence if it.ValueType == "CONTAINER"]
    assert containers[:2] == [evaluations(report), measurements(report)]
    assert containers[0].ContentSequence[0].ConceptNameCodeSequence[0].CodeValue == "VERDICT"
    caveat, aberrant, invasive, rest = values(containers[0], COMMENT)
    assert "not a diagnosis" in caveat
    assert aberrant.endswith(": 31 flagged, 0.492 mm²; 1 under the threshold of 0.3, 2000 µm².")
    assert invasive.endswith(": 1 flagged, 1600 µm²; none under the threshold of 0.5.")
    assert "Of 32 flagged objects, the 20 " in rest and "12 more" in rest


def test_totals_tell_flagged_from_unflagged(result):
    totals = groups(result.report())[0]
    flagged_um2 = 30 * 400 + LARGE.area_um2
    assert by_finding(totals, "FLAGGED_COUNT") == {"aberrant": 31, "invasive": 1}
    assert by_finding(totals, "FLAGGED_AREA") == {"aberrant": flagged_um2, "invasive": 1600}
    assert by_finding(totals, "OBJECT_COUNT")["aberrant"] == 32
    assert by_finding(totals, "TOTAL_AREA")["aberrant"] == flagged_um2 + DOUBTFUL.area_um2
    with (result.folder.parent / "cohort-drawn.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    said = [float(row[f"aberrant_flagged_{it}"]) for it in ("count", "area_um2")]
    assert said == [31, flagged_um2]


def test_sure_specks_crowd_out_neither_a_large_lesion_nor_another_finding(result):
    places = [1, place_of(result, LARGE), place_of(result, INVASIVE)]
    described = [values(it, TRACKING_ID)[0] for it in groups(result.report())[1:]]
    assert len(described) == 20 and len(result["objects"]) == 33
    assert set(places) <= {int(name.split()[-1]) for name in described}
    pictures = {file["name"] for file in result["files"] if file["kind"] == "close_up"}
    assert len(pictures) == 10 and {f"object-{place}.png" for place in places} <= pictures


def test_a_large_lesion_is_shown_close_and_whole(result):
    pixels = np.asarray(Image.open(result.folder / f"object-{place_of(result, LARGE)}.png"))
    near, whole = np.split(pixels, [512], axis=1)
    assert (near == LARGE.colour).all(axis=2).mean() > 0.4
    rows, columns = np.nonzero((whole == CLOSE_UP_LINE).all(axis=2))
    assert 400 < np.ptp(columns) < 500
    assert np.ptp(columns) / np.ptp(rows) == pytest.approx(1200 / 400, rel=0.02)


def test_the_overlay_outlines_a_lesion_and_leaves_its_tissue_to_be_seen(result):
    pixels = np.asarray(Image.open(result.folder / "overlay.png")).astype(int)
    is_line = (pixels == (213, 94, 0)).all(axis=2)
    edges = np.flatnonzero(is_line.sum(axis=1) > 1150)
    top, bottom = edges.min(), edges.max()
    assert bottom - top == pytest.approx(400, abs=5)
    left = np.flatnonzero(is_line[top]).min()
    inside = pixels[top + 5 : bottom - 5, left + 5 : left + 1195]
    assert 0 < np.abs(inside - LARGE.colour).max() < 30


def as_seen(rgb, sight):
    shares = np.array(rgb) / 255
    linear = np.where(shares <= 0.04045, shares / 12.92, ((shares + 0.055) / 1.055) ** 2.4)
    seen = np.clip(np.array(SIGHTS[sight]) @ linear, 0, 1)
    return rgb2lab(np.where(seen < 0.0031308, 12.92 * seen, 1.055 * seen ** (1 / 2.4) - 0.055))


@pytest.mark.parametrize("sight", SIGHTS)
def test_a_colour_blind_reader_tells_the_findings_from_each_other_and_from_tissue(result, sight):
    found = [np.clip(lab2rgb(lab), 0, 1) * 255 for lab in colours(result).values()]
    assert len(found) == 3
    pairs = [*itertools.combinations(found, 2), *itertools.product(found, [EOSIN, HAEMATOXYLIN])]
    # A difference of about 2 is just noticeable.
    assert min(np.linalg.norm(as_seen(a, sight) - as_seen(b, sight)) for a, b in pairs) > 20


def test_tissue_outside_the_limits_is_still_drawn_and_measured_but_not_cleared(tmp_path):
    strict = write_bundle(tmp_path / "bundle", top={"limits": {"min_sharpness": 0.9}})
    slide = saved(CLEAR, tmp_path / "slide")
    result = analyze(slide, strict, tmp_path / "out", "--summary").only()
    assert result["verdict"] == "not_assessed" and result["coverage"]["limits"]["exceeded"]
    assert list(colours(result)) == ["Drawn epithelium"]
    assert all("not assessed" in it.SeriesDescription for it in result.segmentations())
    totals = groups(result.report())[0]
    assert by_finding(totals, "TOTAL_AREA") == {"epithelium": 580 * 520 + 50 * 50}
    for code in ("SCORE", "OBJECT_COUNT", "FLAGGED_COUNT", "FLAGGED_AREA"):
        assert values(totals, code) == []
    assert "none is ruled out" in values(evaluations(result.report()), COMMENT)[0]
    pixels = np.asarray(Image.open(result.folder / "overlay.png"))
    assert (pixels == (0, 50, 255)).all(axis=2).sum() > 500
    assert_valid(result.dicom_paths, templates=False)


def test_an_audit_tells_another_choice_of_objects_from_a_false_one(result, slide, bundle, tmp_path):
    """Another engine's rounding may put another object among those that are described."""

    def reproduce(down_um):
        report = dcmread(result.folder / "report.dcm")
        speck = groups(report)[2]
        (region,) = children(speck, "111030")
        points = np.reshape(region.GraphicData, (-1, 3))
        there, here = (np.array(result["objects"][n]["centroid_mm"]) for n in (28, 1))
        points[:, :2] += there - here + [down_um / 1000, 0]
        region.GraphicData = points.ravel().tolist()
        (value,) = children(speck, "122157")[0].MeasuredValueSequence
        value.NumericValue = value.FloatingPointValue = result["objects"][28]["probability"]
        report.save_as(tmp_path / "report.dcm")
        means = ("--model", bundle, "--slide", slide, "--json")
        return json.loads(fimbria("audit", "reproduce", tmp_path / "report.dcm", *means).stdout)

    assert [reproduce(it)["conclusion"] for it in (0, 30)] == ["within_tolerance", "differs"]
