"""Recipes of panels: what their annotations teach, their losses, and how slides are split."""

import json
import re
import tomllib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import segmentation_models_pytorch as smp
import shapely
import torch
from PIL import Image

from drawn import cut_patch, slide
from fimbria_models import recipe
from fimbria_models.annotations.regions import Box, Region, rasterise_exactly
from fimbria_models.cli import main
from fimbria_models.data import cohort, holdout, panels
from fimbria_models.data.slide_list import Row
from fimbria_models.data.slides import SlidePicture
from fimbria_models.errors import Refusal
from fimbria_models.exporting import bundle
from fimbria_models.exporting.manifest import Manifest
from fimbria_models.labels import OUTSIDE, UNLABELLED
from fimbria_models.program import Program
from fimbria_models.recipe import NO_AUGMENTATION, Augmentation
from fimbria_models.training import run, schedule
from fimbria_models.training.targets import Targets
from fimbria_models.tuning import validation

MODELS = Path(__file__).parent.parent
BREAST = MODELS / "recipes" / "breast-panels.toml"


@pytest.fixture(scope="module")
def breast():
    return recipe.load(BREAST)


class Scanner(Program):
    """Answers for a slide of 2,000² pixels at 0.25 µm."""

    def ask(self, slide, spacing_um, what, icc=False):
        side = round(500 / spacing_um)
        base = {"columns": 2000, "rows": 2000, "spacing_um": {"x": 0.25, "y": 0.25}}
        return {"base": base, "grid": {"columns": side, "rows": side}}, b""


def annotated(tmp_path, plan, drawn, name="a.geojson"):
    """Each panel's sample, of (class, shape) pairs or of a file's text."""
    if not isinstance(drawn, str):
        features = [
            {
                "type": "Feature",
                "geometry": shapely.geometry.mapping(shape),
                "properties": {"classification": {"name": label}},
            }
            for label, shape in drawn
        ]
        drawn = json.dumps(features)
    (tmp_path / name).write_text(drawn)
    row = Row(tmp_path / "slides.csv", 2, {"annotations": name})
    cohort.refuse_unknown_classes([row], plan)
    samples = panels.of_slide(row, SlidePicture(Scanner(), tmp_path, 1.0), slide(plan), plan)
    return {sample.panel.name: sample for sample in samples}


def label_at(sample, x, y):
    """At a place in the finest level's pixels."""
    scale = sample.picture.to_base[0]
    code = sample.labels(Box(int(x / scale) - 3, int(y / scale) - 5, 9, 9))[5, 3]
    return {code: label for label, code in sample.vocabulary.codes.items()}.get(code)


def test_each_panel_sees_its_own_annotations_at_its_own_spacing(tmp_path, breast):
    samples = annotated(
        tmp_path,
        breast,
        [
            ("Organ region", shapely.box(0, 0, 1800, 1800)),
            ("Tissue ROI", shapely.box(200, 200, 800, 800)),
            # Larger than the region of interest that it reaches into.
            ("Cancer epithelium", shapely.box(500, 0, 1500, 1000)),
            ("Structure ROI", shapely.box(0, 0, 1000, 1000)),
            ("DCIS", shapely.box(560, 560, 760, 760)),
            ("Cell ROI", shapely.box(600, 600, 700, 700)),
            ("Grade 2 tumour cell", shapely.MultiPoint([(620, 620), (680, 640)])),
            ("ignored", shapely.box(220, 220, 300, 300)),
        ],
    )
    assert {name: it.picture.size[0] for name, it in samples.items()} == {
        "organ": 125,
        "tissue": 500,
        "structures": 500,
        "cells": 1000,
    }
    expected = {
        (620, 620): ["organ", "cancer_epithelium", "dcis", "tumor_cell_2"],
        (650, 680): ["organ", "cancer_epithelium", "dcis", "other"],
        (400, 400): ["organ", "other", "other", None],
        (260, 260): ["ignored"] * 4,
        (1200, 500): ["organ", "cancer_epithelium", None, None],
        (1900, 1900): ["other", None, None, None],
    }
    for place, labels in expected.items():
        assert [label_at(it, *place) for it in samples.values()] == labels, place


def test_an_ignored_region_hides_a_region_of_interest_whatever_its_size(tmp_path, breast, capsys):
    drawn = [("tissue ROI", shapely.box(n, 0, n + 400, 400)) for n in (0, 1000)]
    (sample,) = annotated(
        tmp_path, breast, [*drawn, ("ignored", shapely.box(200, 0, 2000, 2000))]
    ).values()
    assert [label_at(sample, x, 200) for x in (100, 300, 1200)] == ["other", "ignored", "ignored"]
    assert "ignored regions cover 1 of 'tissue_roi' whole" in capsys.readouterr().err


def test_a_panels_pixel_is_inside_where_its_centre_is():
    box, random = Box(-3, 4, 90, 70), np.random.default_rng(0)
    assert rasterise_exactly(shapely.box(5, 5, 15, 15), box).sum() == 100
    y, x = np.mgrid[4:74, -3:87] + 0.5
    for _ in range(100):
        tangle = shapely.Polygon(random.uniform(-200, 300, (9, 2)) * random.uniform(0.1, 1))
        holed = shapely.make_valid(tangle, method="structure") - shapely.Point(30, 30).buffer(9)
        assert (rasterise_exactly(holed, box) == shapely.intersects_xy(holed, x, y)).all()


def test_a_nucleus_is_a_disc_whatever_the_patch_and_the_nearer_one_counts(tmp_path, breast):
    drawn = [
        ("cell ROI", shapely.box(0, 0, 400, 400)),
        ("fibroblast", shapely.Point(101, 61)),
        ("macrophage", shapely.Point(111, 61).buffer(6)),
    ]
    (sample,) = annotated(tmp_path, breast, drawn).values()
    codes, labels = sample.vocabulary.codes, sample.labels(Box(0, 0, 100, 100))
    y, x = np.mgrid[:100, :100]
    first, second = np.hypot(x - 50, y - 30), np.hypot(x - 55, y - 30)
    assert ((labels == codes["fibroblast"]) == ((first <= 4) & (first < second))).all()
    # Its centroid is computed, so the four pixels at exactly the radius may fall to either side.
    assert (labels[(second < 4) & (second < first)] == codes["macrophage"]).all()
    assert (labels[(first > 4) & (second > 4)] == codes["other"]).all()
    assert (sample.labels(Box(52, 32, 20, 20)) == labels[32:52, 52:72]).all()


def test_asap_dots_and_point_sets_are_nuclei_and_its_rulers_are_not(tmp_path, breast):
    def annotation(kind, group, *points):
        inner = "".join(f'<Coordinate X="{x}" Y="{y}"/>' for x, y in points)
        return f'<Annotation Type="{kind}" PartOfGroup="{group}">{inner}</Annotation>'

    text = (
        annotation("Rectangle", "cell ROI", (0, 0), (400, 400))
        + annotation("Dot", "fibroblast", ("10,5", 20))
        + annotation("PointSet", "lymphocyte", (100, 20), (200, 20), (200, 80))
        + annotation("Measurement", "macrophage", (300, 300), (350, 350))
    )
    samples = annotated(tmp_path, breast, f"<ASAP_Annotations>{text}</ASAP_Annotations>", "a.xml")
    points = samples["cells"].panel.points
    assert Counter(it.label for it in points) == {"fibroblast": 1, "lymphoplasma_cell": 3}
    assert points[0].shape == shapely.Point(5.25, 10)


@pytest.mark.parametrize(
    ("drawn", "complaint"),
    [
        ([("fibroblast", shapely.Point(9, 9))], "1 of 1 nuclei lie in no 'cell_roi' region"),
        ([("Mitosis", shapely.Point(9, 9))], "does not know the class 'Mitosis'"),
        ([("lymphocyte", shapely.box(0, 0, 400, 400))], "covers 10000 µm²"),
        ([("ignored", shapely.box(0, 0, 400, 400))], "no annotation for any network"),
        ([("fat", shapely.box(3000, 0, 3400, 400))], "lies outside the slide"),
    ],
)
def test_annotations_that_would_teach_wrongly_are_refused(tmp_path, breast, drawn, complaint):
    with pytest.raises(Refusal, match=re.escape(complaint)):
        annotated(tmp_path, breast, drawn)


def test_nuclei_beyond_the_region_of_interest_are_reported(tmp_path, breast, capsys):
    dots = shapely.MultiPoint([(50, 50), (900, 900)])
    drawn = [("cell ROI", shapely.box(0, 0, 400, 400)), ("fibroblast", dots)]
    assert len(annotated(tmp_path, breast, drawn)["cells"].panel.points) == 1
    assert "1 of 2 nuclei lie in no" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["cells", "tissue"])
def test_the_losses_are_those_of_pytorch_and_smp(breast, name):
    network, codes = breast.network(name), breast.vocabulary().codes
    generator, count = torch.Generator().manual_seed(0), len(network.classes)
    logits = torch.randn(2, count, 16, 16, generator=generator)
    classes = torch.randint(-1, count, (2, 16, 16), generator=generator)
    labels = torch.tensor([*(codes[it] for it in network.classes), UNLABELLED]).byte()[classes]
    targets = Targets(network, breast.vocabulary())
    targets.weights = torch.arange(1.0, count + 1)
    expected = torch.nn.functional.cross_entropy(logits, classes, targets.weights, ignore_index=-1)
    if name == "tissue":
        dice = smp.losses.DiceLoss("multiclass", list(range(1, count)), ignore_index=-1)
        expected += dice(logits, classes)
    assert targets.loss(logits, labels).item() == pytest.approx(expected.item(), rel=1e-5)
    assert targets.loss(logits, torch.full_like(labels, UNLABELLED)) == 0


def test_rare_classes_weigh_more(breast):
    codes, targets = (
        breast.vocabulary().codes,
        Targets(breast.network("tissue"), breast.vocabulary()),
    )
    counts = {codes["other"]: 3000, OUTSIDE: 600, codes["fat"]: 900, codes["necrosis"]: 36}
    counts[UNLABELLED] = 9000
    targets.balance([torch.tensor([code] * count).byte() for code, count in counts.items()])
    # other, the two cancer classes, which are absent, necrosis, fat, normal.
    assert targets.weights.tolist() == [1, 30, 30, 10, 2, 30]


def test_shear_moves_labels_with_pixels_and_brings_in_no_blank(stic):
    square = Region("aberrant", shapely.box(110, 60, 190, 140))
    sample = slide(stic, [square], [square], size=(300, 300), control=True)
    plain, _ = cut_patch(sample, (150, 100), 128, NO_AUGMENTATION)
    settings = Augmentation(stain=0, affine=1, shear_degrees=30, rotate=0.5)
    for seed in range(10):
        torch.manual_seed(seed)
        rgb, labels = cut_patch(sample, (150, 100), 128, settings)
        inside = labels == sample.vocabulary.codes["aberrant"]
        assert ((rgb[0] < 130) == inside).float().mean() > 0.98
        assert labels.min() > OUTSIDE and not rgb.equal(plain)
        bare, _ = cut_patch(slide(stic, size=(300, 300)), (150, 100), 128, settings)
        assert bare[0].min() >= 228


def test_noise_and_brightness_have_the_strength_asked_for(stic):
    torch.manual_seed(0)
    sample = slide(stic)
    noisy, _ = cut_patch(sample, (150, 100), 64, Augmentation(stain=0, noise=1, noise_sigma=(5, 5)))
    assert noisy[1].float().std().item() == pytest.approx(5, abs=0.3)
    dim, _ = cut_patch(sample, (150, 100), 64, Augmentation(stain=0, brightness=(0.5, 0.5)))
    assert dim[:, 0, 0].tolist() == [115, 75, 95]


def test_the_breast_recipe_has_the_papers_values(breast):
    organ, tissue, structures, cells = breast.networks
    assert [len(it.classes) - 1 for it in breast.networks] == [1, 5, 5, 8]
    assert [breast.spacing_of(it) for it in (tissue, structures, cells)] == [1.0, 1.0, 0.5]
    assert {it.loss for it in (organ, tissue, structures)} == {"weighted+dice"}
    assert (cells.loss, cells.points.match_um, breast.split.test) == ("weighted", [7.5], 0.1)
    # An epoch that is the best so far, and then none that is better.
    history = [schedule.Epoch(1e-3, 1, epoch, {"a": 1 / (1 + epoch)}) for epoch in range(300)]
    for network in breast.networks:
        assert (network.architecture, network.start_from) == ("deeplabv3plus", "imagenet")
        assert "efficientnet_b3" in network.encoder and network.schedule.weight_decay == 0
        plan = network.schedule
        assert {schedule.rate(plan, history[:n], 0) for n in range(300)} == {0.001}
        assert [n for n in range(301) if schedule.finished(plan, history[:n])] == [300]
    ten = "rotate scale brightness contrast hue saturation noise blur affine elastic"
    assert set(breast.augmentation.model_dump(exclude_defaults=True)) == set(ten.split())


@pytest.mark.parametrize("name", ["breast-panels", "demo-panels"])
def test_a_bundle_of_panels_reports_each_class_of_its_recipe(name):
    plan = recipe.load(MODELS / "recipes" / f"{name}.toml")
    manifest = tomllib.loads((MODELS / name / "bundle.toml").read_text())
    findings = manifest["finding"]
    assert "verdict" not in manifest
    assert {(it["stage"], it["class"], it["kind"] == "points") for it in findings} == {
        (it.name, each, bool(it.points)) for it in plan.networks for each in it.classes[1:]
    }
    assert len({it["color"] for it in findings}) == len(findings)
    assert len({it["code"]["value"] for it in findings}) == len(findings)
    # Raises where a stage has other classes, another spacing or an untrained reach.
    rounds = {network.name: 0 for network in plan.networks}
    assert len(bundle.chosen_rounds(Manifest(MODELS / name), plan, Path(), rounds)) == len(rounds)


def test_snomed_codes_are_those_of_pydicoms_tables():
    from pydicom.sr.codedict import codes

    findings = tomllib.loads((MODELS / "breast-panels" / "bundle.toml").read_text())["finding"]
    used = [it[key] for it in findings for key in ("code", "site") if it[key]["scheme"] == "SCT"]
    for code in used:
        keyword = re.sub(r"\W", "", code["meaning"].title())
        names = {"Fat": "AdiposeTissue"}
        assert getattr(codes.SCT, names.get(keyword, keyword)).value == code["value"]
    assert len({code["value"] for code in used}) == 7


def test_a_window_that_reaches_untrained_weights_is_refused(tmp_path, breast):
    text = (MODELS / "breast-panels" / "bundle.toml").read_text()
    (tmp_path / "bundle.toml").write_text(text.replace("window = 512", "window = 1024"))
    with pytest.raises(Refusal, match="lower it to 576"):
        bundle.chosen_rounds(Manifest(tmp_path), breast, tmp_path, {})


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("nerve = []", "nerve = []\nmucin = []", "no network has the labels ['mucin']"),
        ("nerve = []", "", "no label teaches ['nerve']"),
        ('roi = "cell_roi"', "", "needs a roi"),
        ('roi = "cell_roi"', 'roi = "cells"', "['cells'], which are not labels"),
        ("batch = 4", "batch = 1", "a batch of 2 or more"),
        ("[256]", "[256, 128]", "decoder_channels must list 1"),
        ("[schedule]", "[mining]\nrounds = 1\n[schedule]", "need the recipe's positive labels"),
        ('loss = "weighted"', 'loss = "weighted"\nclass_weights.other = 1', "must name each"),
    ],
)
def test_a_faulty_recipe_of_panels_is_refused(tmp_path, old, new, complaint):
    (tmp_path / "faulty.toml").write_text(BREAST.read_text().replace(old, new, 1))
    with pytest.raises(Refusal, match=re.escape(complaint)):
        recipe.load(tmp_path / "faulty.toml")


def test_each_panel_holds_out_a_tenth_and_earlier_splits_stay(breast):
    everyone = [f"p{n}" for n in range(200)]
    strata = [everyone, everyone[:20], everyone[150:]]
    splits = holdout.assign(strata, {}, breast)
    counts = [Counter(splits[it] for it in stratum) for stratum in strata]
    assert [(it["test"], it["val"]) for it in counts] == [(20, 18), (2, 2), (5, 5)]
    assert holdout.assign([it[::-1] for it in strata[::-1]], {}, breast) == splits
    more = holdout.assign([[f"p{n}" for n in range(300)]], splits, breast)
    assert more.items() >= splits.items() and Counter(more.values())["test"] == 30


def test_each_panel_has_every_split_among_few_slides(breast):
    for seed in range(200):
        chosen = np.random.default_rng(seed).random((4, 20)) < 0.7
        strata = [[f"p{n}" for n in row.nonzero()[0]] for row in chosen]
        splits = holdout.assign(strata, {}, breast)
        assert all({splits[it] for it in each} == {"train", "val", "test"} for each in strata)


def test_tuning_fails_where_counts_of_points_move():
    def measured(*counts):
        slides = [
            {"container_id": "A", "verdict": "measured", "score": None, "timings": {"total_s": 1}}
            | {"findings": {"cells": {"count": count, "area_um2": None}}}
            for count in counts
        ]
        return validation.Measured({(str(n),): it for n, it in enumerate(slides)}, None)

    assert not validation.compare(measured(100, 100), measured(104, 96)).failures
    assert validation.compare(measured(100, 100), measured(106, 94)).failures == [
        "the count of 'cells' changed by 6.0%; 5% is allowed"
    ]


FIELDS = """
seed = 1
spacing_um = 0.5
labels = { dark = ["Dark cell"], green = [] }
augmentation = { flip = 0.5, overhang = 0.3 }
[[network]]
name = "cells"
classes = ["other", "dark", "green"]
encoder = "tu-test_resnet"
depth = 3
decoder_channels = [16, 16]
start_from = "random"
loss = "weighted"
points.radius_um = 2
fields = { images = "images", points = "points.csv", index = "index.csv" }
[schedule]
patch = 64
batch = 4
iterations = 40
epochs = 2
learning_rate = 1e-2
decay = "none"
validation_patches = 8
"""


@pytest.fixture
def dotted(tmp_path):
    """Three fields of dark and green nuclei, and the arguments that name them."""
    (tmp_path / "images").mkdir()
    y, x = np.mgrid[:96, :96]
    rows = ["Name;X;Y;Class"]
    for field in range(3):
        rgb = np.full((96, 96, 3), (230, 150, 190), np.uint8)
        for n, (left, top) in enumerate(np.ndindex(4, 4)):
            at, dark = (10 + 22 * left + field, 12 + 22 * top), (n + field) % 3
            rgb[np.hypot(x - at[0], y - at[1]) <= 4] = (30, 20, 110) if dark else (60, 190, 60)
            rows.append(f"f{field};{at[0]};{at[1]};{'dark cell' if dark else 'Green'}")
        Image.fromarray(rgb).save(tmp_path / "images" / f"f{field}.png")
    (tmp_path / "points.csv").write_text("\n".join(rows))
    (tmp_path / "index.csv").write_text("name,patient,split\nf0,a,train\nf1,b,train\nf2,c,val\n")
    (tmp_path / "recipe.toml").write_text(FIELDS)
    return [str(tmp_path / "recipe.toml"), "--data", str(tmp_path)]


def test_a_network_learns_nuclei_from_a_table_of_points(dotted, tmp_path):
    assert main(["train", *dotted, "--run", str(tmp_path / "run"), "--device", "cpu"]) == 0
    history = json.loads((tmp_path / "run/cells/round-0/history.json").read_text())
    assert min(history[-1]["dice"].values()) > 0.7 and len(history[-1]["dice"]) == 2


def test_a_patient_that_chose_the_weights_is_refused_for_testing(dotted, tmp_path):
    plan = recipe.load(tmp_path / "recipe.toml")
    run.claim(tmp_path / "run", plan, cohort.load([tmp_path], plan, Program(), ["train", "val"]))
    (tmp_path / "index.csv").write_text((tmp_path / "index.csv").read_text().replace("val", "test"))
    with pytest.raises(Refusal, match="its patient chose the weights"):
        run.check(tmp_path / "run", plan, cohort.load([tmp_path], plan, Program(), ["test"]))


@pytest.mark.parametrize(
    ("file", "old", "new", "complaint"),
    [
        ("points.csv", "f0;10;", "f0;100;", "x is '100', and no pixel of the image"),
        ("points.csv", "f0;10;", "f0;10,5;", "x is '10,5'"),
        ("points.csv", "f0;", "f9;", "no image is named 'f9'"),
        ("points.csv", "Green", "Red", "'Red' is no name of a label"),
        ("index.csv", "f1,b,train\n", "", "0 rows for 'f1'"),
        ("index.csv", "f2,c", "f2,A", "the patient 'a' is in two splits"),
    ],
)
def test_faulty_tables_are_refused(dotted, tmp_path, capsys, file, old, new, complaint):
    (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new, 1))
    assert main(["check", *dotted]) == 2
    assert complaint in capsys.readouterr().err
