"""Masks and outlines lie on the tissue, as highdicom reads them and as a viewer lays them out."""

from itertools import pairwise

import highdicom as hd
import numpy as np
import pytest
from highdicom.spatial import PixelToReferenceTransformer
from pydicom import dcmread

from support.bundles import write_bundle
from support.drawing import EPITHELIUM, LESIONS, Box, Drawing, Lesion
from support.edits import identity_of, measures
from support.product import analyze
from support.slides import build_slide, write_slide
from support.validators import assert_valid

# The source's spacing and options, and the spacing that the finest Segmentation must have.
SLIDES = {
    "pyramid": (0.24, {"levels": (1, 2, 4, 8, 16)}, 0.96),
    "base-alone": (0.24, {"levels": (1,), "extras": ("THUMBNAIL",)}, 0.96),
    "rotated": (0.24, {"levels": (1, 4, 16), "orientation": (1, 0, 0, -1)}, 0.96),
    "mirrored-base": (0.22, {"levels": (1,), "orientation": (0, 1, -1, 0)}, 1.1),
    "steps-of-four": (0.5, {"levels": (1, 4, 16)}, 1.0),
    "oblong-pixels": ((0.68, 0.72), {"levels": (1, 2)}, 0.68),
}
SERIES = ["seg-epithelium", "seg-aberrant", "seg-invasive", "probability-aberrant"]
ABERRANT = [lesion for lesion in LESIONS.objects() if lesion.finding == "aberrant"]
FLAGGED = [lesion for lesion in LESIONS.objects() if lesion.probability >= 0.3]
# One pixel of the stage, which is what the networks can tell, and the rounding of the drawing.
TOLERANCE_UM = 1.2


@pytest.fixture(scope="module")
def analysed(tmp_path_factory, bundle):
    folder = tmp_path_factory.mktemp("placement")
    slides = {
        name: write_slide(
            folder / "slides" / name,
            LESIONS.render(spacing),
            spacing,
            codec="native",
            container_id=name,
            **options,
        )
        for name, (spacing, options, _) in SLIDES.items()
    }
    analysis = analyze(folder / "slides", bundle, folder / "out")
    return {name: (slide, analysis.of(name)) for name, slide in slides.items()}


def pyramid(result, series):
    return [hd.seg.segread(path) for path in sorted(result.folder.glob(f"{series}.*.dcm"))]


def spacing_um(dataset):
    group = dataset.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    return np.array(group.PixelSpacing, float) * 1000


def in_drawing(slide, points_mm):
    """Slide coordinates as the drawing's x and y."""
    corner_x, corner_y = slide.options.corner_mm
    return (corner_y - points_mm[:, 1]) * 1000, (corner_x - points_mm[:, 0]) * 1000


def pixels(slide, segmentation):
    """Each pixel's value, and the x and y of its centre in the drawing."""
    values = segmentation.get_total_pixel_matrix()[..., 0]
    to_slide = PixelToReferenceTransformer.for_image(segmentation, for_total_pixel_matrix=True)
    rows, columns = np.indices(values.shape).reshape(2, -1)
    return values.ravel(), *in_drawing(slide, to_slide(np.stack([columns, rows], axis=1)))


def within(lesions, x, y, margin_um):
    inside = np.zeros(x.shape, bool)
    for box in (box for lesion in lesions for box in lesion.boxes):
        across = abs(x - box.x - box.width / 2) <= box.width / 2 + margin_um
        inside |= across & (abs(y - box.y - box.height / 2) <= box.height / 2 + margin_um)
    return inside


@pytest.mark.parametrize("name", SLIDES)
def test_every_level_of_a_mask_holds_the_flagged_objects_in_place(analysed, name):
    slide, result = analysed[name]
    flagged = [lesion for lesion in FLAGGED if lesion.finding == "aberrant"]
    for number, level in enumerate(pyramid(result, "seg-aberrant")):
        values, x, y = pixels(slide, level)
        # A coarser pixel is set by any finer one in it.
        reach_um = TOLERANCE_UM + (spacing_um(level).max() / 2 if number else 0)
        assert values[within(flagged, x, y, -TOLERANCE_UM)].all()
        assert not values[~within(flagged, x, y, reach_um)].any()


@pytest.mark.parametrize("name", SLIDES)
def test_the_map_holds_the_probabilities_of_all_objects_and_zero_elsewhere(analysed, name):
    slide, result = analysed[name]
    values, x, y = pixels(slide, pyramid(result, "probability-aberrant")[0])
    for lesion in ABERRANT:
        inside = values[within([lesion], x, y, -2 * TOLERANCE_UM)]
        assert inside.size and abs(inside - lesion.probability).max() < 0.005
    assert not values[~within(ABERRANT, x, y, TOLERANCE_UM)].any()


@pytest.mark.parametrize("name", SLIDES)
def test_outlines_follow_the_objects_edges(analysed, name):
    slide, result = analysed[name]
    report = hd.sr.srread(result.folder / "report.dcm")
    frame, *objects = (group.roi for group in report.content.get_planar_roi_measurement_groups())
    x, y = in_drawing(slide, frame.value)
    assert [x.min(), y.min(), x.max(), y.max()] == pytest.approx([0, 0, 1000, 700], abs=1.2)
    assert len(objects) == len(FLAGGED)
    outlines = [in_drawing(slide, region.value) for region in objects]
    for lesion in FLAGGED:
        ((x, y),) = (it for it in outlines if within([lesion], *it, TOLERANCE_UM).all())
        assert not within([lesion], x, y, -TOLERANCE_UM).any()
        left, top = (min(getattr(box, axis) for box in lesion.boxes) for axis in "xy")
        assert (x.min(), y.min()) == pytest.approx((left, top), abs=TOLERANCE_UM)
    for region in (frame, *objects):
        assert region.frame_of_reference_uid == slide.options.frame_of_reference_uid
        assert (region.value[0] == region.value[-1]).all()


@pytest.mark.parametrize("name", SLIDES)
def test_each_frames_position_agrees_with_the_matrix(analysed, name):
    for level in pyramid(analysed[name][1], "seg-epithelium"):
        to_slide = PixelToReferenceTransformer.for_image(level, for_total_pixel_matrix=True)
        for frame in level.PerFrameFunctionalGroupsSequence:
            (at,) = frame.PlanePositionSlideSequence
            first = [
                at.ColumnPositionInTotalImagePixelMatrix,
                at.RowPositionInTotalImagePixelMatrix,
            ]
            assert [(index - 1) % 256 for index in first] == [0, 0]
            stated = [at.XOffsetInSlideCoordinateSystem, at.YOffsetInSlideCoordinateSystem]
            assert stated == pytest.approx(to_slide(np.array([first]) - 1)[0, :2], abs=1e-7)


@pytest.mark.parametrize("name", SLIDES)
def test_a_viewer_would_keep_every_level_at_its_true_size(analysed, name):
    """The rules of dicom-microscopy-viewer 0.48's `_fitImagePyramid`."""
    slide, result = analysed[name]
    sources = [instance.dataset for instance in slide.instances]
    for series in SERIES:
        levels = pyramid(result, series)
        assert len(levels) > 1 and spacing_um(levels[0])[0] == pytest.approx(SLIDES[name][2])
        assert all(
            a.TotalPixelMatrixColumns > b.TotalPixelMatrixColumns for a, b in pairwise(levels)
        )
        matches = [
            [it for it in sources if abs(spacing_um(it) - spacing_um(level)).max() < 0.01]
            for level in levels
        ]
        assert all(matches) or not any(matches)
        for level, match in zip(levels, matches, strict=True):
            multiple = spacing_um(level) / spacing_um(sources[0])
            assert multiple == pytest.approx(multiple.round())
            for keyword in ("FrameOfReferenceUID", "ContainerIdentifier", "ImageOrientationSlide"):
                assert level[keyword].value == sources[0][keyword].value
            for keyword in ("TotalPixelMatrixColumns", "TotalPixelMatrixRows"):
                assert all(level[keyword].value == it[keyword].value for it in match)


@pytest.mark.parametrize("name", ["base-alone", "rotated"])
def test_they_are_valid(analysed, name):
    assert_valid(analysed[name][1].dicom_paths, templates=False)


def with_spacing(index, pixel_spacing):
    slide = build_slide(LESIONS.render(0.5), 0.5, levels=(1, 2, 4))
    measures(slide.instances[index]).PixelSpacing = pixel_spacing
    return slide


def with_crop(spacing, crop_um):
    """The crop holds only the slide's first corner."""
    slide = build_slide(LESIONS.render(spacing), spacing, levels=(1,))
    corner = LESIONS.render(crop_um)[:40, :40]
    (crop,) = build_slide(corner, crop_um, levels=(1,), **identity_of(slide)).instances
    crop.name = "crop.dcm"
    slide.instances.append(crop)
    return slide


def with_broken_crop():
    """It is passed over for the base, and has the spacing that the finest mask takes."""
    slide = with_crop(0.5, 1)
    slide.instances[1].dataset.TotalPixelMatrixColumns = 300
    return slide


ODD_LEVELS = {
    "pixels a metre wide": lambda: with_spacing(2, ["1e3", "1e3"]),
    "a spacing of 1e14 mm": lambda: with_spacing(2, ["1e14", "1e14"]),
    "a base with very oblong pixels": lambda: with_spacing(0, ["0.00025", "0.00000025"]),
    "a cropped coarser level": lambda: with_crop(1, 4),
    "a cropped level at the stage's spacing": with_broken_crop,
}


@pytest.mark.parametrize("name", ODD_LEVELS)
def test_a_level_that_is_not_analysed_takes_nothing_from_a_mask(name, bundle, tmp_path):
    slide = ODD_LEVELS[name]().save(tmp_path / "in")
    levels = pyramid(analyze(slide.folder, bundle, tmp_path / "out").only(), "seg-aberrant")
    assert spacing_um(levels[0]) == pytest.approx(1)
    for level in levels:
        assert spacing_um(level).max() < 10
        values, x, y = pixels(slide, level)
        for lesion in (one for one in FLAGGED if one.finding == "aberrant"):
            assert values[within([lesion], x, y, spacing_um(level)[0])].any()


def test_an_object_one_pixel_wide_shows_on_a_coarser_grid_and_at_every_level(tmp_path):
    # At 1.1 µm, sampling by nearest neighbour would miss one column in eleven.
    lines = tuple(Lesion("line", 0.99, (Box(20 + 45 * n, 20, 1, 40),)) for n in range(11))
    drawing = Drawing(550, 110, ((Box(0, 0, 550, 110), EPITHELIUM),), lines)
    slide = write_slide(tmp_path / "in", drawing.render(0.1), 0.1, codec="native", levels=(1,))
    bundle = write_bundle(tmp_path / "bundle", aberrant={"min_area_um2": 1})
    result = analyze(slide.folder, bundle, tmp_path / "out").only()
    assert spacing_um(dcmread(result.folder / "seg-aberrant.0.dcm")) == pytest.approx(1.1)
    for level in pyramid(result, "seg-aberrant"):
        values, x, y = pixels(slide, level)
        assert all(values[within([line], x, y, spacing_um(level)[0])].any() for line in lines)
