"""Results that measure: explained, reproduced and counted."""

import json
from copy import deepcopy

import numpy as np
import pytest

from audit.changes import add_to, content_items, drop_layout, edited, repaint
from audit.test_reproduce import alone, without
from node.harness import Node, destination
from node.pacs import Archive, send
from node.samples import IMPATIENT, panels_bundle, section_slide
from support.panels import CELLS, SECTION
from support.product import analyze, fimbria

REPORT, POINTS = "report.dcm", "points.dcm"
COUNT = len(SECTION.cells_in("cell1"))


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """The folder of results, and the arguments that name the bundle and the slide."""
    folder = tmp_path_factory.mktemp("measured")
    model, slide = panels_bundle(folder / "bundle"), section_slide(folder / "slide")
    result = analyze(slide.folder, model, folder / "out", "--annotations", "--summary").only()
    return result.folder, ("--model", model, "--slide", slide.folder)


def test_explain_gives_the_figures(measured):
    folder, _ = measured
    report, points = (
        json.loads(fimbria("audit", "explain", folder / name, "--json").stdout)
        for name in (REPORT, POINTS)
    )
    counts = [
        {"name": f"Count: Drawn {name}", "value": len(SECTION.cells_in(name)), "unit": "1"}
        for name in CELLS
    ]
    assert (points["kind"], points["measurements"]) == ("points", counts)
    assert points["findings"]["cell1"]["min_distance_um"] == 4
    assert [it for it in report["measurements"] if it in counts] == counts
    per_mm2 = len(SECTION.cells_in("cell1", "tissue2")) / SECTION.regions["tissue2"].area_um2 * 1e6
    text = fimbria("audit", "explain", folder / REPORT).stdout
    assert f"Drawn cell1 in Drawn tissue2 = {round(per_mm2, 6)} /mm2" in text
    assert "measured, not screened" in text


@pytest.mark.parametrize("name", [REPORT, POINTS, "annotations.dcm", "summary.dcm"])
def test_each_kind_is_reproduced(name, measured):
    folder, means = measured
    code, answer = alone(folder / name, *means)
    assert answer["differences"] == []
    # Without the ledger, annotations don't prove that the slide had no other level.
    assert code == (0 if name in (REPORT, "summary.dcm") else 3)


def repoint(change):
    """`change` gets and gives the rows of X, Y and probability of the first group."""

    def edit(dataset):
        group = dataset.AnnotationGroupSequence[0]
        (values,) = group.MeasurementsSequence[0].MeasurementValuesSequence
        places = np.frombuffer(group.PointCoordinatesData, "<f4").reshape(-1, 2)
        rows = np.column_stack([places, np.frombuffer(values.FloatingPointValues, "<f4")])
        rows = change(rows).astype("<f4")
        group.PointCoordinatesData = rows[:, :2].tobytes()
        values.FloatingPointValues, group.NumberOfAnnotations = rows[:, 2].tobytes(), len(rows)

    return edit


def in_group(**attributes):
    return lambda dataset: dataset.AnnotationGroupSequence[0].update(attributes)


def swap_types(dataset):
    one, other = dataset.AnnotationGroupSequence[:2]
    for keyword in ("AnnotationGroupLabel", "AnnotationPropertyTypeCodeSequence"):
        one[keyword], other[keyword] = other[keyword], one[keyword]


def add_ellipses(dataset):
    dataset.AnnotationGroupSequence.append(deepcopy(dataset.AnnotationGroupSequence[0]))
    dataset.AnnotationGroupSequence[-1].GraphicType = "ELLIPSE"


def scale_last(code, factor):
    """Others with that code stand before it."""

    def edit(report):
        (value,) = list(content_items(report, code))[-1].MeasuredValueSequence
        value.NumericValue = f"{float(value.NumericValue) * factor:.6f}"
        value.FloatingPointValue = float(value.NumericValue)

    return edit


def mistake_type(dataset):
    """The first point goes to the last group."""
    groups = dataset.AnnotationGroupSequence
    taken = []
    repoint(lambda rows: (taken.append(rows[:1]), rows[1:])[1])(dataset)
    groups.reverse()
    repoint(lambda rows: np.vstack([rows, *taken]))(dataset)


def call_clear(dataset):
    dataset.ContentDescription = "NOT SUSPICIOUS"
    dataset.AnnotationGroupSequence[1].AnnotationGroupDescription = "The slide is not suspicious."


def change_unit(report):
    (value,) = next(content_items(report, "DENSITY")).MeasuredValueSequence
    value.MeasurementUnitsCodeSequence[0].CodeValue = "/cm2"


def together(*edits):
    return lambda dataset: [edit(dataset) for edit in edits]


# Each change leads to one difference, which says so.
TOLERATED = {
    "points moved a little": (
        POINTS,
        repoint(lambda rows: rows[::-1] + np.array([0.0009, -0.0009, -0.01])),
        [f"{COUNT} differ slightly, 0 are only"],
    ),
    "a point of another type": (POINTS, mistake_type, ["1 are only in", "1 only in the new run"]),
    "figures a little off": (
        REPORT,
        together(
            add_to("POINT_COUNT", 1),
            scale_last("DENSITY", 1.009),
            *(scale_last(it, 1.03) for it in ("TISSUE_SHARE", "DENSITY_WITHIN")),
        ),
        ["Share", "Count: Drawn cell1", "Density: Drawn cell8", "cell8 in Drawn tissue5"],
    ),
}
NOT_TOLERATED = {
    "points moved": (
        POINTS,
        repoint(lambda rows: rows + np.array([0.0012, 0, 0])),
        [f"{COUNT} are only"],
    ),
    "probabilities": (
        POINTS,
        repoint(lambda rows: rows - np.array([0, 0, 0.03])),
        [f"{COUNT} are only"],
    ),
    "a sure point lost": (POINTS, repoint(lambda rows: rows[1:]), ["does not explain 1"]),
    "another verdict": (POINTS, call_clear, ["Content Description", "measured and not suspicious"]),
    "a count 3 % off": (REPORT, scale_last("POINT_COUNT", 1.03), ["Count: Drawn cell8"]),
    "points doubled": (POINTS, repoint(lambda rows: np.vstack([rows, rows[:3]])), ["3 are only"]),
    "a group lost": (
        POINTS,
        lambda it: it.AnnotationGroupSequence.pop(),
        ["cell8: 0 in the result"],
    ),
    "types swapped": (POINTS, swap_types, ["Points of Drawn cell2", "Points of Drawn cell1"]),
    "a wrong number": (POINTS, in_group(NumberOfAnnotations=7), ["disagree"]),
    "another plane": (POINTS, in_group(CommonZCoordinateValue=1.0), ["plane"]),
    "a foreign group": (POINTS, add_ellipses, ["ELLIPSE in the result"]),
    "figures far off": (
        REPORT,
        together(
            *(
                scale_last(it, 1.1)
                for it in ("TISSUE_SHARE", "POINT_COUNT", "DENSITY", "DENSITY_WITHIN")
            )
        ),
        ["Share", "Count: Drawn cell8", "Density: Drawn cell8", "cell8 in Drawn tissue5"],
    ),
    "another unit": (REPORT, change_unit, ["absent now", "absent in the result"]),
    "no shares": (REPORT, without("TISSUE_SHARE"), ["absent in the result"] * 10),
}


@pytest.mark.parametrize("case", [*TOLERATED, *NOT_TOLERATED])
def test_what_differs_is_said(case, measured, tmp_path):
    (folder, means), (name, edit, said) = measured, (TOLERATED | NOT_TOLERATED)[case]
    edited(edit)(folder / name, tmp_path / name)
    code, answer = alone(tmp_path / name, *means)
    assert (code == 1) == (case in NOT_TOLERATED), answer
    for difference, words in zip(answer["differences"], said, strict=True):
        assert words in f"{difference['what']}: {difference['detail']}"
        assert difference["tolerated"] == (case in TOLERATED)


def test_a_figure_that_readers_would_read_differently_is_a_fault(measured, tmp_path):
    """highdicom takes the Floating Point Value, and viewers the Numeric Value."""

    def edit(report):
        next(content_items(report, "DENSITY")).MeasuredValueSequence[0].FloatingPointValue = 0.0

    edited(edit)(measured[0] / REPORT, tmp_path / REPORT)
    for command in (["explain"], ["reproduce", *measured[1]]):
        done = fimbria("audit", *command, tmp_path / REPORT)
        assert done.returncode == 1 and "it has been altered" in done.stderr, done.stderr


@pytest.mark.parametrize(
    ("name", "edit", "conclusion"),
    [
        (REPORT, without("TISSUE_SHARE"), "unproven"),
        (REPORT, without("121106"), "unproven"),
        (REPORT, scale_last("DENSITY", 1.1), "differs"),
        ("summary.dcm", repaint(lambda pixels: 255 - pixels), "unproven"),
    ],
    ids=["no shares", "no comments", "another figure", "another picture"],
)
def test_another_layout_is_judged_by_what_both_hold(name, edit, conclusion, measured, tmp_path):
    folder, means = measured
    edited(together(edit, drop_layout))(folder / name, tmp_path / name)
    _, answer = alone(tmp_path / name, *means)
    assert answer["conclusion"] == conclusion, answer
    assert len(answer["differences"]) == (conclusion == "differs")
    assert ["in another way" in it for it in answer["doubts"]] == [True]


def test_a_node_proves_its_points_and_gives_no_share_of_flags(measured, tmp_path):
    _, (_, model, _, slide) = measured
    with Archive() as archive:
        report_alone = destination(archive.port, results=["report"])
        with Node(
            tmp_path, model, archive.port, destination=[report_alone], dicom=IMPATIENT
        ) as node:
            send(node.port, list(slide.iterdir()))
            node.settled()
    (points,) = node.data.glob(f"results/*/{POINTS}")
    done = node.command("audit", "reproduce", points, "--engine", "tract")
    assert done.returncode == 0, done.stdout + done.stderr
    (row,) = json.loads(node.command("audit", "export", "--shares", "--json").stdout)["shares"]
    assert [row[key] for key in ("results", "measured", "flagged_share")] == [1, 1, None]


def test_evaluate_says_why_it_has_nothing_to_judge(measured, tmp_path):
    (labels := tmp_path / "labels.csv").write_text("slide,label\nslide,1\n")
    done = fimbria(
        "evaluate", "--labels", labels, "--results", measured[0].parent, "--out", tmp_path
    )
    assert done.returncode == 2 and "only measures, so there is no score" in done.stderr
