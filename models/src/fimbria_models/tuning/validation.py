"""Compares a tuned bundle with its original on the validation slides."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import Refusal
from .analyser import Analyser
from .bundle import Table

MAX_AUROC_DROP = 0.005
# A bundle with no verdict has no AUROC. Its areas and counts of points are all that it says.
MAX_CHANGE = 0.05


@dataclass(frozen=True)
class Labels:
    path: Path
    # Further options of `fimbria evaluate`.
    options: Sequence[str] = ()


@dataclass(frozen=True)
class Measured:
    """One bundle's result.json files, by their slides' files, and its evaluation.json."""

    results: dict[tuple[str, ...], Table]
    evaluation: Table | None

    @property
    def seconds(self) -> float:
        return float(sum(result["timings"]["total_s"] for result in self.results.values()))


@dataclass(frozen=True)
class Figures:
    auroc: float | None
    flagged_positives: int | None
    flagged_negatives: int | None
    not_assessed: int
    seconds: float


@dataclass(frozen=True)
class Comparison:
    slides: int
    positives: int | None
    negatives: int | None
    engine: str
    original: Figures
    tuned: Figures
    largest_score_change: float | None
    # By finding: the slides' changes of area, without their signs, as a share of the original area.
    area_changes: dict[str, float]
    # The same of the number of points.
    count_changes: dict[str, float]
    changed_verdicts: list[Table]
    failures: list[str]


def measure(
    bundle: Path, slides: Sequence[Path], labels: Labels | None, fimbria: Analyser, out: Path
) -> Measured:
    results = fimbria.analyze(slides, bundle, out / "results")
    keyed = {tuple(sorted(source["path"] for source in it["sources"])): it for it in results}
    if not labels:
        return Measured(keyed, None)
    where = ("--labels", labels.path.absolute(), "--results", out.absolute() / "results")
    fimbria.run("evaluate", *where, "--out", out.absolute(), *labels.options)
    return Measured(keyed, json.loads((out / "evaluation.json").read_bytes()))


def require_evidence(original: Measured) -> None:
    """Refuses slides on which a worse bundle could not fail."""
    if all(result["verdict"] == "not_assessed" for result in original.results.values()):
        raise Refusal("the original bundle assessed none of the validation slides")
    if not (evaluation := original.evaluation):
        return
    if missing := evaluation["labels_without_result"]:
        raise Refusal(f"{len(missing)} labels have no validation slide, such as {missing[0]!r}")
    if evaluation["auroc"] is None:
        raise Refusal(
            f"an AUROC needs both kinds of slide, and {evaluation['positives']} positive and "
            f"{evaluation['negatives']} negative ones were assessed"
        )


def compare(original: Measured, tuned: Measured) -> Comparison:
    failures, changed, scores = [], [], []
    totals: Counter[tuple[str, str]] = Counter()
    moved: Counter[tuple[str, str]] = Counter()
    for files, before in original.results.items():
        slide = before["container_id"] or before["series_uid"]
        after = tuned.results.get(files, {"verdict": "not_assessed", "reason": "No result."})
        if before["verdict"] != after["verdict"]:
            changed.append({"slide": slide, "from": before["verdict"], "to": after["verdict"]})
        if before["verdict"] == "not_assessed":
            if after["verdict"] == "not_suspicious":
                failures.append(f"{slide!r} is cleared, and was not: {before['reason']}")
            continue
        # It would drop out of the AUROC unnoticed.
        if after["verdict"] == "not_assessed":
            failures.append(f"{slide!r} is no longer assessed: {after['reason']}")
            continue
        if before["score"] is not None:
            scores.append(abs(after["score"] - before["score"]))
        for name, total in before["findings"].items():
            key = "count" if total["area_um2"] is None else "area_um2"
            totals[name, key] += total[key]
            moved[name, key] += abs(after["findings"][name][key] - total[key])
    area_changes, count_changes = (
        {name: moved[name, key] / max(it, 1) for (name, key), it in totals.items() if key == wanted}
        for wanted in ("area_um2", "count")
    )
    if original.evaluation and tuned.evaluation:
        failures += _losses(original.evaluation, tuned.evaluation)
    else:
        failures += [
            f"the {what} of {name!r} changed by {change:.1%}; {MAX_CHANGE:.0%} is allowed"
            for what, changes in (("area", area_changes), ("count", count_changes))
            for name, change in changes.items()
            if change > MAX_CHANGE
        ]
    ran = next((result for result in original.results.values() if "engine" in result), {})
    return Comparison(
        slides=len(original.results),
        positives=_count(original.evaluation, True),
        negatives=_count(original.evaluation, False),
        engine=f"{ran.get('engine')} {ran.get('engine_version')} ({ran.get('device')})",
        original=_figures(original),
        tuned=_figures(tuned),
        largest_score_change=max(scores, default=None),
        area_changes=area_changes,
        count_changes=count_changes,
        changed_verdicts=changed,
        failures=failures,
    )


def _losses(before: Table, after: Table) -> list[str]:
    flagged = {it["slide"] for it in after["slides"] if it["verdict"] == "suspicious"}
    losses = [
        f"the positive slide {it['slide']!r} is no longer flagged"
        for it in before["slides"]
        if it["positive"] and it["verdict"] == "suspicious" and it["slide"] not in flagged
    ]
    if after["auroc"] is None:
        losses.append("there is no AUROC any more")
    elif round(before["auroc"] - after["auroc"], 12) > MAX_AUROC_DROP:
        losses.append(
            f"the AUROC drops from {before['auroc']:.4f} to {after['auroc']:.4f}; "
            f"a drop of {MAX_AUROC_DROP} is allowed"
        )
    return losses


def _count(evaluation: Table | None, positive: bool, verdict: str | None = None) -> int | None:
    if not evaluation:
        return None
    slides = (it for it in evaluation["slides"] if verdict in (None, it["verdict"]))
    return sum(it["positive"] == positive for it in slides)


def _figures(measured: Measured) -> Figures:
    return Figures(
        auroc=measured.evaluation["auroc"] if measured.evaluation else None,
        flagged_positives=_count(measured.evaluation, True, "suspicious"),
        flagged_negatives=_count(measured.evaluation, False, "suspicious"),
        not_assessed=sum(it["verdict"] == "not_assessed" for it in measured.results.values()),
        seconds=measured.seconds,
    )
