"""Annotation files as ASAP and QuPath write them."""

import json
import math

import numpy as np
import pytest
import shapely

from drawn import region, slide
from fimbria_models.annotations import qupath, reading
from fimbria_models.annotations.regions import Box, Region, outline, rasterise
from fimbria_models.errors import Refusal
from fimbria_models.labels import OUTSIDE, UNLABELLED

SQUARE = [(10, 10), (50, 10), (50, 50), (10, 50)]
HOLE = [(20, 20), (30, 20), (30, 30), (20, 30)]


def asap(*annotations):
    body = "".join(
        f'<Annotation Name="{name}" Type="{kind}" PartOfGroup="{group}"><Coordinates>'
        + "".join(
            f'<Coordinate Order="{i}" X="{x}" Y="{y}"/>'
            for i, (x, y) in list(enumerate(points))[::-1]
        )
        + "</Coordinates></Annotation>"
        for name, kind, group, points in annotations
    )
    groups = '<AnnotationGroups><Group Name="STIC" PartOfGroup="None"/></AnnotationGroups>'
    return f"<ASAP_Annotations><Annotations>{body}</Annotations>{groups}</ASAP_Annotations>"


def feature(classification, kind="Polygon", coordinates=([*SQUARE, SQUARE[0]],)):
    return {
        "type": "Feature",
        "geometry": {"type": kind, "coordinates": coordinates},
        "properties": {"classification": classification},
    }


@pytest.fixture
def placed(tmp_path, stic):
    def read(content, to_base=(1, 1), plan=stic):
        path = tmp_path / ("A.XML" if isinstance(content, str) else "a.geojson")
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8-sig")
        found = reading.placed(path, plan.vocabulary(), (200, 200), to_base)
        return [(each.label, round(each.shape.area, 1)) for each in found]

    return read


STIC = feature({"name": "STIC"})
FILES = {
    "ASAP polygon": (asap(("Annotation 0", "Polygon", "stic", SQUARE)), 1600),
    "ASAP rectangle": (asap(("Annotation 0", "Rectangle", "STIL", SQUARE)), 1600),
    "ASAP with no group": (asap(("STIC", "Polygon", "None", SQUARE)), 1600),
    "decimal commas": (asap(("A", "Polygon", "STIC", [("0,5", 0), ("10,5", 0), ("0,5", 10)])), 50),
    "a bow tie": (asap(("A", "Polygon", "STIC", [(0, 0), (20, 20), (20, 0), (0, 20)])), 200),
    "a collection": ({"type": "FeatureCollection", "features": [STIC]}, 1600),
    "a bare list": ([STIC], 1600),
    "one feature": (STIC, 1600),
    "other letter case": (feature({"name": " Suspicious  for stic"}), 1600),
    "a list of names": (feature({"names": ["STIC"]}), 1600),
    "a hole": (feature({"name": "STIC"}, coordinates=[SQUARE, HOLE]), 1500),
    "several parts": (
        feature({"name": "STIC"}, "MultiPolygon", [[SQUARE, HOLE], [[(60, 0), (70, 0), (60, 10)]]]),
        1550,
    ),
}


@pytest.mark.parametrize(("content", "area"), FILES.values(), ids=FILES)
def test_a_lesion_is_read_however_it_was_saved(placed, content, area):
    assert placed(content) == [("aberrant", area)]


def test_a_spline_bulges_between_its_points(placed):
    ring = [
        (100 + 50 * math.cos(i * math.pi / 4), 100 + 50 * math.sin(i * math.pi / 4))
        for i in range(8)
    ]
    ((_, area),) = placed(asap(("A", "Spline", "STIC", [*ring, ring[-1]])))
    # The octagon itself has 90 % of the circle's area.
    assert area == pytest.approx(math.pi * 50**2, rel=0.015)


def test_coordinates_are_those_of_the_finest_level(placed):
    assert placed(STIC, to_base=(4, 2)) == [("aberrant", 200)]


def test_unknown_classes_are_all_named_unless_they_are_ignored(placed, stic):
    features = [STIC, feature({"name": "p53 signature"}), feature(None)]
    with pytest.raises(Refusal, match=r"'p53 signature' .*'unclassified'"):
        placed(features)
    with pytest.raises(Refusal, match="'unclassified'"):
        placed(asap(("Annotation 3", "Polygon", "None", SQUARE)))
    lenient = stic.model_copy(update={"ignore": ["P53 Signature", "unclassified"]})
    assert placed(features, plan=lenient) == [("aberrant", 1600), *[("ignored", 1600)] * 2]


def test_a_point_is_reported(placed, capsys):
    assert placed(asap(("A", "Dot", "STIC", [(5, 5)]), ("B", "PointSet", "x", SQUARE))) == []
    assert "no area, and are left out: ['STIC', 'x']" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (feature({"name": "STIC"}, coordinates=[[(x + 900, y) for x, y in SQUARE]]), "outside"),
        ("<Annotations><Annotation/></Annotations>", "not ASAP's XML"),
        (asap(("A", "Polygon", "STIC", SQUARE))[:-9], "not ASAP's XML"),
        (asap(("A", "Polygon", "STIC", [*SQUARE, ("inf", 1)])), "no number"),
        ({"objects": []}, "not QuPath's GeoJSON"),
    ],
)
def test_a_faulty_file_is_refused(placed, content, complaint):
    with pytest.raises(Refusal, match=complaint):
        placed(content)


def test_a_mask_survives_its_way_through_a_file(tmp_path):
    mask = np.zeros((60, 80), bool)
    mask[5:50, 10:70], mask[15:40, 20:60], mask[25:30, 30:40] = True, False, True
    qupath.write(tmp_path / "a.geojson", [Region("x", outline(mask, 100, 200))])
    (found,) = reading.read(tmp_path / "a.geojson")
    y, x = np.mgrid[200:260, 100:180] + 0.5
    assert np.array_equal(shapely.contains_xy(found.shape, x, y), mask)
    drawn = rasterise(found.shape, Box(100, 200, 80, 60))
    assert drawn[27, 35] and not drawn[20, 35] and (drawn ^ mask).sum() < found.shape.length


@pytest.mark.parametrize("control", [False, True])
def test_the_rest_is_unlabelled_unless_the_slide_is_a_control(stic, control):
    regions = [
        region("normal", 20, 20, 40, 40),
        region("other", 0, 0, 100, 100),
        region("not aberrant", 90, 0, 150, 50, hard=True),
    ]
    labels = slide(stic, regions=regions, control=control).labels(Box(-10, 0, 200, 200))[:, 10:]
    codes = stic.vocabulary().codes
    assert [labels[30, 30], labels[30, 95]] == [codes["normal"], codes["other"]]
    rest = [codes["control"]] * 2 if control else [codes["not aberrant"], UNLABELLED]
    assert [labels[30, 120], labels[150, 150]] == rest
    assert (slide(stic, regions=regions).labels(Box(-10, -10, 10, 50)) == OUTSIDE).all()
