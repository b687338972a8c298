"""The analysis, against the drawing's known answers and a reference in NumPy and SciPy."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from support import networks, reference
from support.bundles import write_bundle
from support.drawing import CLEAR, EPITHELIUM, GLASS, LESIONS, Box, Drawing, Lesion
from support.edits import identity_of
from support.objects import BLURRED, EXACT, assert_same, found_in
from support.slides import build_slide

BLUR = {"network": networks.lesion(field=3)}

BUNDLES = {
    "gated": {},
    "no gate": {"lesion": {"within": None}},
    "a 3×3 receptive field": {"epithelium": {"network": networks.epithelium(3)}, "lesion": BLUR},
    "a margin just as wide as the network's reach": {
        "lesion": {"network": networks.lesion(field=9), "window": 64, "margin": 4}
    },
    "no margin": {"epithelium": {"margin": 0}, "lesion": {"margin": 0}},
    "overlap": {"epithelium": {"overlap": 0.5}, "lesion": {"margin": 0, "overlap": 0.5}},
    "overlap and margin": {"lesion": BLUR | {"overlap": 0.5}},
    "an uneven overlap": {"lesion": BLUR | {"overlap": 0.3, "window": 101, "margin": 7}},
    "the paper's windows": {
        "epithelium": {"window": 512, "margin": 64},
        "lesion": BLUR | {"window": 512, "margin": 64},
    },
    "a window larger than the slide": {"lesion": BLUR | {"window": 1200, "margin": 8}},
    "the gate at 2 µm": {"epithelium": {"spacing_um": 2.0}, "lesion": BLUR},
    "both stages at 2 µm": {"epithelium": {"spacing_um": 2.0}, "lesion": {"spacing_um": 2.0}},
    "no least area": {"aberrant": {"min_area_um2": None}},
    "a higher pixel threshold": {"aberrant": {"pixel_threshold": 0.6501}},
    "an area in the gated stage": {"area": {"stage": "lesion", "class": "aberrant"}},
}


def blobs(seed, rows=600, columns=800):
    """Tissue up to the edges, with many ragged objects whose probability varies within them."""
    random = np.random.default_rng(seed)

    def field(mean, spread, sigma):
        smooth = ndimage.gaussian_filter(random.normal(size=(rows, columns)), sigma)
        return mean + spread * smooth / smooth.std() + random.normal(0, 3, (rows, columns))

    channels = [field(150, 35, 15), field(135, 35, 5), field(165, 30, 8)]
    return np.dstack(channels).clip(0, 225).astype(np.uint8)


def lossless(rgb, spacing_um=1, **options):
    return build_slide(rgb, spacing_um, **{"codec": "native", "levels": (1, 2)} | options)


def assert_as_reference(result, bundle, rgb):
    objects, areas = reference.analyse(
        bundle, lambda spacing_um: np.asarray(Image.fromarray(rgb).reduce(round(spacing_um)))
    )
    assert len(objects) > 3
    assert_same(found_in(result), objects, EXACT)
    found_areas = {name: total["area_um2"] for name, total in result["findings"].items()}
    assert found_areas == pytest.approx(areas, rel=1e-9)
    for name in ("aberrant", "invasive"):
        assert result["findings"][name]["count"] == sum(one.finding == name for one in objects)
    best = max(one.probability for one in objects if one.finding == "aberrant")
    assert result["score"] == pytest.approx(best, abs=0.001)


def test_the_reference_finds_what_was_drawn(bundle):
    objects, areas = reference.analyse(bundle, LESIONS.render)
    assert_same(objects, LESIONS.objects(), EXACT)
    assert areas["epithelium"] == 580 * 520 + 50 * 50


@pytest.mark.parametrize("name", BUNDLES)
def test_objects_equal_the_reference(name, analysed, tmp_path):
    bundle = write_bundle(tmp_path / "bundle", **BUNDLES[name])
    images = {"DRAWN": LESIONS.render(1), "BLOBS": blobs(seed=list(BUNDLES).index(name))}
    run = analysed(*(lossless(rgb, container_id=id) for id, rgb in images.items()), model=bundle)
    for container_id, rgb in images.items():
        assert_as_reference(run.of(container_id), bundle, rgb)


@pytest.mark.parametrize(("gate_um", "lesion_um"), [(1.0, 2.0), (2.0, 0.5), (0.5, 1.0)])
def test_stages_at_two_spacings_from_one_level(gate_um, lesion_um, analysed, tmp_path):
    bundle = write_bundle(
        tmp_path / "bundle", epithelium={"spacing_um": gate_um}, lesion={"spacing_um": lesion_um}
    )
    result = analysed(lossless(LESIONS.render(0.5), 0.5, levels=(1,)), model=bundle).only()
    assert_same(found_in(result), LESIONS.objects(), EXACT)


def test_overlapping_windows_are_averaged(analysed, tmp_path):
    # Each pixel lies once in each quarter of a window, and the network weighs them differently.
    quarters = np.kron([[1.0, 0.9], [0.7, 0.6]], np.ones((64, 64)))
    stage = {"network": networks.lesion_scaled(quarters), "margin": 0, "overlap": 0.5}
    bundle = write_bundle(tmp_path / "bundle", lesion=stage)
    result = analysed(lossless(LESIONS.render(1)), model=bundle).only()
    expected = [replace(one, probability=one.probability * 0.8) for one in LESIONS.objects()]
    assert_same(found_in(result), expected, EXACT)


ADAPTED = {
    "logits": {"network": networks.lesion_logits(), "activation": "softmax"},
    "normalised input": {
        "network": networks.ramps([(networks.GREEN, 76, -124), (networks.BLUE, 356, -44)]),
        "mean": [0.5, 0.4, 0.2],
        "std": [1.0, 0.5, 0.25],
    },
}


@pytest.mark.parametrize("name", ADAPTED)
def test_a_bundle_adapts_its_network(name, analysed, tmp_path):
    bundle = write_bundle(tmp_path / "bundle", lesion=ADAPTED[name])
    result = analysed(lossless(LESIONS.render(1)), model=bundle).only()
    assert_same(found_in(result), LESIONS.objects(), EXACT)


def test_engines_agree_and_threads_and_batches_change_nothing(analysed, tmp_path):
    bundle = write_bundle(tmp_path / "bundle", lesion=BLUR | {"overlap": 0.3})
    rgb = blobs(seed=100)
    slide = lossless(rgb)
    for engine in ("onnxruntime", "tract"):
        first, *others = (
            analysed(slide, model=bundle, options=("--engine", engine, *options)).only()
            for options in (
                ("--threads", 1, "--batch", 1),
                ("--threads", 4, "--batch", 1),
                ("--threads", 2, "--batch", 7),
                # From five threads on, a session has more than one.
                ("--threads", 9, "--batch", 2),
            )
        )
        assert first["engine"] == engine
        assert_as_reference(first, bundle, rgb)
        for other in others:
            assert (other["objects"], other["findings"]) == (first["objects"], first["findings"])


def with_lesion(*lesions):
    return replace(CLEAR, lesions=lesions)


def square(probability, finding="aberrant"):
    return Lesion("square", probability, (Box(80, 80, 40, 40),), finding)


DILUTED = with_lesion(
    Lesion("surround", 0.22, (Box(100, 100, 200, 200),)),
    Lesion("sure", 0.95, (Box(190, 190, 20, 20),)),
)
SURE_ALSO = {"invasive": {"class": "aberrant", "pixel_threshold": 0.8}}

# A drawing, changes to the bundle, the verdict and the score.
VERDICTS = {
    "nothing": (CLEAR, {}, "not_suspicious", 0),
    "just under the threshold": (with_lesion(square(0.29)), {}, "not_suspicious", 0.29),
    "just over the threshold": (with_lesion(square(0.31)), {}, "suspicious", 0.31),
    "exactly the threshold": (
        with_lesion(square(1.1)),
        {"verdict": {"threshold": 1.0}},
        "suspicious",
        1,
    ),
    "exactly the least area": (
        with_lesion(Lesion("least", 0.9, (Box(91, 91, 10, 10),))),
        {},
        "suspicious",
        0.9,
    ),
    "under the least area": (LESIONS.only("under the least area"), {}, "not_suspicious", 0),
    "outside the gate": (LESIONS.only("outside the gate"), {}, "not_suspicious", 0),
    "outside no gate": (LESIONS.only("outside the gate"), BUNDLES["no gate"], "suspicious", 0.95),
    "also, over its threshold": (with_lesion(square(0.51, "invasive")), {}, "suspicious", 0),
    "also, under its threshold": (with_lesion(square(0.49, "invasive")), {}, "not_suspicious", 0),
    "a finding that has no threshold": (
        with_lesion(square(0.9, "invasive")),
        {"verdict": {"also": None}},
        "not_suspicious",
        0,
    ),
    "a sure lesion diluted": (DILUTED, {}, "not_suspicious", 0.2273),
    "a sure lesion diluted, caught by also": (DILUTED, SURE_ALSO, "suspicious", 0.2273),
}


@pytest.mark.parametrize("name", VERDICTS)
def test_verdict(name, analysed, tmp_path):
    drawing, changes, verdict, score = VERDICTS[name]
    bundle = write_bundle(tmp_path / "bundle", **changes)
    run = analysed(lossless(drawing.render(1)), model=bundle)
    result = run.only()
    assert (result["verdict"], result["reason"], run.exit_code) == (verdict, None, 0)
    assert result["score"] == pytest.approx(score, abs=0.001)


def test_a_bundle_with_no_verdict_measures(analysed, tmp_path):
    bundle = write_bundle(tmp_path / "bundle", verdict=None)
    run = analysed(lossless(LESIONS.render(1)), model=bundle)
    assert (run.only()["verdict"], run.exit_code) == ("measured", 0)
    assert_same(found_in(run.only()), LESIONS.objects(), EXACT)


def test_result_json_lists_all_objects_best_first(analysed):
    result = analysed(lossless(LESIONS.render(1), container_id="S26-104-A1")).only()
    assert (result["format"], result["container_id"], result["threshold"]) == (1, "S26-104-A1", 0.3)
    drawn = sorted((one.probability for one in LESIONS.objects()), reverse=True)
    assert [one["probability"] for one in result["objects"]] == pytest.approx(drawn, abs=0.001)


@pytest.mark.parametrize(
    ("base_um", "levels", "used"),
    [(0.5, (1, 2, 4), 2), (0.545, (1, 2, 4), 2), (0.555, (1, 2, 4), 1), (0.4, (1, 4), 1)],
)
def test_the_coarsest_level_within_a_tenth_gives_the_pixels(base_um, levels, used, analysed):
    drawing = LESIONS.only("across a seam")
    slide = build_slide(drawing.render(base_um), base_um, levels=(used,))
    others = tuple(level for level in levels if level != used)
    decoy = LESIONS.only("ring").render(base_um)
    slide.instances += build_slide(decoy, base_um, levels=others, **identity_of(slide)).instances
    assert_same(found_in(analysed(slide).only()), drawing.objects(), BLURRED)


def test_the_tissue_mask_comes_from_the_analysed_level(analysed):
    slide = build_slide(LESIONS.render(1), 1, levels=(1,))
    blank = Drawing(1000, 700).render(1)
    slide.instances += build_slide(blank, 1, levels=(4, 16), **identity_of(slide)).instances
    assert_same(found_in(analysed(slide).only()), LESIONS.objects(), BLURRED)


@pytest.mark.parametrize("spacing_um", [0.25, 0.17])
def test_resampling_preserves_area(spacing_um, analysed):
    # Every other column is sure and the rest are normal, so point samples would give stripes.
    lesion = Lesion("striped", 0.45, (Box(60, 60, 120, 120),))
    drawing = Drawing(240, 240, ((Box(20, 20, 200, 200), EPITHELIUM),), (lesion,))
    rgb = drawing.render(spacing_um)
    green = rgb[..., 1]
    striped = np.where(np.arange(green.shape[1]) % 2, 40, 150)
    rgb[..., 1] = np.where(green == lesion.colour[1], striped, green)
    result = analysed(lossless(rgb, spacing_um, levels=(1,))).only()
    assert_same(found_in(result), [lesion], replace(BLURRED, probability=0.01, area_share=0.03))


@pytest.mark.parametrize("size", [(20, 20), (12, 1500), (513, 257)], ids=str)
def test_a_lesion_in_the_last_pixels_of_an_awkward_matrix(size, analysed):
    lesion = Lesion("corner", 0.9, (Box(size[0] - 10, size[1] - 10, 10, 10),))
    drawing = Drawing(*size, lesions=(lesion,), glass=EPITHELIUM)
    result = analysed(lossless(drawing.render(1), padding=(0, 0, 0))).only()
    assert_same(found_in(result), [lesion], EXACT)


def scattered(colour, side, glass=GLASS):
    """Fragments far apart on glass, at changing offsets from any grid."""
    boxes = [Box(130 + 601 * n, 230 + 139 * n, side, side) for n in range(5)]
    return Drawing(2700, 1000, tuple((box, colour) for box in boxes), glass=glass)


# Green is 10 to 25 levels under the glass in the pale ones.
TISSUE = {
    "50 µm fragments": scattered((200, 140, 190), 50),
    "pale fragments": scattered((240, 222, 234), 50),
    "a very pale section": scattered((242, 232, 240), 150),
    "a pale section on white glass": scattered((250, 238, 246), 150, glass=(255, 255, 255)),
    "a pale grey section": scattered((222, 222, 222), 150),
    "a section on dim glass": scattered((215, 195, 210), 150, glass=(220, 220, 220)),
    "a nearly black section": scattered((12, 8, 14), 50),
    "a section under green ink": scattered((40, 150, 90), 50),
    "a pale section with no glass": Drawing(600, 600, ((Box(0, 0, 600, 600), (240, 226, 236)),)),
}


@pytest.mark.parametrize("name", TISSUE)
def test_the_mask_errs_toward_tissue(name, analysed, tmp_path):
    drawing = TISSUE[name]
    green = drawing.tissue[0][1][1]
    sees_it = networks.ramps([(networks.GREEN, green + 6, green + 3), (networks.BLUE, 2, 1)])
    bundle = write_bundle(tmp_path / "bundle", lesion={"network": sees_it, "within": None})
    result = analysed(lossless(drawing.render(1), levels=(1,)), model=bundle).only()
    assert_same(found_in(result), [Lesion("", 1, (box,)) for box, _ in drawing.tissue], EXACT)


def test_a_speck_costs_no_window_and_a_fragment_of_50_um_does(analysed, tmp_path):
    large = {"min_area_um2": 5000}
    bundle = write_bundle(tmp_path / "bundle", aberrant=large, invasive=large)

    def analysed_blocks(*boxes):
        tissue = tuple((box, EPITHELIUM) for box in (Box(24, 24, 80, 80), *boxes))
        slide = build_slide(Drawing(768, 256, tissue).render(1), 1, codec="native")
        return analysed(slide, model=bundle).only()["coverage"]["stages"][0]["blocks"]["analysed"]

    assert analysed_blocks() == analysed_blocks(Box(424, 40, 32, 32)) == 1
    assert analysed_blocks(Box(424, 40, 48, 48)) == 2
    # Each half of it would be a speck.
    assert analysed_blocks(Box(488, 40, 48, 48)) == 3
    # Specks count once they have company, in their own block or another.
    assert analysed_blocks(Box(408, 40, 16, 16), Box(464, 40, 16, 16)) == 2
    assert analysed_blocks(Box(464, 40, 16, 16), Box(552, 168, 16, 16)) == 3
    assert analysed_blocks(Box(168, 40, 16, 16)) == 2
    assert analysed_blocks(Box(296, 40, 16, 16), Box(680, 40, 16, 16)) == 1
    # The scan's edge may have cut it from something larger.
    assert analysed_blocks(Box(424, 0, 16, 16)) == 2


def test_scattered_cells_are_found_and_a_lone_speck_clears_nothing(analysed, tmp_path):
    """Like a real one, the network answers for a field that is wider than a cell."""
    of_green = [(networks.GREEN, 240, 230), (networks.BLUE, 2, 1)]
    stage = {"network": networks.ramps(of_green, field=31), "within": None}
    large = {"min_area_um2": 5000}
    bundle = write_bundle(tmp_path / "bundle", lesion=stage, aberrant=large, invasive=large)
    # None touches the edge of a block.
    cells = [Box(400 + 32 * x, 144 + 32 * y, 8, 8) for x in range(3) for y in range(3)]
    pale = (Box(24, 24, 80, 80), (244, 244, 220))

    def slide(name, *tissue):
        rgb = Drawing(768, 384, tissue).render(1)
        return build_slide(rgb, 1, codec="native", container_id=name)

    speck, *others = ((box, (120, 20, 190)) for box in cells)
    slides = slide("many", pale, speck, *others), slide("one", pale, speck), slide("alone", speck)
    run = analysed(*slides, model=bundle)
    assert [run.of(name)["verdict"] for name in ("many", "one")] == ["suspicious", "not_suspicious"]
    assert "No tissue" in run.of("alone")["reason"]
