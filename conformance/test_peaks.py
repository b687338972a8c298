"""Points and components against scikit-image's on the same maps, and each nucleus found once."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper
from pydicom import dcmread
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.feature import peak_local_max
from skimage.measure import label, regionprops

from support import networks
from support.panels import finding, points_of, write_stages
from support.slides import build_slide

CLASSES = ["red", "green", "blue"]
SPACING_UM = 0.5
# Each of three classes is rounded to 16 bits where windows overlap, and then their sum.
STEP = 4 / 65535


def darkness(scale, sigma=0.0, spare=0):
    """Each class is `scale` × how far its channel is below white, blurred. Spare ones are 0."""
    impulse = np.pad([[1.0]], 4 if sigma else 0)
    kernel = ndimage.gaussian_filter(impulse, sigma, mode="constant")
    weights = np.eye(3 + spare, 3)[:, :, None, None] * kernel * scale
    nodes = [
        helper.make_node("Sub", ["one", "rgb"], ["dark"]),
        helper.make_node(
            "Conv", ["dark", "weights"], ["probabilities"], pads=[len(kernel) // 2] * 4
        ),
    ]
    return networks.model(nodes, one=1.0, weights=weights)


def maps_of(network, rgb):
    batch = rgb.transpose(2, 0, 1)[None].astype(np.float32) / 255
    return onnxruntime.InferenceSession(network).run(None, {"rgb": batch})[0][0]


def noise(seed, sigma):
    smooth = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=(420, 2300, 3)), (sigma, sigma, 0)
    )
    return (128 + 45 * smooth / smooth.std()).clip(0, 255).astype(np.uint8)


@pytest.fixture
def found(analysed, tmp_path):
    def run(rgb, network, findings, **windows):
        stage = {"name": "map", "network": network, "classes": CLASSES, "spacing_um": SPACING_UM}
        stage |= {"window": 100, "margin": 4, "overlap": 0.5} | windows
        bundle = write_stages(tmp_path / "bundle", [stage], findings)
        return analysed(
            build_slide(rgb, SPACING_UM, codec="native", levels=(1,)), model=bundle
        ).only()

    return run


def points(name, threshold, distance_um):
    return finding(name, "points", "map", pixel_threshold=threshold, min_distance_um=distance_um)


def pixels_of(result):
    """Rows of column, row and probability."""
    found = points_of(dcmread(result.folder / "points.dcm"))
    return {name: it / [SPACING_UM, SPACING_UM, 1] - [0.5, 0.5, 0] for name, it in found.items()}


@pytest.mark.parametrize(
    ("classes", "reach_px", "threshold", "windows"),
    [
        (["green"], 1, 0.1, {"overlap": 0}),
        (["green"], 7, 0.2, {}),
        (["red", "green"], 4, 0.37, {"window": 300}),
        (CLASSES, 6, 0.2, {"window": 64}),
        (["red", "blue"], 45, 0.3, {"overlap": 0}),
    ],
)
def test_points_are_scikit_image_s_peaks(classes, reach_px, threshold, windows, found):
    rgb, network = noise(reach_px, 1.5), darkness(1 / 3, sigma=1.0)
    findings = [points(name, threshold, reach_px * SPACING_UM) for name in classes]
    ours = pixels_of(found(rgb, network, findings, **windows))

    maps = maps_of(network, rgb)[[CLASSES.index(name) for name in classes]]
    # With no class left for the background, they are taken not to exclude each other.
    summed = maps.max(axis=0) if classes == CLASSES else maps.sum(axis=0)
    peaks = peak_local_max(summed, reach_px, threshold_abs=threshold, exclude_border=False)
    assert len(peaks) > 100
    theirs = {(y, x, classes[maps[:, y, x].argmax()]) for y, x in peaks}
    found = {(round(y, 1), round(x, 1), name): p for name in ours for x, y, p in ours[name]}
    both = theirs & set(found)
    assert len(both) > 0.98 * len(theirs | set(found))
    for y, x, name in both:
        assert found[y, x, name] == pytest.approx(summed[int(y), int(x)], abs=STEP)

    # The few others are ties, since Fimbria compares in steps: of two pixels, or of two classes.
    for y, x, _ in theirs ^ set(found):
        y, x = round(y), round(x)
        near = summed[
            max(y - reach_px, 0) : y + reach_px + 1, max(x - reach_px, 0) : x + reach_px + 1
        ]
        rivals = [near.ravel(), maps[:, y, x]] if len(classes) > 1 else [near.ravel()]
        assert min(np.diff(np.sort(values)[-2:]) for values in rivals) < STEP, (y, x)


@pytest.mark.parametrize("windows", [{"overlap": 0}, {"window": 300}])
def test_objects_are_scikit_image_s_components(windows, found):
    rgb, network = noise(3, 4), darkness(1)
    # Between two of the map's 256 values.
    keys = {"pixel_threshold": 0.55, "min_area_um2": 5}
    result = found(rgb, network, [finding("green", "objects", "map", **keys)], **windows)

    green = maps_of(network, rgb)[1]
    theirs = [it for it in regionprops(label(green > 0.55, connectivity=2), green) if it.area >= 20]
    places = [
        ((20 - x) * 2000 - 0.5, (40 - y) * 2000 - 0.5)
        for x, y in (it["centroid_mm"] for it in result["objects"])
    ]
    distances, nearest = KDTree(places).query([it.centroid for it in theirs])
    assert len(places) == len(theirs) > 100
    assert distances.max() < 0.01
    ours = [result["objects"][index] for index in nearest]
    assert [it["area_um2"] for it in ours] == [it.area * SPACING_UM**2 for it in theirs]
    assert [it["probability"] for it in ours] == pytest.approx(
        [it.intensity_mean for it in theirs], abs=1e-4
    )


def test_each_nucleus_is_found_once(found):
    probabilities = np.zeros((300, 600, 3))
    # A plateau far wider than the reach, on the corner of four blocks.
    probabilities[108:148, 108:148] = (0.8, 0, 0)
    # A sure one whose class changes across it: there is more of blue.
    probabilities[200:230, 500:540] = np.linspace((0.8, 0, 0.2), (0, 0, 1), 40).round(1)
    probabilities[200:230, 500:540, 2] = 1 - np.round(255 * probabilities[200, 500:540, 0]) / 255
    # In doubt between two classes, of which neither exceeds the threshold.
    probabilities[50, 200] = (0, 0.32, 0.4)
    # Two classes that peak on either side of a seam.
    probabilities[50, 255], probabilities[51, 257] = (0.7, 0, 0), (0, 0.9, 0)
    # Equal peaks within reach, across a seam: the wider stays.
    probabilities[126, 300], probabilities[130, 300:302] = (0.6, 0, 0), (0, 0, 0.6)
    # Equal peaks at just the least distance are two nuclei.
    probabilities[200, 400], probabilities[200, 406] = (0.6, 0, 0), (0.6, 0, 0)
    # Green needs 0.65, and keeps others off for 10 pixels.
    probabilities[250, 100] = (0, 0.6, 0)
    probabilities[250, 200], probabilities[250, 209] = (0, 0.7, 0), (0.8, 0, 0)
    # The slide's last pixel.
    probabilities[299, 599] = (0, 0, 1)
    rgb = (255 - np.round(255 * probabilities)).astype(np.uint8)
    findings = [points("red", 0.5, 3), points("green", 0.65, 5), points("blue", 0.5, 3)]

    ours = pixels_of(found(rgb, darkness(1, spare=1), findings, classes=[*CLASSES, "none"]))
    assert {name: it.round(1).tolist() for name, it in ours.items()} == {
        "red": [[127.5, 127.5, 0.8], [400, 200, 0.6], [406, 200, 0.6], [209, 250, 0.8]],
        "green": [[257, 51, 0.9]],
        "blue": [[200, 50, 0.7], [300.5, 130, 0.6], [519.5, 214.5, 1], [599, 299, 1]],
    }
