"""`fimbria convert`: its DICOM, as other programs see it, and its table of patients."""

import io
import subprocess
import time
from dataclasses import replace
from hashlib import sha256

import highdicom
import numpy as np
import openslide
import pytest
import tifffile
from PIL import ImageCms
from pydicom import dcmread
from pydicom.encaps import generate_frames
from wsidicom import WsiDicom

from support.drawing import LESIONS
from support.needs import cmu_svs, tool
from support.product import analyze, fimbria
from support.scanners import LABEL_COLOUR, write_mirax, write_ndpi, write_svs

RGB = replace(LESIONS, width_um=1024, height_um=768).render(1)
DETAILS = {
    "--patient-id": "007",
    "--patient-name": "Müller^Änne",
    "--accession": "S26-104",
    "--container": "S26-104-A1",
    "--stain": "h & e",
}


def convert(path, out, *options):
    """The files of the one slide, finest first."""
    done = fimbria("convert", path, "--out", out, *options)
    assert done.returncode == 0, done.stderr
    (folder,) = out.iterdir()
    return sorted(folder.iterdir())


def iod_errors(path):
    done = subprocess.run([tool("dciodvfy", "dicom3tools"), path], capture_output=True)
    lines = done.stderr.decode(errors="replace").splitlines()
    assert "VLWholeSlideMicroscopyImage" in lines
    return [line for line in lines if "Error" in line]


def seen_by_openslide(path, level=0):
    with openslide.OpenSlide(path) as slide:
        return np.asarray(slide.read_region((0, 0), level, slide.level_dimensions[level]), int)


def test_a_real_svs_keeps_every_pixel_and_gets_the_details(tmp_path):
    paths = convert(cmu_svs(), tmp_path, *(word for pair in DETAILS.items() for word in pair))
    assert [iod_errors(path) for path in paths] == [[], []]
    base, thumbnail = map(dcmread, paths)
    assert (base.ImageType[2], thumbnail.ImageType[2]) == ("VOLUME", "THUMBNAIL")
    stated = [base.PatientID, base.PatientName, base.AccessionNumber, base.ContainerIdentifier]
    assert stated == list(DETAILS.values())[:4]
    assert base.AcquisitionDateTime == "20091229095915"
    assert "Stain   H&E" in fimbria("inspect", tmp_path).stdout

    original = seen_by_openslide(cmu_svs())
    assert np.array_equal(seen_by_openslide(paths[0]), original)
    pixels = highdicom.imread(paths[0], lazy_frame_retrieval=True).get_frame(
        36, apply_icc_profile=False, dtype="u1"
    )
    assert np.abs(pixels - original[720:960, 1200:1440, :3]).max() <= 1


@pytest.mark.parametrize(("name", "write"), [("a.svs", write_svs), ("a.ndpi", write_ndpi)])
def test_each_level_is_the_files_own(name, write, tmp_path):
    source = write(tmp_path / name, RGB, 1)
    paths = convert(source, tmp_path / "out", "--stain", "p53")
    assert [error for path in paths for error in iod_errors(path)] == []
    assert "Stain   p53" in fimbria("inspect", tmp_path / "out").stdout
    for level in range(3):
        difference = seen_by_openslide(paths[0], level) - seen_by_openslide(source, level)
        assert np.abs(difference).mean() <= (0 if name == "a.svs" else 1)
    with WsiDicom.open(paths[0].parent) as slide:
        assert [level.mpp.width for level in slide.levels][:3] == pytest.approx([1, 2, 4])


@pytest.mark.parametrize(
    ("colour", "is_marked"), [((244, 244, 244), True), ((120, 130, 125), False)]
)
def test_tiles_are_marked_as_rgb_only_if_their_pixels_show_it(colour, is_marked, tmp_path):
    options = {"compressionargs": {"level": 95, "outcolorspace": "rgb"}}
    source = write_svs(tmp_path / "a.svs", np.full_like(RGB, colour), 1, **options)
    # Aperio's tiles have no marker, so each becomes a comment.
    source.write_bytes(source.read_bytes().replace(b"\xff\xee\0\x0eAdobe", b"\xff\xfe\0\x0eother"))
    base = dcmread(convert(source, tmp_path / "out")[0])
    frame = next(generate_frames(base.PixelData, number_of_frames=base.NumberOfFrames))
    assert (base.PhotometricInterpretation, b"Adobe" in frame) == ("RGB", is_marked)


def test_a_level_that_contradicts_the_others_still_does(tmp_path):
    """So a node can see it too. A pyramid that was computed from the base would hide it."""
    source = write_svs(tmp_path / "a.svs", RGB, 1)
    other = write_svs(tmp_path / "b.svs", np.full_like(RGB, 255), 1)
    swap_base(source, other)
    paths = convert(source, tmp_path / "out")
    assert seen_by_openslide(paths[0], 0).min() > 250 and seen_by_openslide(paths[0], 1).min() < 99


def swap_base(path, other):
    with tifffile.TiffFile(other) as tiff:
        at, length = tiff.pages[0].dataoffsets[0], tiff.pages[0].databytecounts[0]
    end = path.stat().st_size
    path.write_bytes(path.read_bytes() + other.read_bytes()[at : at + length])
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tags, count = tiff.pages[0].tags, len(tiff.pages[0].dataoffsets)
        tags["TileOffsets"].overwrite([end] * count)
        tags["TileByteCounts"].overwrite([length] * count)


@pytest.mark.parametrize("thumbnail", [True, False], ids=["after a thumbnail", "in its place"])
def test_the_label_and_the_macro_stay_out(thumbnail, tmp_path):
    source = write_svs(tmp_path / "a.svs", RGB, 1, levels=(1,), thumbnail=thumbnail)
    paths = convert(source, tmp_path / "out")
    assert len(paths) == 1 + thumbnail
    for path in paths:
        pixels = highdicom.imread(path).get_total_pixel_matrix(apply_icc_profile=False)
        assert np.abs(pixels - LABEL_COLOUR).max(-1).min() > 50


def test_a_mirax_slide_is_cropped_and_what_was_not_scanned_is_white(tmp_path):
    source = write_mirax(tmp_path / "a.mrxs", RGB, 1, (3, 1), levels=2, unscanned=[(1, 1)])
    paths = convert(source, tmp_path / "out")
    assert [error for path in paths for error in iod_errors(path)] == []
    context = dcmread(paths[0]).AcquisitionContextSequence
    names = [it.ConceptNameCodeSequence[0].CodeValue for it in context]
    assert (names, [it.NumericValue for it in context]) == (["CUT_COLUMN", "CUT_ROW"], [384, 384])
    expected = RGB.copy()
    expected[256:512, 256:512] = 255
    assert np.abs(seen_by_openslide(paths[0])[..., :3] - expected).mean() < 1
    assert np.abs(seen_by_openslide(paths[0], 1)[..., :3] - expected[::2, ::2]).mean() < 1.5


def test_the_files_icc_profile_is_kept_and_else_srgb_is_stated(tmp_path):
    def profile_of(name, **options):
        paths = convert(write_svs(tmp_path / f"{name}.svs", RGB, 1, **options), tmp_path / name)
        return dcmread(paths[1]).OpticalPathSequence[0].ICCProfile

    own = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert profile_of("own", iccprofile=own) == own
    stated = ImageCms.ImageCmsProfile(io.BytesIO(profile_of("none")))
    assert stated.tobytes() != own and "sRGB" in ImageCms.getProfileDescription(stated)


def test_the_same_file_gives_the_bytes_that_analyze_read(bundle, tmp_path):
    source = write_ndpi(tmp_path / "a.ndpi", RGB, 1)
    one, three = (convert(source, tmp_path / str(it), "--threads", it) for it in (1, 3))
    assert [path.read_bytes() for path in one] == [path.read_bytes() for path in three]
    # A time of writing would differ by now.
    time.sleep(1)
    result = analyze(source, bundle, tmp_path / "out").only()
    assert result["sources"][0]["sha256"] == sha256(one[0].read_bytes()).hexdigest()
    assert "already converted" in fimbria("convert", source, "--out", tmp_path / "1").stdout


@pytest.fixture
def scans(tmp_path):
    for name in ("case 1/A.svs", "case 1/B.svs", "case 2/A.svs"):
        (path := tmp_path / "scans" / name).parent.mkdir(parents=True, exist_ok=True)
        write_svs(path, RGB[:256, :256], 1, levels=(1, 2))

    def run(table, *options):
        (tmp_path / "list.csv").write_text(table, encoding="utf-8-sig")
        arguments = ("scans", "--out", "out", "--csv", "list.csv", *options)
        return fimbria("convert", *arguments, cwd=tmp_path)

    return run


def test_a_table_gives_each_file_its_patient(scans, tmp_path):
    table = """Scans of May
File;Patient ID;Accession number;Container;Stain;Remark
scans\\case 1\\A.svs;007;S\u00a01;1A;;
B;007;S 1;1B;p53;faint
case 2/A;008;S 1;2A;;
elsewhere.svs;009;S 3;3A;;
"""
    done = scans(table, "--stain", "H&E")
    assert done.returncode == 0 and '"remark" is not used' in done.stderr, done.stderr
    slides = [dcmread(path) for path in sorted(tmp_path.glob("out/*/level-0.dcm"))]
    stated = [(it.ContainerIdentifier, it.PatientID, it.AccessionNumber) for it in slides]
    assert stated == [("1A", "007", "S 1"), ("1B", "007", "S 1"), ("2A", "008", "S 1")]
    assert slides[0].StudyInstanceUID == slides[1].StudyInstanceUID != slides[2].StudyInstanceUID
    shown = fimbria("inspect", tmp_path / "out").stdout
    assert (shown.count("Stain   H&E"), shown.count("Stain   p53")) == (2, 1)


ROWS = "case 1/A,1\ncase 2/A,2\n"
WRONG = {
    "no row names": (f"slide,patient\n{ROWS}", []),
    "lines 4 and 5 both name": (f"slide,patient\n{ROWS}B,1\nB.svs,2\n", []),
    "give more of the path": ("slide,patient\nA.svs,1\nB.svs,1\n", []),
    "a spreadsheet has rounded": (f"slide,patient\n{ROWS}B,1.23457E+11\n", []),
    "longer than the 16 bytes": (f"slide,accession\n{ROWS}B,{'1' * 17}\n", []),
    "beyond the last column": (f"file,patient\n{ROWS}B,Doe,Jane\n", []),
    "none of the columns": (f"slide,pateint\n{ROWS}B,1\n", []),
    "names one slide": (f"slide,patient\n{ROWS}B,1\n", ["--container", "X"]),
}


@pytest.mark.parametrize("words", WRONG)
def test_a_doubtful_table_converts_nothing(words, scans, tmp_path):
    table, options = WRONG[words]
    done = scans(table, *options)
    assert done.returncode == 2 and words in done.stderr, done.stderr
    assert not (tmp_path / "out").exists()
