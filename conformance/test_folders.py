"""Which files are which slide, in folders as laboratories keep them."""

import shutil

import pytest
from pydicom import dcmread
from pydicom.fileset import FileSet

from support.drawing import CLEAR, LESIONS
from support.edits import everywhere, identity_of, plane_position
from support.headers import new_uid
from support.product import analyze
from support.slides import build_slide, write_slide

FLAGGED = LESIONS.only("in one window")


def verdicts(results):
    return sorted(result["verdict"] for result in results)


def test_a_mixed_folder(bundle, tmp_path):
    folder = tmp_path / "a case"
    folder.mkdir()
    study_uid = new_uid()
    for name, drawing in {"A1": FLAGGED, "A2": CLEAR}.items():
        options = {"container_id": name, "study_uid": study_uid, "extras": ("LABEL", "OVERVIEW")}
        for number, instance in enumerate(build_slide(drawing.render(1), 1, **options).instances):
            instance.save(folder / f"{number}{name}")
    deep = write_slide(folder / "b" / "c" / "größe", FLAGGED.render(1), 1, container_id="B1")
    shutil.copytree(deep.folder, folder / "a copy of B1")

    media = FileSet()
    for path in write_slide(tmp_path / "c1", CLEAR.render(1), 1, container_id="C1").paths:
        media.add(dcmread(path))
    media.write(folder / "disc")
    assert (folder / "disc" / "DICOMDIR").exists()

    (folder / "notes.txt").write_text("Not DICOM.\n" * 100)
    (folder / "Thumbs.db").write_bytes(bytes(range(256)) * 4)
    (folder / "._0A1.dcm").write_bytes(b"\0\5\x16\7\0\2\0\0Mac OS X".ljust(4096, b"\0"))
    (folder / ".keep").touch()
    (folder / "README").write_text("Case 12")
    (folder / "DONE").touch()
    (folder / "b" / "loop").symlink_to(folder)
    analyze(deep.folder, bundle, folder / "earlier results").only()

    run = analyze(folder, bundle, tmp_path / "out")
    assert sorted((result["container_id"], result["verdict"]) for result in run.results) == [
        ("A1", "suspicious"),
        ("A2", "not_suspicious"),
        ("B1", "suspicious"),
        ("C1", "not_suspicious"),
    ]
    assert run.exit_code == 0, run.output


@pytest.mark.parametrize("name", ["IM000002", "1.2.840.99.17"])
@pytest.mark.parametrize("content", [b"", bytes(128) + b"DIC", b"II*\0\x08", bytes(4096)], ids=len)
def test_a_failed_copy_with_no_extension_is_not_passed_over(
    name, content, clear_slide, bundle, tmp_path
):
    """It may have been the only instance of another slide."""
    (tmp_path / name).write_bytes(content)
    run = analyze([clear_slide.folder, tmp_path / name], bundle, tmp_path / "out")
    assert run.exit_code == 1 and f"{name}: not a DICOM file" in run.output


@pytest.mark.parametrize(
    ("keyword", "other", "verdict"),
    [
        ("PatientName", "Other^Synthetic", "not_assessed"),
        ("PatientBirthDate", "19510101", "not_assessed"),
        ("IssuerOfPatientID", "Elsewhere", "not_assessed"),
        ("PatientName", "SAME^SYNTHETIC^^", "not_suspicious"),
        ("PatientBirthDate", "", "not_suspicious"),
    ],
)
def test_levels_under_one_id_must_agree_on_the_rest(keyword, other, verdict, bundle, tmp_path):
    slide = build_slide(CLEAR.render(1), 1, levels=(1, 2))
    for instance in slide.instances:
        instance.dataset.PatientName, instance.dataset.IssuerOfPatientID = "Same^Synthetic", "Here"
        instance.dataset.PatientBirthDate = "19500101"
    setattr(slide.instances[1].dataset, keyword, other)
    run = analyze(slide.save(tmp_path / "slide").folder, bundle, tmp_path / "out")
    assert run.only()["verdict"] == verdict


def test_a_slide_given_as_files_in_any_order(suspicious_slide, bundle, tmp_path):
    paths = suspicious_slide.paths
    as_folder = analyze(suspicious_slide.folder, bundle, tmp_path / "folder").only()
    as_files = analyze([*reversed(paths), paths[1]], bundle, tmp_path / "files").only()
    assert as_files["objects"] == as_folder["objects"]


# What the second scan does not share with the first.
RESCANS = {
    "another series and acquisition": ("series_uid", "acquisition_uid", "pyramid_uid"),
    "another series and frame of reference": (
        "series_uid",
        "frame_of_reference_uid",
        "pyramid_uid",
    ),
    "another pyramid in the same series": ("pyramid_uid",),
    "another series alone": ("series_uid", "pyramid_uid"),
}


@pytest.mark.parametrize("pyramid_uids", [True, False], ids=["with PyramidUID", "without"])
@pytest.mark.parametrize("name", RESCANS)
def test_a_rescan_gets_its_own_result(name, pyramid_uids, analysed):
    clear = build_slide(CLEAR.render(1), 1)
    identity = identity_of(clear) | {key: new_uid() for key in RESCANS[name]}
    flagged = build_slide(FLAGGED.render(1), 1, **identity)
    if not pyramid_uids:
        for slide in (clear, flagged):
            everywhere(PyramidUID=None)(slide)
    # Where nothing else tells the scans apart, their levels pair up in this order.
    for number, instance in enumerate([*clear.instances, *flagged.instances], 1):
        instance.dataset.InstanceNumber = number
    assert verdicts(analysed(clear, flagged).results) == ["not_suspicious", "suspicious"]


NEXT_DAY = "20240103101010"


def scan(drawing, z_offset, attributes, **options):
    slide = build_slide(drawing.render(1), 1, levels=(1, 2), **options)
    everywhere(AcquisitionUID=None, **attributes)(slide)
    for level in slide.instances:
        places = [level.dataset.TotalPixelMatrixOriginSequence[0]]
        if slide.options.sparse:
            places += [plane_position(level, index) for index in range(len(level.frames))]
        for place in places:
            place.ZOffsetInSlideCoordinateSystem = z_offset
    return slide


def two_scans(first, second, **options):
    """The second is clear and a little higher, so it would be taken for the middle plane."""
    flagged = scan(FLAGGED, "1.2", first, **options)
    return flagged, scan(CLEAR, "1.5", first | second, **options, **identity_of(flagged))


# The attributes of both scans, and those of the second alone.
LIKE_A_STACK = {
    "a day later": ({"PyramidUID": None}, {"AcquisitionDateTime": NEXT_DAY}),
    "two minutes later": ({"PyramidUID": None}, {"AcquisitionDateTime": "20240102030605.5+0100"}),
    "another frame of reference": ({"PyramidUID": None}, {"FrameOfReferenceUID": new_uid()}),
    "another pyramid and frame of reference": (
        {},
        {"PyramidUID": new_uid(), "FrameOfReferenceUID": new_uid()},
    ),
    "another pyramid and no time": ({"AcquisitionDateTime": None}, {"PyramidUID": new_uid()}),
    "fused, in a later series": (
        {},
        {
            "PyramidUID": new_uid(),
            "SeriesInstanceUID": new_uid(),
            "AcquisitionDateTime": NEXT_DAY,
            "ExtendedDepthOfField": "YES",
        },
    ),
}


@pytest.mark.parametrize("sparse", [False, True], ids=["full", "sparse"])
@pytest.mark.parametrize("name", LIKE_A_STACK)
def test_a_rescan_is_no_focal_plane_or_fused_view(name, sparse, analysed):
    run = analysed(*two_scans(*LIKE_A_STACK[name], sparse=sparse))
    assert verdicts(run.results) == ["not_suspicious", "suspicious"]


def test_a_sparse_rescan_under_the_same_pyramid_uid_does_not_clear_the_slide(analysed):
    options = {"sparse": True, "omit_glass": True, "tile": (64, 64)}
    run = analysed(*two_scans({}, {"AcquisitionDateTime": NEXT_DAY}, **options))
    assert set(verdicts(run.results)) - {"not_suspicious"}


@pytest.mark.parametrize("sparse", [False, True], ids=["full", "sparse"])
def test_planes_written_seconds_apart_are_one_slide(sparse, analysed):
    later = {"AcquisitionDateTime": "20240102030409"}
    assert len(analysed(*two_scans({"PyramidUID": None}, later, sparse=sparse)).results) == 1


@pytest.mark.parametrize("sign", ["AcquisitionUID", "FrameOfReferenceUID"])
def test_a_rescan_at_another_magnification_is_no_level(sign, analysed):
    flagged = build_slide(FLAGGED.render(0.5), 0.5, levels=(1, 4))
    clear = build_slide(CLEAR.render(1), 1, levels=(1, 4), **identity_of(flagged))
    for slide in (flagged, clear):
        everywhere(PyramidUID=None, AcquisitionUID=None)(slide)
        everywhere(**{sign: new_uid()})(slide)
    everywhere(AcquisitionDateTime=NEXT_DAY)(clear)
    assert verdicts(analysed(flagged, clear).results) == ["not_suspicious", "suspicious"]


@pytest.mark.parametrize("second_um", [1, 0.5], ids=["at the same spacing", "at another"])
def test_a_second_region_in_the_series_is_not_passed_over(second_um, analysed):
    first = build_slide(CLEAR.render(1), 1, levels=(1,))
    second = build_slide(
        FLAGGED.render(second_um), second_um, levels=(1,), corner_mm=(10, 20), **identity_of(first)
    )
    for slide in (first, second):
        everywhere(PyramidUID=None)(slide)
    assert set(verdicts(analysed(first, second).results)) - {"not_suspicious"}


def test_slides_that_converters_call_unknown_stay_apart(analysed):
    shared = {"container_id": "Unknown", "study_uid": new_uid()}
    slides = [
        build_slide(CLEAR.render(1), 1, levels=(1,), **shared),
        build_slide(FLAGGED.render(0.5), 0.5, levels=(1,), **shared),
    ]
    for slide in slides:
        everywhere(FrameOfReferenceUID=None, AcquisitionUID=None, PyramidUID=None)(slide)
    assert verdicts(analysed(*slides).results) == ["not_suspicious", "suspicious"]


def test_other_pixels_under_a_known_uid_are_not_dropped_as_a_copy(analysed):
    clear = build_slide(CLEAR.render(1), 1, levels=(1,), codec="native")
    flagged = build_slide(FLAGGED.render(1), 1, levels=(1,), codec="native")
    flagged.instances[0].dataset = clear.instances[0].dataset
    for slides in ((clear, flagged), (flagged, clear)):
        assert set(verdicts(analysed(*slides).results)) - {"not_suspicious"}


def test_a_label_alone_is_no_slide(analysed):
    run = analysed(build_slide(CLEAR.render(1), 1, levels=(), extras=("LABEL", "OVERVIEW")))
    assert not run.results
    assert run.exit_code != 0


def test_one_bad_slide_does_not_stop_a_batch(bundle, tmp_path):
    slides = {
        name: build_slide(drawing.render(1), 1, levels=(1,), container_id=name)
        for name, drawing in zip("ABCDE", (CLEAR, CLEAR, FLAGGED, CLEAR, CLEAR), strict=True)
    }
    slides["B"].instances[0].frames[5] = b"no JPEG"
    for name, slide in slides.items():
        slide.save(tmp_path / "slides" / name)
    (cut,) = slides["D"].paths
    cut.write_bytes(cut.read_bytes()[:200])

    run = analyze(tmp_path / "slides", bundle, tmp_path / "out")
    assert {result["container_id"]: result["verdict"] for result in run.results} == {
        "A": "not_suspicious",
        "B": "not_assessed",
        "C": "suspicious",
        "E": "not_suspicious",
    }
    assert str(cut) in run.stderr
    assert run.exit_code == 1


@pytest.mark.parametrize("container_id", ["../../escape", "a/b", "..", "", "a\x1b[2Jb"])
def test_a_container_identifier_is_only_text(container_id, bundle, tmp_path):
    write_slide(tmp_path / "slide", CLEAR.render(1), 1, container_id=container_id)
    out = tmp_path / "one" / "two" / "out"
    run = analyze(tmp_path / "slide", bundle, out)
    assert list(tmp_path.rglob("result.json")) == [run.only().folder / "result.json"]
    assert "\x1b" not in run.output


def test_a_second_run_leaves_no_stale_all_clear(bundle, tmp_path):
    slide = write_slide(tmp_path / "slide", CLEAR.render(1), 1, levels=(1,))
    assert analyze(slide.folder, bundle, tmp_path / "out").only()["verdict"] == "not_suspicious"
    slide.instances[0].frames[5] = b"no JPEG"
    result = analyze(slide.save(slide.folder).folder, bundle, tmp_path / "out").only()
    assert result["verdict"] == "not_assessed"
    assert result.report() and not result.segmentations()
