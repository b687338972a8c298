"""Says what tuning did, and what that changed. It names no slide, since a card travels."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .validation import Comparison

ORIGINAL_CARD = "README-original.md"


@dataclass(frozen=True)
class Change:
    """Of one stage."""

    stage: str
    precision: str
    old_window: int
    window: int
    reason: str
    calibration_windows: int


def changes(stages: Iterable[Change]) -> str:
    rows = [
        (
            it.stage,
            it.precision,
            f"{it.old_window} → {it.window}",
            it.reason,
            it.calibration_windows,
        )
        for it in stages
    ]
    return _table(("Stage", "Precision", "Window", "Why that window", "Calibration windows"), rows)


def figures(found: Comparison) -> str:
    both = found.original, found.tuned
    rows: list[Sequence[object]] = []
    if found.original.auroc is not None:
        rows += [
            ("AUROC", *("none" if it.auroc is None else f"{it.auroc:.4f}" for it in both)),
            (f"Flagged, of {found.positives} positive", *(it.flagged_positives for it in both)),
            (f"Flagged, of {found.negatives} negative", *(it.flagged_negatives for it in both)),
        ]
    rows += [
        ("Not assessed", *(it.not_assessed for it in both)),
        (f"Seconds on {found.engine}", *(f"{it.seconds:.1f}" for it in both)),
    ]
    moves = Counter(f"{it['from']} to {it['to']}" for it in found.changed_verdicts)
    verdicts = ", ".join(f"{count} from {move}" for move, count in moves.items())
    notes = [f"- Verdicts that changed: {verdicts or 'none'}."]
    if found.largest_score_change is not None:
        notes.append(f"- The largest change of a score: {found.largest_score_change:.4f}.")
    for what, shares in (("area", found.area_changes), ("count", found.count_changes)):
        if listed := ", ".join(f"{name} {change:.1%}" for name, change in shares.items()):
            notes.append(f"- Change of {what}, summed over the slides without its sign: {listed}.")
    heads = f"{found.slides} validation slides", "Original", "Tuned"
    return "\n".join([_table(heads, rows), "", *notes])


def card(
    name: str,
    version: str,
    original: tuple[str, str],
    stages: Sequence[Change],
    found: Comparison,
    has_original_card: bool,
) -> str:
    """`original` is that bundle's version and hash."""
    earlier = f" Its card is [{ORIGINAL_CARD}]({ORIGINAL_CARD})." if has_original_card else ""
    return f"""# {name} {version}

`fimbria-models tune` made this bundle of {name} {original[0]}, whose `bundle.toml` has the SHA-256
`{original[1]}`.
The intended use, findings, thresholds and limits are the original's.{earlier}

{changes(stages)}

The files fit these windows and margins alone. To change either, tune the original again.

## What changed

{figures(found)}

These figures hold for slides like those of the calibration. After a change of scanner or stain,
tune the original again.
"""


def _table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    cells = ([str(cell).replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)
