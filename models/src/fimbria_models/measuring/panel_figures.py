"""The panels' figures, and the tables that show them. A figure of nothing is None."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .detection import Dots, Matches
from .panels import Compared, Seen

_DRAWS = 1000


@dataclass(frozen=True)
class RegionClass:
    """`accuracy` is the share of the class's annotated pixels that were found."""

    pixels: int
    accuracy: float | None
    iou: float | None


@dataclass(frozen=True)
class Detection:
    nuclei: int
    points: int
    precision: float | None
    recall: float | None
    f1: float | None
    average_precision: float | None


@dataclass(frozen=True)
class Nuclei:
    """At one distance. `detection` is blind to the class; its F1's interval is 95 %, by patient."""

    within_um: float
    detection: Detection
    f1_interval: tuple[float, float] | None
    #: With the nuclei of the images that were not assessed as missed.
    f1_of_all_images: float | None
    classes: dict[str, Detection]
    mean_average_precision: float | None


@dataclass(frozen=True)
class PanelFigures:
    """Of the samples that were assessed. A panel has `regions` or `nuclei`."""

    images: int
    patients: int
    regions: dict[str, RegionClass]
    mean_iou: float | None
    nuclei: list[Nuclei]
    not_assessed: dict[str, str]


def summarise(compared: Compared) -> PanelFigures:
    """Pixels and points are pooled over the samples. Means are over the classes annotated."""
    seen, network, regions = compared.seen, compared.network, {}
    for name in seen[0].pixels if seen else ():
        true, found, shared = map(sum, zip(*(it.pixels[name] for it in seen), strict=True))
        regions[name] = RegionClass(
            true, _ratio(shared, true), _ratio(shared, true + found - shared)
        )
    distances = network.points.match_um if network.points and seen else []
    return PanelFigures(
        images=len(seen),
        patients=len({it.patient for it in seen}),
        regions=regions,
        mean_iou=_mean(it.iou for it in regions.values() if it.pixels),
        nuclei=[_nuclei(compared, within_um) for within_um in distances],
        not_assessed=compared.not_assessed,
    )


def matches(seen: Seen, within_um: float, index: int | None = None) -> Matches:
    """Of the class with this index, or blind to the class."""

    def own(dots: Dots | None) -> Dots:
        assert dots is not None
        return dots if index is None else dots.where(dots.classes == index)

    return Matches.of(own(seen.found), own(seen.true), within_um)


def tables(name: str, figures: PanelFigures) -> str:
    """Markdown, with no slide's name."""
    lines = [f"### {name}", "", f"{figures.images} images of {figures.patients} patients."]
    if figures.not_assessed:
        lines[-1] += f" **{len(figures.not_assessed)} more were not assessed.**"
    if not figures.images:
        lines[-1] += " **This panel was not measured.**"
    if figures.regions:
        lines += _head("Class", "Pixels", "Pixel accuracy", "IoU")
        lines += [_row(key, it.pixels, it.accuracy, it.iou) for key, it in figures.regions.items()]
        lines.append(_row("Mean", "", "", figures.mean_iou))
    for nuclei in figures.nuclei:
        within = f"Within {nuclei.within_um:g} µm"
        lines += _head(within, "Nuclei", "Points", "Precision", "Recall", "F1", "Average precision")
        for key, each in {"Any class": nuclei.detection, **nuclei.classes}.items():
            lines.append(_row(key, *vars(each).values()))
        lines.append(_row("Mean of the classes", *[""] * 5, nuclei.mean_average_precision))
        if figures.not_assessed:
            title = "Any class, with those not assessed as missed"
            lines.append(_row(title, *[""] * 4, nuclei.f1_of_all_images, ""))
    return "\n".join(lines)


def _nuclei(compared: Compared, within_um: float) -> Nuclei:
    seen, classes = compared.seen, compared.network.classes
    blind = [matches(it, within_um) for it in seen]
    by_class = {
        name: _detection([matches(it, within_um, index) for it in seen])
        for index, name in enumerate(classes[1:], 1)
    }
    mean = _mean(it.average_precision for it in by_class.values())
    pooled = Matches.pooled(blind)
    of_all = replace(pooled, nuclei=pooled.nuclei + compared.unseen_nuclei).f1
    return Nuclei(within_um, _detection(blind), _interval(seen, blind), of_all, by_class, mean)


def _detection(each: Sequence[Matches]) -> Detection:
    all_ = Matches.pooled(each)
    right, points = int(all_.right.sum()), len(all_.right)
    shares = _ratio(right, points), _ratio(right, all_.nuclei)
    return Detection(all_.nuclei, points, *shares, all_.f1, all_.average_precision)


def _interval(seen: Sequence[Seen], each: Sequence[Matches]) -> tuple[float, float] | None:
    patients, patient_of = np.unique([it.patient for it in seen], return_inverse=True)
    if (count := len(patients)) < 2:
        return None
    weights = np.random.default_rng(0).multinomial(count, [1 / count] * count, _DRAWS)[
        :, patient_of
    ]
    right = weights @ [it.right.sum() for it in each]
    total = weights @ [len(it.right) + it.nuclei for it in each]
    low, high = np.percentile(2 * right / total.clip(min=1), [2.5, 97.5])
    return float(low), float(high)


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def _head(*cells: str) -> list[str]:
    return ["", _row(*cells), "|---" * len(cells) + "|"]


def _row(*cells: str | float | None) -> str:
    def shown(cell: str | float | None) -> str:
        if isinstance(cell, int):
            return f"{cell:,}"
        return f"{cell:.3f}" if isinstance(cell, float) else "none" if cell is None else cell

    return f"| {' | '.join(map(shown, cells))} |"
