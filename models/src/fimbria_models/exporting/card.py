"""Writes a bundle's model card. It holds counts, and no slide's or patient's name."""

from collections.abc import Sequence
from pathlib import Path
from textwrap import indent

from ..measuring.figures import Figures
from .manifest import Manifest

FILE = "model-card.md"


def write(
    bundle: Path,
    manifest: Manifest,
    networks: Sequence[str],
    data: str,
    thresholds: Sequence[str],
    figures: Figures,
) -> None:
    """`networks` and `thresholds` are sentences."""
    top = manifest.document
    low, high = figures.auroc.interval
    found, cleared = (
        figures.positives - figures.false_negatives,
        figures.negatives - figures.false_positives,
    )
    hashes = [f"`{stage['file']}` has the SHA-256 {stage['sha256']}." for stage in manifest.stages]
    warning = (
        f"\n\n**It misses {figures.false_negatives} of {figures.positives} validation cases.**"
    )
    text = f"""\
# {top["name"]} {top["version"]}

{top["intended_use"]}{warning if figures.false_negatives else ""}

## Networks

{_listed([*networks, *hashes])}

## Data

{indent(data, "    ")}

## Thresholds

{_listed(thresholds)}

## Figures on the validation split

These slides chose the weights and the thresholds, so new slides will do worse. They went through
`fimbria analyze`, without the limits. The interval is 95 %, from 1,000 draws of whole patients.

| | |
|---|---|
| AUROC | {figures.auroc.value:.3f} ({low:.3f} to {high:.3f}) |
| Sensitivity | {figures.sensitivity:.3f} ({found} of {figures.positives}) |
| Specificity | {figures.specificity:.3f} ({cleared} of {figures.negatives}) |

## Before use

Measure the bundle on patients that played no part here, from each scanner and laboratory that it
will serve: `fimbria-models measure --split test`. `fimbria model show` gives its known answer and
its limits.
"""
    (bundle / FILE).write_text(text, encoding="utf-8")


def _listed(sentences: Sequence[str]) -> str:
    return "\n".join(f"- {sentence}" for sentence in sentences)
