"""`fimbria patches` gives the pixels that a stage sees, or says why it can't."""

import io
import json
import subprocess

import numpy as np
import pytest

from support import networks
from support.bundles import write_bundle
from support.drawing import LESIONS
from support.needs import SAMPLE_SLIDE, fimbria_binary
from support.product import HANG_S, analyze
from support.slides import build_slide, write_slide


def request(slide, ask, spacing_um=1.0):
    return json.dumps({"slide": str(slide), "spacing_um": spacing_um, "ask": ask})


def answers(*lines):
    """One process answers them all. Pixels come as a list of RGB."""
    text = "".join(f"{line}\n" for line in lines).encode()
    command = [fimbria_binary(), "patches"]
    done = subprocess.run(command, input=text, capture_output=True, timeout=HANG_S, check=True)
    stream, found = io.BytesIO(done.stdout), []
    while line := stream.readline():
        answer = json.loads(line)
        pixels = np.frombuffer(stream.read(answer.get("bytes", 0)), np.uint8).reshape(-1, 3)
        found.append(pixels if "bytes" in answer else answer)
    return found


def test_patches_of_several_slides_are_their_pixels_on_white(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (2, 300, 280, 3), np.uint8)
    slides = [
        write_slide(tmp_path / str(n), it, 1.0, codec="j2k-lossless") for n, it in enumerate(images)
    ]
    order = (0, 1, 0)
    found = answers(*(request(slides[n].folder, {"pixels": [-10, 250, 300, 60]}) for n in order))
    for number, pixels in zip(order, found, strict=True):
        expected = np.pad(images[number, 250:], [(0, 10), (10, 10), (0, 0)], constant_values=255)
        assert np.array_equal(pixels.reshape(60, 300, 3), expected)


@pytest.mark.parametrize("spacing_um", [1.0, 1.7])
def test_a_stage_counts_the_same_dark_pixels(tmp_path, spacing_um):
    network = networks.ramps([(networks.GREEN, 61, 60), (networks.BLUE, 1, 0)])
    bundle = write_bundle(
        tmp_path / "bundle",
        epithelium=None,
        area=None,
        lesion={"network": network, "within": None, "spacing_um": spacing_um},
        aberrant={"min_area_um2": None},
    )
    seen_um2 = analyze(SAMPLE_SLIDE, bundle, tmp_path / "out").only()["findings"]["aberrant"][
        "area_um2"
    ]
    (pixels,) = answers(request(SAMPLE_SLIDE, {"pixels": [0, 0, 1200, 1500]}, spacing_um))
    dark = (pixels[:, 1] <= 60).sum()
    assert dark > 1000 and round(seen_um2 / spacing_um**2) == dark


def test_a_slide_is_described_with_its_tissue(suspicious_slide):
    about, found = answers(*(request(suspicious_slide.folder, ask) for ask in ("about", "tissue")))
    assert (about["patient_id"], about["container_id"]) == ("SYNTHETIC-0001", "DRAWN-LESIONS")
    assert (about["grid"]["columns"], about["grid"]["rows"]) == (1000, 700)
    assert (about["base"]["columns"], about["base"]["spacing_um"]["x"]) == (2000, 0.5)
    covered = np.zeros((700, 1000), bool)
    for x, y, width, height in found["tissue"]:
        covered[y : y + height, x : x + width] = True
    assert covered[LESIONS.render(1.0)[..., 1] < 240].all() and not covered[:500, 770:].any()


def test_each_refusal_names_its_cause_and_the_next_request_is_answered(tmp_path, clear_slide):
    damaged = build_slide(LESIONS.render(1), 1, levels=(1,))
    frames = damaged.instances[0].frames
    frames[0] = frames[0][: len(frames[0]) // 2]
    damaged.save(tmp_path / "damaged")
    write_slide(tmp_path / "coarse", LESIONS.render(4), 4)
    good = clear_slide.folder
    refusals = {
        "{": "not understood",
        request(good, {"pixels": [0, 0, 5000, 1]}): "from 1 to 4096",
        request(good, "about", 0): "spacing_um is 0",
        request(tmp_path / "absent", "about"): "absent",
        request(tmp_path, "about"): "holds 2 DICOM slides",
        request(tmp_path / "coarse", "about"): "No level is fine enough",
        request(damaged.folder, {"pixels": [0, 0, 9, 9]}): "can't be decoded",
        request(damaged.folder, "tissue"): "can't be decoded",
    }
    *refused, last = answers(*refusals, request(good, {"pixels": [0, 0, 2, 2]}))
    for answer, cause in zip(refused, refusals.values(), strict=True):
        assert cause in answer["error"]
    assert len(last) == 4
