"""The limit on novelty, with a network that calls tissue novel as it loses its blue."""

import tomllib

import numpy as np
import pytest
from onnx import helper

from support import networks, reports
from support.bundles import write_bundle
from support.product import fimbria
from support.sections import colon_fields, mosaic
from support.slides import build_slide
from support.validators import assert_valid

LIMIT = {"max": 0.5}


def network():
    """Novelty is 1 - blue. A lesion is where red is under 60."""
    tail = [
        helper.make_node("Conv", ["rgb", "less_blue", "one_more"], ["novelty"]),
        helper.make_node("Concat", ["sound", "novelty"], ["probabilities"], axis=1),
    ]
    less_blue = -np.eye(3)[networks.BLUE].reshape(1, 3, 1, 1)
    rules = [(networks.RED, 60, 10), (networks.RED, -1, -2)]
    return networks.ramps(rules, tail=tail, less_blue=less_blue, one_more=[1.0])


def bundle_with(folder, limit=LIMIT, **stage):
    lesion = {"network": network(), "novelty": True, "within": None} | stage
    top = {"limits": {"novelty": limit}} if limit else {}
    return write_bundle(folder, top=top, lesion=lesion)


def slide(name, novel_px, blue=51, lesion_px=0):
    """2,048 by 512 pixels of real texture, whose left part has a novelty of 1 - blue / 255."""
    rgb = mosaic(colon_fields("test")[:21], columns=7)[:512, :2048] // 2 + 110
    rgb[..., 2] = 230
    rgb[:, :novel_px, 2] = blue
    rgb[:lesion_px, : lesion_px * 2, 0] = 0
    return build_slide(rgb, 1.0, levels=(1,), container_id=name, codec="native")


def test_much_unknown_tissue_withholds_the_all_clear_and_a_little_does_not(analysed, tmp_path):
    slides = [slide("none", 0), slide("little", 384), slide("half", 1024), slide("all", 2048)]
    run = analysed(*slides, slide("lesion", 1024, lesion_px=60), model=bundle_with(tmp_path / "b"))
    assert run.of("none")["verdict"] == run.of("little")["verdict"] == "not_suspicious"
    assert run.of("none")["coverage"]["limits"]["novelty"] == pytest.approx(25 / 255, abs=1e-4)
    for name, area_mm2 in (("half", 2 * 0.512**2), ("all", 4 * 0.512**2)):
        result = run.of(name)
        limits = result["coverage"]["limits"]
        assert result["verdict"] == "not_assessed" and "does not know this" in result["reason"]
        assert limits["novelty"] == pytest.approx(0.8, abs=1e-4)
        (patch,) = limits["outside"]
        assert (patch["cause"], patch["area_mm2"]) == ("novelty", pytest.approx(area_mm2))
        # What was measured still shows.
        assert result["findings"]["epithelium"]["area_um2"] and result.segmentations()
    assert reports.values(reports.groups(result.report())[1], "121071") == ["OUTSIDE_NOVELTY"]
    assert_valid(result.dicom_paths)
    assert run.of("lesion")["verdict"] == "suspicious"


def test_on_a_wholly_unknown_slide_only_a_large_lesion_is_flagged(analysed, tmp_path):
    slides = slide("small", 2048, lesion_px=60), slide("large", 2048, lesion_px=450)
    run = analysed(*slides, model=bundle_with(tmp_path / "bundle"))
    assert run.of("small")["verdict"] == "not_assessed" and run.of("small")["objects"]
    assert "means nothing" in run.of("small")["reason"]
    assert run.of("large")["verdict"] == "suspicious"


def test_novelty_is_no_class_to_an_area(analysed, tmp_path):
    area = {"stage": "lesion", "class": "aberrant"}
    lesion = {"network": network(), "novelty": True, "within": None}
    bundle = write_bundle(tmp_path / "bundle", lesion=lesion, area=area)
    novel = slide("novel", 2048, blue=0, lesion_px=60)
    novel_area = analysed(novel, model=bundle).only()["findings"]["epithelium"]["area_um2"]
    assert novel_area == 60 * 120


def test_it_may_come_from_a_stage_of_another_spacing(analysed, tmp_path):
    bundle = bundle_with(tmp_path / "bundle", spacing_um=2.0)
    limits = analysed(slide("half", 1024), model=bundle).only()["coverage"]["limits"]
    assert limits["exceeded"] and limits["outside_mm2"] == pytest.approx(2 * 0.512**2)


def test_calibration_lets_every_sound_slide_pass_and_no_more(tmp_path):
    bundle = bundle_with(tmp_path / "bundle", {"allowed_share": 0.3})
    slide("a", 2048, blue=204).save(tmp_path / "slides" / "a")
    slide("b", 2048, blue=153).save(tmp_path / "slides" / "b")
    for options, expected in (((), 0.44), (("--novelty", 0.6), 0.64)):
        done = fimbria("model", "calibrate", bundle, tmp_path / "slides", *options)
        assert done.returncode == 0 and "has a novelty above" in done.stdout, done.stderr
        limit = tomllib.loads((bundle / "bundle.toml").read_text())["limits"]["novelty"]
        assert (limit["max"], limit["allowed_share"]) == (pytest.approx(expected, abs=0.002), 0.3)


@pytest.mark.parametrize(
    ("stage", "complaint"),
    [
        ({"novelty": None}, "needs a stage with novelty = true"),
        ({"activation": "softmax"}, "with no activation"),
        ({"network": networks.lesion()}, "returned the shape"),
    ],
)
def test_a_limit_that_could_not_work_is_refused(stage, complaint, tmp_path):
    done = fimbria("model", "verify", bundle_with(tmp_path, **stage))
    assert done.returncode != 0 and complaint in done.stderr
