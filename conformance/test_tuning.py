"""`fimbria-models tune`, from slides to a bundle or to a failure."""

import json
import tomllib
from dataclasses import replace

import numpy as np
import pytest
from fimbria_models.cli import main
from fimbria_models.tuning import patches, validation
from fimbria_models.tuning.analyser import Analyser
from onnx import helper

from support import networks
from support.bundles import write_bundle
from support.drawing import CLEAR, EPITHELIUM, LESIONS, STROMA, Box, Drawing
from support.headers import SRGB
from support.needs import fimbria_binary, onnxruntime_library
from support.objects import Tolerance, assert_same, found_in
from support.product import analyze, fimbria
from support.slides import write_slide

LOSSLESS = {"levels": (1,), "codec": "native"}
DRAWINGS = {
    "MANY": LESIONS,
    "ONE": LESIONS.only("ring"),
    "CLEAR": CLEAR,
    "FAINT": LESIONS.only("under the threshold"),
}


@pytest.fixture(autouse=True)
def _engine(monkeypatch):
    monkeypatch.setenv("ORT_DYLIB_PATH", str(onnxruntime_library()))
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for name, drawing in DRAWINGS.items():
        write_slide(folder / "slides" / name, drawing.render(1), 1, container_id=name, **LOSSLESS)
    # As a spreadsheet saves it.
    rows = "slide;label\r\nMANY;STIC\r\nONE;1\r\nCLEAR;0\r\nFAINT;0\r\n"
    (folder / "labels.csv").write_text(rows, "utf-8-sig")
    return folder


@pytest.fixture
def tune(site, bundle, tmp_path, capsys):
    """Gives the exit code and the output. A keyword replaces an option, or with None drops it."""

    def run(model=bundle, **changes):
        options = {
            "out": tmp_path / "tuned",
            "calibration": site / "slides" / "MANY",
            "validation": site / "slides",
            "labels": site / "labels.csv",
            "positive": "STIC",
            "fimbria": fimbria_binary(),
            "threads": 1,
        } | changes
        flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
        try:
            code = main(["tune", str(model), *flags])
        except SystemExit as ended:
            code = ended.code
        return code, "".join(capsys.readouterr())

    return run


def manifest(folder):
    return tomllib.loads((folder / "bundle.toml").read_text("utf-8"))


def windows(folder):
    return [stage["window"] for stage in manifest(folder)["stage"]]


def report(tmp_path):
    return json.loads((tmp_path / "tuned-validation" / "tuning.json").read_text("utf-8"))


@pytest.mark.parametrize("precision", ["int8", "float16", "float32"])
def test_a_tuned_bundle_finds_what_was_drawn_on_both_engines(
    tune, site, bundle, tmp_path, precision
):
    code, output = tune(precision=precision, window=256)
    assert code == 0, output
    tuned = tmp_path / "tuned"
    before, after = manifest(bundle), manifest(tuned)
    assert after["version"].startswith(f"1.0.0+{precision}.")
    assert windows(tuned) == [256, 256]
    assert all(after[key] == before[key] for key in ("name", "intended_use", "finding", "verdict"))
    assert "known_answer" in after and fimbria("model", "verify", tuned).returncode == 0
    card = (tuned / "README.md").read_text("utf-8")
    assert "| AUROC | 1.0000 | 1.0000 |" in card and "| Flagged, of 2 positive | 2 | 2 |" in card
    assert report(tmp_path)["passed"]
    for engine in ("onnxruntime", "tract"):
        run = analyze(site / "slides" / "MANY", tuned, tmp_path / engine, "--engine", engine)
        assert_same(found_in(run.only()), LESIONS.objects(), Tolerance(0.02, 1e-9, 0.01))


def test_it_fails_when_a_flagged_positive_is_lost(tune, site, tmp_path):
    # Calibrated on a slide with no lesion, int8 has no range for one.
    code, output = tune(calibration=site / "slides" / "CLEAR")
    assert code == 1
    assert "the positive slide 'ONE' is no longer flagged" in output
    assert not report(tmp_path)["passed"]
    assert not list(tmp_path.rglob("bundle.toml")) and not list(tmp_path.rglob("*.onnx"))
    code, output = tune(
        calibration=site / "slides" / "CLEAR", float32="lesion", report=tmp_path / "2"
    )
    assert code == 0, output


def test_it_fails_when_the_auroc_drops_though_no_verdict_changes(tune, site, tmp_path):
    model = write_bundle(tmp_path / "strict", verdict={"threshold": 0.99, "also": None})
    code, output = tune(model, calibration=site / "slides" / "CLEAR")
    assert code == 1
    assert "the AUROC drops from 1.0000 to 0.5000" in output
    assert not report(tmp_path)["comparison"]["changed_verdicts"]
    assert not (tmp_path / "tuned").exists()


@pytest.mark.parametrize(("slide", "expected"), [("MANY", 0), ("CLEAR", 1)])
def test_a_bundle_that_only_measures_is_judged_by_its_areas(tune, site, tmp_path, slide, expected):
    model = write_bundle(tmp_path / "measures", verdict=None)
    code, output = tune(model, labels=None, calibration=site / "slides" / slide)
    assert code == expected, output
    assert ("the area of 'aberrant' changed by 100.0%" in output) == bool(expected)


def measured(auroc, verdict="not_suspicious"):
    result = {"container_id": "A", "verdict": verdict, "reason": "Blurred.", "score": 0}
    result |= {"findings": {}, "timings": {"total_s": 1}}
    slide = {"slide": "A", "positive": False, "verdict": verdict}
    return validation.Measured({("a.dcm",): result}, {"auroc": auroc, "slides": [slide]})


@pytest.mark.parametrize(
    ("after", "fails"),
    [
        (measured(0.985), False),
        (measured(0.975), False),
        (measured(0.97499), True),
        (measured(None), True),
        (measured(0.98, "suspicious"), False),
        (measured(0.99, "not_assessed"), True),
        (replace(measured(0.99), results={}), True),
    ],
)
def test_the_edges_of_the_rule(after, fails):
    assert bool(validation.compare(measured(0.98), after).failures) == fails


SPECKS = [Box(x + 20, y + 20, 60, 60) for x in range(0, 1792, 896) for y in range(0, 1792, 896)]
WHOLE = Box(0, 0, 1792, 1792)


@pytest.mark.parametrize(
    ("tissue", "grows"),
    [
        ([(WHOLE, EPITHELIUM)], [True, True]),
        ([(box, EPITHELIUM) for box in SPECKS], [False, False]),
        ([(WHOLE, STROMA), *((box, EPITHELIUM) for box in SPECKS)], [True, False]),
    ],
    ids=["one large section", "scattered fragments", "scattered epithelium behind the gate"],
)
def test_a_window_grows_only_where_it_saves_work(tune, site, tmp_path, tissue, grows):
    # Tuning leaves what comes before a pooling on the whole window, as it does an encoder.
    whole_window = [
        helper.make_node("AveragePool", ["sound"], ["probabilities"], kernel_shape=[1, 1])
    ]
    sizes = {"window": 256, "margin": 64}
    model = write_bundle(
        tmp_path / "model",
        epithelium=sizes | {"network": networks.epithelium(tail=whole_window)},
        lesion=sizes | {"network": networks.lesion(tail=whole_window)},
    )
    write_slide(tmp_path / "slide", Drawing(1792, 1792, tuple(tissue)).render(1), 1, levels=(1,))
    code, output = tune(model, calibration=tmp_path / "slide", precision="float32")
    assert code == 0, output
    assert [window > 256 for window in windows(tmp_path / "tuned")] == grows


def test_calibration_sees_a_stages_own_input_from_each_slide_of_a_mixed_folder(tmp_path):
    colours = [(230, 150, 210), (100, 20, 200)]
    for number, colour in enumerate(colours):
        slide = write_slide(
            tmp_path / str(number),
            np.full((128 + 512 * number, 128, 3), colour, np.uint8),
            1,
            container_id=str(number),
            codec="native",
        )
        for path in slide.paths:
            path.rename(tmp_path / f"{number}-{path.name}")
    stage = {"spacing_um": 1.0, "margin": 16, "mean": [0.5, 0.4, 0.3], "std": [0.1, 0.2, 0.4]}
    found = patches.read(Analyser(str(fimbria_binary())), [tmp_path], stage, 160, 2)
    assert sorted(tuple(window[80, 80]) for window in found) == sorted(colours)
    assert all(tuple(window[80, 15]) == (255, 255, 255) for window in found)
    assert patches.as_input(stage, found[0])[:, 80, 0] == pytest.approx([5, 3, 1.75])


def test_calibration_converts_colours_where_the_stage_does(tmp_path):
    # sRGB with its red and green primaries swapped.
    swapped = SRGB.replace(b"rXYZ", b"?XYZ").replace(b"gXYZ", b"rXYZ").replace(b"?XYZ", b"gXYZ")
    pixels = np.full((64, 64, 3), (230, 170, 210), np.uint8)
    write_slide(tmp_path, pixels, 1, icc_profile=swapped, **LOSSLESS)
    for icc, expected in ((False, (230, 170, 210)), (True, (170, 230, 210))):
        stage = {"spacing_um": 1.0, "margin": 0, "icc": icc}
        (window,) = patches.read(Analyser(str(fimbria_binary())), [tmp_path], stage, 64, 1)
        assert window[9, 9] == pytest.approx(expected, abs=2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (lambda site, _: {"model": site}, "it has no bundle.toml"),
        (lambda site, _: {"out": site}, "is not empty"),
        (lambda site, _: {"out": site / "slides" / "tuned"}, "lies among the slides"),
        (lambda site, _: {"calibration": site / "none"}, "does not exist"),
        (lambda _, here: {"report": here / "tuned" / "report"}, "the report names slides"),
        (lambda *_: {"labels": None}, "needs --labels"),
        (lambda *_: {"window": 200}, "200 does not fit"),
        (lambda *_: {"float32": "stroma"}, "no stage 'stroma'"),
        (lambda *_: {"version": "1.0.0"}, "is the original's"),
        (lambda *_: {"fimbria": "/none/fimbria"}, "found no program"),
        (lambda site, _: {"validation": site / "slides" / "ONE"}, "3 labels have no validation"),
    ],
)
def test_refusals(tune, site, tmp_path, changes, message):
    code, output = tune(**changes(site, tmp_path))
    assert code == 2 and message in output, output
    assert not (tmp_path / "tuned").exists()


def test_labels_of_one_kind_prove_nothing(tune, tmp_path):
    (tmp_path / "labels.csv").write_text("slide,label\nMANY,1\nONE,1\n")
    code, output = tune(labels=tmp_path / "labels.csv")
    assert code == 2 and "2 positive and 0 negative" in output
