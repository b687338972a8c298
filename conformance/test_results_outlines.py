"""The outlines in ANN, GeoJSON and ASAP's XML: valid by GEOS, and where the objects are."""

import json
from xml.etree import ElementTree

import highdicom as hd
import numpy as np
import openslide
import pytest
import shapely
from pydicom import dcmread
from scipy import ndimage
from shapely import Polygon, box

from node.samples import small_bundle, small_slide
from support.bundles import write_bundle
from support.drawing import CLEAR, EPITHELIUM, LESIONS, Lesion
from support.edits import drop_frame
from support.product import analyze
from support.reports import children, groups
from support.slides import build_slide
from support.validators import assert_valid

# Spacing in µm, and the writer's options.
SLIDES = {
    "usual": (0.5, {}),
    "mirrored": (0.5, {"orientation": (1, 0, 0, 1), "levels": (1,)}),
    "oblong-pixels": ((0.48, 0.5), {"parts": 2}),
}
FLAGGED = [lesion for lesion in LESIONS.objects() if lesion.probability >= 0.3]
TOLERANCE_UM = 1.1


@pytest.fixture(scope="module")
def drawn(tmp_path_factory, bundle):
    folder, slides = tmp_path_factory.mktemp("outlines"), {}
    for name, (spacing_um, options) in SLIDES.items():
        rgb = LESIONS.render(spacing_um)
        built = build_slide(rgb, spacing_um, codec="native", container_id=name, **options)
        slides[name] = built.save(folder / "slides" / name)
    analysis = analyze(folder / "slides", bundle, folder / "out", "--annotations")
    return {name: (slide, analysis.of(name)) for name, slide in slides.items()}


def features(result):
    collection = json.loads((result.folder / "objects.geojson").read_text("utf-8"))
    assert collection["type"] == "FeatureCollection"
    assert collection["fimbria"]["verdict"] == result["verdict"]
    return collection["features"]


def geojson_outlines(result):
    """By place in `objects`."""
    found = {}
    for feature in features(result):
        (ring,) = feature["geometry"]["coordinates"]
        assert (feature["type"], feature["geometry"]["type"]) == ("Feature", "Polygon")
        assert ring[0] == ring[-1] and Polygon(ring).exterior.is_ccw
        found[int(feature["properties"]["name"])] = Polygon(ring)
    return found


def annotations(result):
    """Finding, probability, area and outline, as highdicom reads them."""
    found = []
    for group in hd.ann.annread(result.folder / "annotations.dcm").get_annotation_groups():
        names, values, units = group.get_measurements()
        assert [name.value for name in names] == ["122157", "131184002"]
        assert [unit.value for unit in units] == ["1", "um2"]
        for (probability, area), points in zip(values, group.get_graphic_data("3D"), strict=True):
            outline = Polygon(points[:, :2])
            # PS3.3 C.37.1.2.1.1
            assert (points[0] != points[-1]).any() and not outline.exterior.is_ccw
            found.append((group.annotated_property_type.value.lower(), probability, area, outline))
    return found


def on_slide(slide, lesion):
    """With no hole."""
    corners = [
        (*slide.slide_mm(it.x, it.y), *slide.slide_mm(it.x + it.width, it.y + it.height))
        for it in lesion.boxes
    ]
    parts = shapely.get_parts(shapely.union_all([box(*corner) for corner in corners]))
    return shapely.union_all([Polygon(part.exterior) for part in parts])


@pytest.mark.parametrize("name", SLIDES)
def test_annotations_outline_each_flagged_object(drawn, name):
    slide, result = drawn[name]
    assert_valid([result.folder / "annotations.dcm"])
    found = annotations(result)
    assert len(found) == len(FLAGGED)
    for lesion in FLAGGED:
        shape = on_slide(slide, lesion)
        ((finding, probability, area, outline),) = (it for it in found if it[3].intersects(shape))
        assert outline.is_valid and outline.hausdorff_distance(shape) * 1000 < 1.5 * TOLERANCE_UM
        assert finding == lesion.finding
        assert probability == pytest.approx(lesion.probability, abs=0.02)
        assert area == pytest.approx(lesion.area_um2, rel=0.06)


@pytest.mark.parametrize("name", ["usual", "mirrored"])
def test_geojson_is_in_the_pixels_that_openslide_gives_qupath(drawn, name):
    slide, result = drawn[name]
    with openslide.OpenSlide(slide.paths[0]) as reader:
        assert "openslide.bounds-x" not in reader.properties
        rgb = np.asarray(reader.read_region((0, 0), 0, reader.dimensions))[..., :3]
    outlines = geojson_outlines(result)
    assert len(outlines) == len(FLAGGED)
    for place, outline in outlines.items():
        probability = round(result["objects"][place - 1]["probability"], 2)
        finding = result["objects"][place - 1]["finding"]
        rows, columns = np.nonzero((rgb == Lesion("", probability, (), finding).colour).all(axis=2))
        extent = (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
        assert outline.is_valid and outline.bounds == extent
        assert shapely.contains_xy(outline, columns + 0.5, rows + 0.5).all()


def test_each_feature_has_what_qupath_reads(drawn):
    _, result = drawn["oblong-pixels"]
    flagged = [(place, it) for place, it in enumerate(result["objects"], 1) if it["flagged"]]
    for feature, (place, found) in zip(features(result), flagged, strict=True):
        said = feature["properties"]
        assert (said["objectType"], said["name"]) == ("annotation", str(place))
        assert said["classification"]["name"] == found["finding"]
        assert len(said["classification"]["color"]) == 3
        assert said["measurements"] == {key: found[key] for key in ("probability", "area_um2")}
    best = LESIONS.lesions[0].boxes[0]
    extent = (best.x / 0.5, best.y / 0.48, (best.x + 60) / 0.5, (best.y + 40) / 0.48)
    assert geojson_outlines(result)[1].bounds == pytest.approx(extent, abs=TOLERANCE_UM / 0.5)


def test_asap_gets_the_same_outlines_in_declared_groups(drawn):
    _, result = drawn["usual"]
    root = ElementTree.parse(result.folder / "objects.xml").getroot()
    assert root.tag == "ASAP_Annotations"
    declared = {group.get("Name") for group in root.find("AnnotationGroups")}
    assert declared == {"aberrant", "invasive"}
    pairs = zip(root.find("Annotations"), geojson_outlines(result).items(), strict=True)
    for annotation, (place, outline) in pairs:
        finding, points = result["objects"][place - 1]["finding"], annotation.find("Coordinates")
        assert (annotation.get("Type"), annotation.get("PartOfGroup")) == ("Polygon", finding)
        assert annotation.get("Name").startswith(f"{finding} {place}: p 0.")
        assert [int(point.get("Order")) for point in points] == list(range(len(points)))
        assert [(float(it.get("X")), float(it.get("Y"))) for it in points] == [
            *outline.exterior.coords
        ][:-1]


@pytest.mark.parametrize("share", [0.38, 0.45, 0.6])
def test_lace_has_valid_outlines_of_its_own_extent(tmp_path, share):
    """Random pixels touch at corners everywhere. From 0.41 on, one object spans the field."""
    is_lesion = np.random.default_rng(7).random((400, 400)) < share
    rgb = np.where(is_lesion[..., None], Lesion("", 0.9, ()).colour, EPITHELIUM).astype(np.uint8)
    rgb = np.pad(rgb, ((0, 60), (0, 0), (0, 0)), constant_values=244)
    slide = build_slide(rgb, 1.0, codec="native", levels=(1,), corner_mm=(25.0, 75.0))
    bundle = write_bundle(tmp_path / "bundle", aberrant={"min_area_um2": 3})
    slide.save(tmp_path / "in")
    result = analyze(slide.folder, bundle, tmp_path / "out", "--annotations").only()

    labels, _ = ndimage.label(is_lesion, np.ones((3, 3)))
    sized = zip(np.bincount(labels.ravel())[1:], ndimage.find_objects(labels), strict=True)
    expected = [(size, x.start, y.start, x.stop, y.stop) for size, (y, x) in sized if size >= 3]
    outlines = geojson_outlines(result)
    found = [(result["objects"][n - 1]["area_um2"], *it.bounds) for n, it in outlines.items()]
    assert sorted(found) == sorted(expected)
    for place, outline in outlines.items():
        assert outline.area > 0.7 * result["objects"][place - 1]["area_um2"]
        assert len(outline.exterior.coords) <= 5001
    regions = (children(group, "111030")[0] for group in groups(result.report())[1:])
    in_report = [Polygon(np.reshape(region.GraphicData, (-1, 3))) for region in regions]
    for shapes in (list(outlines.values()), [it[3] for it in annotations(result)], in_report):
        assert len(shapes) == (min(len(expected), 20) if shapes is in_report else len(expected))
        assert set(shapely.is_valid_reason(shapes)) == {"Valid Geometry"}


def test_a_bundle_that_only_measures_outlines_all_objects(drawn, tmp_path):
    measuring = write_bundle(tmp_path / "bundle", verdict=None)
    result = analyze(drawn["usual"][0].folder, measuring, tmp_path, "--annotations").only()
    assert len(features(result)) == len(annotations(result)) == len(LESIONS.objects())
    assert not list(result.folder.glob("object-*.png"))


def test_a_negative_slide_has_empty_files_and_no_annotations(analysed):
    slide = build_slide(CLEAR.render(1.0), 1.0, levels=(1,))
    result = analysed(slide, options=["--annotations"]).only()
    assert features(result) == []
    assert list(ElementTree.parse(result.folder / "objects.xml").find("Annotations")) == []
    assert {file["kind"] for file in result["files"] if "sop_class_uid" in file} == {
        "segmentation",
        "report",
    }


def test_patches_outside_the_limits_follow_the_objects(drawn, tmp_path):
    slide, _ = drawn["usual"]
    # The drawing is featureless throughout, which must be allowed if its flags are to stand.
    limits = {"min_sharpness": 0.9, "max_outside_mm2": 10, "max_outside_share": 1}
    limits["min_area"] = {"finding": "epithelium", "area_um2": 1e6}
    strict = write_bundle(tmp_path / "bundle", top={"limits": limits})
    result = analyze(slide.folder, strict, tmp_path, "--summary").only()
    patches = result["coverage"]["limits"]["outside"]
    assert result["verdict"] == "suspicious" and patches
    *marks, frame = features(result)[len(FLAGGED) :]
    assert frame["properties"]["classification"]["name"] == "partly read"
    for feature, patch in zip(marks, patches, strict=True):
        assert "name" not in feature["properties"]
        assert feature["properties"]["classification"]["name"] == "outside sharpness limit"
        (ring,) = feature["geometry"]["coordinates"]
        outline = Polygon([slide.slide_mm(x * 0.5, y * 0.5) for x, y in ring])
        assert outline.is_valid and outline.hausdorff_distance(Polygon(patch["outline_mm"])) < 1e-4
    in_xml = ElementTree.parse(result.folder / "objects.xml").find("Annotations")
    assert len(in_xml) == len(FLAGGED) + len(patches) + 1
    summary = dcmread(result.folder / "summary.dcm").pixel_array
    # Dashes of three pixels' width cover half of each outline, at 1 µm a pixel.
    length_um = 1000 * sum(Polygon(patch["outline_mm"]).length for patch in patches)
    assert (summary == (0, 235, 235)).all(axis=2).sum() > length_um


def test_a_partly_read_slide_shows_what_was_not_read(tmp_path):
    slide = small_slide(tmp_path / "slide", spacing_um=0.5, tile=(192, 192))
    drop_frame(slide.instances[0], 3)
    slide.save(slide.folder)
    result = analyze(slide.folder, small_bundle(tmp_path / "bundle"), tmp_path / "out").only()
    shapes = {}
    for feature in features(result):
        name = feature["properties"]["classification"]["name"]
        (ring,) = feature["geometry"]["coordinates"]
        shapes[name] = shapes.get(name, Polygon()) | Polygon(ring)
    assert list(shapes) == ["aberrant", "not read", "partly read"]
    assert shapes["partly read"].equals(box(0, 0, 384, 384))
    assert shapes["not read"].covers(box(192, 192, 384, 384))
    assert shapes["not read"].within(shapes["partly read"])
    root = ElementTree.parse(result.folder / "objects.xml").getroot()
    assert {it.get("PartOfGroup") for it in root.find("Annotations")} == set(shapes)
    assert {it.get("Name") for it in root.find("AnnotationGroups")} == set(shapes)
