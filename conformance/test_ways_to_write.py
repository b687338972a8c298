"""One drawn slide gives the same objects in the same place, however it was written."""

import io
from dataclasses import dataclass, field, replace
from functools import partial

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from support.bundles import write_bundle
from support.codecs import ADOBE, CODECS, JFIF, jpeg, jpeg_codec, rewrite_jpeg
from support.drawing import CLEAR, LESIONS, Spacing
from support.edits import Edit, assign, everywhere, identity_of, measures, plane_position
from support.headers import SRGB, coded, decimal, new_uid
from support.objects import BLURRED, EXACT, assert_same, found_in
from support.oversized import save_with_holes
from support.product import analyze
from support.slides import ORIENTATIONS, build_slide

BLACK = (0, 0, 0)
EXTRAS = ("LABEL", "OVERVIEW", "THUMBNAIL")


@dataclass
class Way:
    options: dict = field(default_factory=dict)
    edit: Edit = lambda slide: None
    spacing_um: Spacing = 1

    def build(self, drawing, **more):
        options = {"levels": (1, 4)} | self.options | more
        slide = build_slide(drawing.render(self.spacing_um), self.spacing_um, **options)
        self.edit(slide)
        return slide


def way(edit=Way.edit, spacing_um=1, **options):
    return Way(options, edit, spacing_um)


def each(change):
    return lambda slide: [change(instance) for instance in slide.instances]


def focus_map(instance):
    """One plane, whose tiles were each scanned at their own height."""
    for index in range(len(instance.frames)):
        plane_position(instance, index).ZOffsetInSlideCoordinateSystem = decimal(index * 0.37)


def fluorescence_first(instance):
    half = len(instance.frames) // 2
    instance.frames = instance.frames[half:] + instance.frames[:half]
    first = instance.dataset.OpticalPathSequence[0]
    first.IlluminationTypeCodeSequence = coded(("111743", "DCM", "Epifluorescence illumination"))


def with_fused_pyramid(slide):
    """The stack is spoilt, so that only the fused pyramid gives the right objects."""
    stack = build_slide(CLEAR.render(1), 1, levels=(1, 4), focal_planes=3, **identity_of(slide))
    for instance in slide.instances:
        assign(instance.dataset, ExtendedDepthOfField="YES", NumberOfFocalPlanes=3)
        instance.dataset.DistanceBetweenFocalPlanes = 1.0
    everywhere(PyramidUID=new_uid())(stack)
    for instance in stack.instances:
        instance.name = f"a-stack-{instance.name}"
    slide.instances += stack.instances


def short_edge_tiles(instance):
    """As wsidicomizer 0.26 writes the levels that it adds."""
    dataset = instance.dataset
    for index, (top, left) in enumerate(instance.positions):
        tile = np.asarray(Image.open(io.BytesIO(instance.frames[index])))
        inside = tile[
            : dataset.TotalPixelMatrixRows - top, : dataset.TotalPixelMatrixColumns - left
        ]
        if inside.shape != tile.shape:
            instance.frames[index] = jpeg(inside)


def one_origin(slide):
    """As scanners write it, though each level's first pixel has its centre elsewhere."""
    origin = slide.level(2)[0].dataset.TotalPixelMatrixOriginSequence
    everywhere(TotalPixelMatrixOriginSequence=origin)(slide)


def extras(change):
    return lambda slide: [change(one) for one in slide.instances if one.downsample is None]


def spoil_extra(instance):
    instance.frames = [b"no JPEG"]
    assign(instance.dataset, TotalPixelMatrixColumns=None, SharedFunctionalGroupsSequence=None)


def misplace_extra(instance):
    """It claims the stage's spacing, somewhere else on the slide."""
    measures(instance).PixelSpacing = ["0.00105", "0.00105"]
    instance.dataset.TotalPixelMatrixOriginSequence[0].XOffsetInSlideCoordinateSystem = "3"


def thumbnail_apart(instance):
    assign(instance.dataset, SeriesInstanceUID=new_uid(), ContainerIdentifier=None)


def stamped_as_written(slide):
    everywhere(PyramidUID=None, AcquisitionUID=None, FrameOfReferenceUID=new_uid)(slide)
    for number, instance in enumerate(slide.instances):
        instance.dataset.AcquisitionDateTime = f"202401020304{3 * number:02}"


def hinted(photometric, subsampling="4:4:4", keep_rgb=False, **hints):
    def encode(rgb):
        return rewrite_jpeg(jpeg(rgb, subsampling, keep_rgb=keep_rgb), **hints)

    return way(codec=jpeg_codec(photometric, encode))


def of_odd_length(rgb):
    """With a comment that makes it so."""
    return next(stream for text in ("a", "ab") if len(stream := jpeg(rgb, comment=text)) % 2)


sparse = partial(way, sparse=True)

LAYOUTS = {
    "a pyramid": way(spacing_um=0.5, levels=(1, 2, 4, 8)),
    "a base level alone": way(spacing_um=0.5, levels=(1,)),
    "levels down to one pixel": way(levels=tuple(2**n for n in range(11))),
    "one origin for all levels": way(one_origin, spacing_um=0.5, levels=(1, 2, 16)),
    "padded levels": way(spacing_um=0.5, levels=(1, 2, 4, 8), pad_levels=True),
    "black beyond the matrix": way(padding=BLACK),
    "oblong tiles": way(tile=(80, 304)),
    "tiles that differ by level": way(
        spacing_um=0.5, levels=(1, 2, 4), tile=[(512, 512), (240, 240), (64, 96)]
    ),
    "tiles of an odd size": way(tile=(101, 99)),
    "one frame": way(tile=(700, 1000)),
    "short edge tiles": way(each(short_edge_tiles)),
    "sparse": sparse(),
    "sparse, no glass": sparse(omit_glass=True, tile=(64, 64)),
    "sparse, no glass, one level and a thumbnail": sparse(
        omit_glass=True, levels=(1,), extras=("THUMBNAIL",)
    ),
    "sparse, shuffled": sparse(shuffle=True),
    "sparse, off the grid": sparse(grid_shift=37, padding=BLACK),
    "sparse, overlapping": sparse(frame_overlap=26),
    "sparse, four large frames at a corner": sparse(
        spacing_um=0.25, levels=(1,), tile=(2400, 2400), frame_overlap=100
    ),
    "sparse, all at once": sparse(
        spacing_um=0.5, omit_glass=True, shuffle=True, grid_shift=51, frame_overlap=13, parts=3
    ),
    "sparse, unsaid": sparse(everywhere(DimensionOrganizationType=None)),
    "sparse, each tile at its own height": sparse(each(focus_map)),
    "a concatenation": way(parts=5),
    "a concatenation with no total": way(parts=3, state_total=False, levels=(1,)),
    "a sparse concatenation": sparse(parts=3, levels=(1,)),
    "a sparse concatenation that a coarser level vouches for": sparse(
        parts=3, state_total=False, omit_glass=True, tile=[(128, 128), (256, 256)]
    ),
    "a z-stack": way(focal_planes=3),
    "a sparse z-stack": sparse(focal_planes=5, shuffle=True),
    "a z-stack with a fused pyramid": way(with_fused_pyramid),
    "two optical paths": way(optical_paths=2),
    "two sparse optical paths": sparse(optical_paths=2, shuffle=True),
    "fluorescence before brightfield": way(each(fluorescence_first), optical_paths=2),
    "planes and paths across parts": way(focal_planes=3, optical_paths=2, parts=5),
    "negative slide coordinates": way(corner_mm=(0.0, 0.0)),
    **{f"orientation {turn}": way(orientation=turn) for turn in ORIENTATIONS},
    "turned, sparse and oblong": sparse(
        spacing_um=(0.5, 0.53), orientation=(1, 0, 0, -1), omit_glass=True, tile=(128, 192)
    ),
    "0.17 µm": way(spacing_um=0.17, levels=(1, 4, 16)),
    "0.22 µm": way(spacing_um=0.22, levels=(1, 2, 4)),
    "0.24 µm": way(spacing_um=0.24, levels=(1, 4, 16)),
    "0.24 µm alone": way(spacing_um=0.24, levels=(1,)),
    "0.263 µm": way(spacing_um=0.263, levels=(1, 4)),
    "0.7 µm": way(spacing_um=0.7),
    "rows 8 % further apart than columns": way(spacing_um=(0.54, 0.5), levels=(1, 2)),
    "columns 8 % further apart than rows": way(spacing_um=(0.5, 0.54), levels=(1,)),
}

FRAMES = {
    "no offset table": way(offset_table="none"),
    "an extended offset table": way(offset_table="extended"),
    "both offset tables": way(offset_table="both"),
    "fragments": way(fragments_per_frame=3),
    "fragments and no table": way(fragments_per_frame=3, offset_table="none"),
    "JPEG 2000 fragments and no table": way(
        codec="j2k-lossless", fragments_per_frame=2, offset_table="none"
    ),
    "frames of odd length": way(codec=jpeg_codec("YBR_FULL_422", of_odd_length)),
    "native frames of odd length": way(codec="native", tile=(101, 99), parts=2),
}

COLOURS = {
    **{name: way(codec=name) for name in CODECS if name != "jpeg-ls"},
    "says RGB, subsampled": way(photometric="RGB"),
    "says RGB, subsampled, no marker": hinted("RGB", "4:2:0", drop=(JFIF,)),
    "says RGB, subsampled, Adobe says RGB": hinted("RGB", "4:2:2", drop=(JFIF,), adobe=0),
    "says RGB, subsampled, ids say RGB": hinted("RGB", "4:2:2", drop=(JFIF,), ids=b"RGB"),
    "says RGB, JFIF says YCbCr": hinted("RGB"),
    "says RGB, Adobe says YCbCr": hinted("RGB", drop=(JFIF,), adobe=1),
    "says YBR, Adobe says RGB": hinted("YBR_FULL_422", keep_rgb=True, ids=b"\1\2\3"),
    "says YBR, ids say RGB": hinted("YBR_FULL_422", keep_rgb=True, drop=(ADOBE,)),
    "only the header says RGB": hinted("RGB", keep_rgb=True, drop=(ADOBE,), ids=b"\1\2\3"),
    "only the header says YBR": hinted("YBR_FULL", drop=(JFIF,)),
    "JPEG 2000 says RGB, transformed": way(codec="j2k-lossless", photometric="RGB"),
    "JPEG 2000 says YBR_FULL_422, transformed": way(codec="j2k", photometric="YBR_FULL_422"),
    "JPEG 2000 says YBR_FULL_422, untransformed": way(
        codec="j2k-ycbcr", photometric="YBR_FULL_422"
    ),
    "JPEG 2000 says YBR_ICT, untransformed": way(codec="j2k-ycbcr", photometric="YBR_ICT"),
}

HEADERS = {
    "a label, an overview and a thumbnail": way(extras=EXTRAS),
    "a broken label, overview and thumbnail": way(extras(spoil_extra), extras=EXTRAS),
    "a misplaced label, overview and thumbnail": way(extras(misplace_extra), extras=EXTRAS),
    "no ImageType": way(everywhere(ImageType=None)),
    "no ImageType, even on a label": way(everywhere(ImageType=None), extras=EXTRAS),
    "a thumbnail in a series of its own": way(extras(thumbnail_apart), extras=("THUMBNAIL",)),
    "a time and a frame of reference for each level": way(stamped_as_written),
    "a misspelt ImageType": way(everywhere(ImageType=["ORGINAL", "PRIMARY", "VOLUME", "NONE"])),
    "a short ImageType": way(everywhere(ImageType=["DERIVED", "PRIMARY"])),
    "an unknown flavour": way(everywhere(ImageType=["ORIGINAL", "PRIMARY", "VOLUME", "SHARP"])),
    "a derived base": way(everywhere(ImageType=["DERIVED", "PRIMARY", "VOLUME", "RESAMPLED"])),
    "no optical path": way(everywhere(OpticalPathSequence=None, NumberOfOpticalPaths=None)),
    "no count of focal planes": way(everywhere(TotalPixelMatrixFocalPlanes=None)),
    "no frame of reference": way(everywhere(FrameOfReferenceUID=None)),
    "a frame of reference for each level": way(everywhere(FrameOfReferenceUID=new_uid)),
    "a series for each level": way(everywhere(SeriesInstanceUID=new_uid, PyramidUID=None)),
    "no pyramid or acquisition UID": way(everywhere(PyramidUID=None, AcquisitionUID=None)),
    "no specimen": way(everywhere(SpecimenDescriptionSequence=None)),
}

WAYS = LAYOUTS | FRAMES | COLOURS | HEADERS


def tolerance(slide, spacing_um):
    codec = slide.instances[0].codec
    keeps_pixels = not codec.lossy_method and codec.photometric != "YBR_FULL"
    return EXACT if keeps_pixels and spacing_um == 1 else BLURRED


@pytest.mark.parametrize("name", WAYS)
def test_the_same_objects_in_the_same_place(name, analysed):
    slide = WAYS[name].build(LESIONS)
    run = analysed(slide)
    result = run.only()
    assert (result["verdict"], run.exit_code) == ("suspicious", 0), run.output
    # A flag would hide a gap, which on a slide without lesions withholds the all-clear.
    assert result["coverage"]["full"], result["coverage"]["gaps"]
    found = found_in(result, slide.options.corner_mm)
    assert_same(found, LESIONS.objects(), tolerance(slide, WAYS[name].spacing_um))


@pytest.mark.parametrize("extended", [True, False], ids=["extended offset table", "no table"])
def test_an_instance_over_4_gb(extended, bundle, tmp_path):
    (stack,) = way(levels=(1,), focal_planes=5, tile=(32, 32)).build(LESIONS).instances
    path = tmp_path / "stack.dcm"
    save_with_holes(stack, path, padded_frames=len(stack.frames) * 2 // 5, extended=extended)
    assert path.stat().st_size > 2**32
    result = analyze(path, bundle, tmp_path / "out").only()
    assert result["coverage"]["full"], result["coverage"]["gaps"]
    assert_same(found_in(result), LESIONS.objects(), BLURRED)


def test_few_frames_in_a_matrix_as_large_as_the_glass(analysed):
    grown = everywhere(TotalPixelMatrixColumns=75_000, TotalPixelMatrixRows=25_000)
    result = analysed(sparse(grown, levels=(1,), tile=(100, 100), parts=2).build(LESIONS)).only()
    assert result["coverage"]["full"], result["coverage"]["gaps"]
    assert_same(found_in(result), LESIONS.objects(), BLURRED)


def test_the_chosen_focal_plane_is_recorded(analysed):
    result = analysed(WAYS["a z-stack"].build(CLEAR)).only()
    assert result["verdict"] == "not_suspicious"
    assert "plane" in " ".join(result["levels"][0]["notes"])


def test_a_report_with_no_frame_of_reference_warns_of_viewers(analysed):
    report = analysed(WAYS["no frame of reference"].build(LESIONS)).only().report()
    texts = [element.value for element in report.iterall() if element.keyword == "TextValue"]
    assert any("viewer" in text.lower() for text in texts), texts


def test_icc_is_applied_only_where_the_bundle_asks(analysed, tmp_path):
    # sRGB's primaries and white, with a gamma of 1.8.
    profile = imagecodecs.cms_profile(
        "rgb", whitepoint=(0.3127, 0.329), primaries=(0.64, 0.33, 0.3, 0.6, 0.15, 0.06), gamma=1.8
    )
    stored = imagecodecs.cms_transform(
        LESIONS.render(1), SRGB, profile, colorspace="rgb", outcolorspace="rgb"
    )
    profiled = build_slide(stored, 1, codec="native", icc_profile=profile)
    asking = write_bundle(tmp_path / "asking", epithelium={"icc": True}, lesion={"icc": True})
    converted = found_in(analysed(profiled, model=asking).only())
    assert_same(converted, LESIONS.objects(), replace(EXACT, probability=0.015))

    untouched = found_in(analysed(profiled).only())
    plain = found_in(analysed(build_slide(stored, 1, codec="native")).only())
    assert_same(untouched, plain, EXACT)
    assert untouched[0].probability > converted[0].probability + 0.05


NAMES = {
    "ISO_IR 100": "Synthétique^Épreuve",
    "ISO_IR 101": "Syntetyczny^Łąka",
    "ISO_IR 144": "Синтетик^Проба",
    "ISO_IR 126": "Συνθετικό^Δείγμα",
    "ISO_IR 127": "اصطناعي^عينة",
    "ISO_IR 138": "סינתטי^דגימה",
    "ISO_IR 148": "Sentetik^Örneği",
    "ISO_IR 166": "สังเคราะห์^ทดสอบ",
    "ISO_IR 192": "Synthetic^Test=合成^試験",
    "GB18030": "Synthetic^Test=合成^测试",
    "\\ISO 2022 IR 87": "Synthetic^Test=合成^試験=ごうせい^しけん",
    "ISO 2022 IR 13\\ISO 2022 IR 87": "ｺﾞｳｾｲ^ｼｹﾝ=合成^試験",
    "\\ISO 2022 IR 149": "Synthetic^Test=合成^試驗=합성^시험",
    "ISO 2022 IR 100\\ISO 2022 IR 144": "Synthétique^Проба",
}


def test_names_in_any_character_set_reach_the_results(analysed):
    rgb = LESIONS.render(1)[100:200, 100:200]
    slides = [
        build_slide(rgb, 1, character_set=sets.split("\\"), patient_name=name, container_id=str(n))
        for n, (sets, name) in enumerate(NAMES.items())
    ]
    run = analysed(*slides)
    for number, name in enumerate(NAMES.values()):
        result = run.of(str(number))
        datasets = [result.report(), *result.segmentations()]
        assert {str(dataset.PatientName) for dataset in datasets} == {name}
