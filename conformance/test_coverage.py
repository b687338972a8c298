"""Other levels can withhold an all-clear, where they show tissue that the analysed level lacks."""

from dataclasses import replace

import numpy as np
import pytest

from support.bundles import write_bundle
from support.codecs import Codec, jpeg
from support.drawing import CLEAR, LESIONS, Box, Drawing
from support.edits import drop_frame, everywhere, frame_at, identity_of, measures
from support.headers import new_uid
from support.slides import ORIENTATIONS, build_slide

IN_SECTION, IN_FRAGMENT = (300, 300), (645, 925)


def with_levels(slide, drawing, levels, spacing_um=1, **options):
    more = build_slide(
        drawing.render(spacing_um), spacing_um, levels=levels, **identity_of(slide), **options
    )
    for instance in more.instances:
        instance.name = f"other-{instance.name}"
    slide.instances += more.instances
    return slide


def with_hole(drawing, pixel=IN_SECTION, levels=(1, 4), **options):
    slide = build_slide(drawing.render(1), 1, levels=levels, sparse=True, **options)
    drop_frame(slide.instances[0], frame_at(slide.instances[0], *pixel))
    return slide


def unproven(drawing, lost=0):
    """A sparse concatenation with no total, less its last parts."""
    options = {"sparse": True, "parts": 3, "state_total": False, "omit_glass": True}
    slide = build_slide(drawing.render(1), 1, levels=(1,), **options)
    del slide.instances[3 - lost :]
    return slide


def cropped(drawing, rows, columns):
    corner_mm = (20 - (rows.start or 0) / 1000, 40 - (columns.start or 0) / 1000)
    slide = build_slide(drawing.render(1)[rows, columns], 1, levels=(1,), corner_mm=corner_mm)
    return with_levels(slide, drawing, (4,))


def hole_that_only_a_finer_level_shows(drawing):
    return with_levels(with_hole(drawing, levels=(1,)), drawing, (1,), spacing_um=0.5)


def hole_that_another_series_shows(drawing):
    slide = with_hole(drawing)
    everywhere(SeriesInstanceUID=new_uid, PyramidUID=None)(slide)
    return slide


def hole_under_a_bad_frame(drawing):
    slide = with_hole(drawing)
    slide.instances[1].frames[0] = b"no JPEG"
    return slide


def hole_under_an_unreadable_codec(drawing):
    unknown = Codec("1.2.840.10008.1.2.4.102", "YBR_FULL_422", jpeg)
    return with_levels(with_hole(drawing, levels=(1,)), drawing, (4,), codec=unknown)


def hole_under_a_missing_part(drawing):
    slide = with_levels(with_hole(drawing, levels=(1,)), drawing, (2,), parts=2)
    del slide.instances[1]
    return slide


def hole_that_a_level_turned_otherwise_shows(drawing):
    slide = with_hole(drawing, IN_FRAGMENT, levels=(1,))
    return with_levels(slide, drawing, (4,), orientation=ORIENTATIONS[-1])


def hole_that_a_z_stack_shows(drawing):
    return with_levels(with_hole(drawing, IN_FRAGMENT, levels=(1,)), drawing, (4,), focal_planes=3)


def strips_24_um_wide_between_frames(drawing):
    slide = build_slide(drawing.render(1), 1, levels=(1,), sparse=True, frame_overlap=-24)
    return with_levels(slide, drawing, (4,))


def hole_in_the_two_finest_levels(drawing):
    slide = with_hole(drawing, levels=(1, 2, 4), tile=[(256, 256), (128, 128), (256, 256)])
    drop_frame(slide.instances[1], frame_at(slide.instances[1], 150, 150))
    return slide


def hole_in_all_but_one_level(drawing):
    slide = with_hole(drawing, levels=(1, 2, 4), tile=[(256, 256), (256, 256), (64, 64)])
    drop_frame(slide.instances[2], frame_at(slide.instances[2], 75, 75))
    return slide


def hole_in_a_pale_section(drawing):
    pale = (Box(760, 20, 220, 220), (242, 230, 238))
    return with_hole(replace(drawing, tissue=(*drawing.tissue, pale)), pixel=(100, 900))


def overstated_resolution(drawing):
    """The level that claims 1 µm has 2 µm pixels, and so claims a quarter of the slide."""
    slide = build_slide(drawing.render(0.5), 0.5, levels=(1, 4, 8))
    measures(slide.instances[1]).PixelSpacing = ["0.001", "0.001"]
    return slide


def second_region_with_no_fine_level(drawing):
    slide = build_slide(drawing.render(1), 1, levels=(1, 2))
    return with_levels(slide, CLEAR, (4,), corner_mm=(10.0, 20.0))


def vouched_for_by_a_broken_level(drawing):
    slide = with_levels(unproven(drawing, lost=1), drawing, (2,), parts=2)
    del slide.instances[-1]
    return slide


def vouched_for_by_a_level_as_unproven(drawing):
    options = {"sparse": True, "parts": 3, "state_total": False, "omit_glass": True}
    slide = with_levels(unproven(drawing, lost=1), drawing, (2,), tile=(128, 128), **options)
    del slide.instances[-1]
    return slide


def vouched_for_by_a_level_elsewhere(drawing):
    return with_levels(unproven(drawing, lost=1), Drawing(1000, 700), (4,), corner_mm=(10.0, 20.0))


def vouched_for_by_a_thumbnail(drawing):
    slide = unproven(drawing, lost=1)
    return with_levels(slide, drawing, (), extras=("THUMBNAIL",))


def pale(side_um, colour=(240, 222, 236)):
    return Drawing(side_um, side_um, ((Box(20, 20, side_um - 40, side_um - 40), colour),))


def pale_half_lost_and_seen_at_16_um(_):
    options = {"sparse": True, "parts": 2, "state_total": False}
    slide = build_slide(pale(512).render(1), 1, levels=(1,), **options)
    del slide.instances[1]
    return with_levels(slide, pale(512), (16,))


def hole_under_a_level_with_no_spacing(drawing):
    slide = with_hole(drawing)
    del measures(slide.instances[1]).PixelSpacing
    return slide


def hole_under_a_level_with_the_same_uid(drawing):
    slide = with_hole(drawing)
    slide.instances[1].dataset.SOPInstanceUID = slide.instances[0].dataset.SOPInstanceUID
    return slide


UNCOVERED = {
    "a small hole in pale tissue": lambda _: with_hole(pale(384), (180, 180), tile=(128, 128)),
    "a hole in pale tissue, seen at 8 µm": lambda _: with_hole(pale(768), levels=(1, 8)),
    "a hole in pale tissue, seen at 16 µm": lambda _: with_hole(pale(768), levels=(1, 16)),
    "a hole in the section": with_hole,
    "a hole one small tile wide": lambda drawing: with_hole(drawing, tile=(64, 64)),
    "a lost 50 µm fragment": lambda drawing: with_hole(drawing, IN_FRAGMENT),
    "a lost 50 µm fragment, seen at 16 µm": lambda drawing: with_hole(
        drawing, IN_FRAGMENT, levels=(1, 16)
    ),
    "a lost 50 µm fragment, with levels down to one pixel": lambda drawing: with_hole(
        drawing, IN_FRAGMENT, levels=tuple(2**n for n in range(11))
    ),
    "a hole in a turned slide": lambda drawing: with_hole(drawing, orientation=ORIENTATIONS[-1]),
    "a matrix that ends early": lambda drawing: cropped(drawing, slice(None), slice(800)),
    "a matrix that ends 30 µm inside the section": lambda drawing: cropped(
        drawing, slice(None), slice(920)
    ),
    "a matrix that starts late": lambda drawing: cropped(drawing, slice(90, None), slice(None)),
    "no total and no coarser level": unproven,
    "no total, and the last part lost": lambda drawing: with_levels(
        unproven(drawing, lost=1), drawing, (4,)
    ),
    **{
        build.__name__.replace("_", " "): build
        for build in (
            hole_that_only_a_finer_level_shows,
            hole_that_another_series_shows,
            hole_under_a_bad_frame,
            hole_under_an_unreadable_codec,
            hole_under_a_missing_part,
            hole_that_a_level_turned_otherwise_shows,
            hole_that_a_z_stack_shows,
            strips_24_um_wide_between_frames,
            hole_in_the_two_finest_levels,
            hole_in_all_but_one_level,
            hole_in_a_pale_section,
            pale_half_lost_and_seen_at_16_um,
            hole_under_a_level_with_no_spacing,
            hole_under_a_level_with_the_same_uid,
            overstated_resolution,
            second_region_with_no_fine_level,
            vouched_for_by_a_broken_level,
            vouched_for_by_a_level_as_unproven,
            vouched_for_by_a_level_elsewhere,
            vouched_for_by_a_thumbnail,
        )
    },
}


@pytest.mark.parametrize("name", UNCOVERED)
def test_a_level_that_may_not_cover_the_slide_is_not_cleared(name, analysed):
    run = analysed(UNCOVERED[name](CLEAR))
    assert (run.only()["verdict"], run.exit_code) == ("not_assessed", 1)
    assert run.only()["reason"]


@pytest.mark.parametrize("name", ["a hole in the section", "no total, and the last part lost"])
def test_a_lesion_in_the_covered_part_still_counts(name, analysed):
    result = analysed(UNCOVERED[name](LESIONS.only("in one window"))).only()
    assert result["verdict"] == "suspicious"
    assert result["coverage"]["gaps"]


@pytest.mark.parametrize("white", ["padding", "the first tile", "the last tile"])
def test_tinted_glass_beside_white_is_no_tissue(white, analysed):
    glass = np.full((400, 500, 3), (243, 238, 246), np.uint8)
    slide = build_slide(glass, 1, levels=(1,), sparse=True, pad_levels=white == "padding")
    if white != "padding":
        drop_frame(slide.instances[0], 0 if "first" in white else 3)
    assert "No tissue" in " ".join(analysed(slide).only()["coverage"]["gaps"])


def spoil_frame(level, index):
    level.frames[index] = b"no JPEG"


@pytest.mark.parametrize("damage", [drop_frame, spoil_frame], ids=["a hole", "a bad frame"])
@pytest.mark.parametrize("downsample", [1, 2], ids=["the lesion's level", "the gate's level"])
def test_each_stages_level_has_to_be_whole(downsample, damage, analysed, tmp_path):
    """A gate that is shut because its pixels are missing would hide whatever lies there."""
    bundle = write_bundle(tmp_path / "bundle", epithelium={"spacing_um": 2.0})
    slide = build_slide(CLEAR.render(1), 1, sparse=True, tile=(128, 128))
    (level,) = slide.level(downsample)
    damage(level, frame_at(level, 300 // downsample, 300 // downsample))
    assert analysed(slide, model=bundle).only()["verdict"] == "not_assessed"


def test_each_stage_needs_a_level_fine_enough(analysed, tmp_path):
    bundle = write_bundle(tmp_path / "bundle", lesion={"spacing_um": 0.5})
    result = analysed(build_slide(CLEAR.render(1), 1), model=bundle).only()
    assert result["verdict"] == "not_assessed"


def test_a_partial_slide_is_not_measured(analysed, tmp_path):
    run = analysed(with_hole(LESIONS), model=write_bundle(tmp_path / "bundle", verdict=None))
    assert (run.only()["verdict"], run.exit_code) == ("not_assessed", 1)


def tight_frames(levels, **options):
    """The tissue ends exactly where the frames do, and a coarse pixel straddles the edge."""
    drawing = Drawing(1000, 700, ((Box(200, 200, 400, 300), (200, 150, 200)),))
    layout = {"sparse": True, "omit_glass": True, "tile": (100, 100), "parts": 2}
    slide = build_slide(drawing.render(1), 1, levels=(1,), **layout)
    return with_levels(slide, drawing, levels, **options)


def with_a_bad_coarse_frame():
    slide = build_slide(CLEAR.render(1), 1)
    spoil_frame(slide.instances[1], 0)
    return slide


COVERED = {
    "a hole on glass": lambda: with_hole(CLEAR, pixel=(100, 900)),
    "a bad frame in a level that is not needed": with_a_bad_coarse_frame,
    "no total, and a coarser level vouches": lambda: with_levels(unproven(CLEAR), CLEAR, (4,)),
    "frames that fit the tissue tightly": lambda: tight_frames((16,)),
    "tight frames, and levels down to one pixel": lambda: tight_frames((2, 8, 32, 128, 1024)),
    "black beyond a coarser matrix": lambda: tight_frames((4,), padding=(0, 0, 0)),
    "a coarser level with more glass": lambda: with_levels(
        build_slide(CLEAR.render(1), 1, levels=(1,)),
        replace(CLEAR, width_um=2000, height_um=2000),
        (4,),
    ),
}


@pytest.mark.parametrize("name", COVERED)
def test_a_level_that_covers_the_tissue_is_cleared(name, analysed):
    result = analysed(COVERED[name]()).only()
    assert (result["verdict"], result["reason"]) == ("not_suspicious", None)
