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
    low, high = figures.auroc.interval
    found, cleared = (
        figures.positives - figures.false_negatives,
        figures.negatives - figures.false_positives,
    )
    warning = (
        f"\n\n**It misses {figures.false_negatives} of {figures.positives} validation cases.**"
    )
    text = f"""\
The interval is 95 %, from 1,000 draws of whole patients.

| | |
|---|---|
| AUROC | {figures.auroc.value:.3f} ({low:.3f} to {high:.3f}) |
| Sensitivity | {figures.sensitivity:.3f} ({found} of {figures.positives}) |
| Specificity | {figures.specificity:.3f} ({cleared} of {figures.negatives}) |"""
    _write(
        bundle,
        manifest,
        warning if figures.false_negatives else "",
        networks,
        data,
        thresholds,
        text,
    )


def write_panels(
    bundle: Path,
    manifest: Manifest,
    networks: Sequence[str],
    data: str,
    thresholds: Sequence[str],
    tables: Sequence[str],
) -> None:
    """`tables` holds each panel's figures."""
    findings = manifest.document.get("finding", [])
    if objects := [f"`{it['name']}`" for it in findings if it["kind"] == "objects"]:
        thresholds = [*thresholds, f"{', '.join(objects)}: the template's, which were not tuned."]
    text = "\n\n".join(["Pixels and points are pooled over the images.", *tables])
    _write(bundle, manifest, "", networks, data, thresholds or ["Areas have none."], text)


def _write(
    bundle: Path,
    manifest: Manifest,
    warning: str,
    networks: Sequence[str],
    data: str,
    thresholds: Sequence[str],
    figures: str,
) -> None:
    top = manifest.document
    hashes = [f"`{stage['file']}` has the SHA-256 {stage['sha256']}." for stage in manifest.stages]
    text = f"""\
# {top["name"]} {top["version"]}

{top["intended_use"]}{warning}

## Networks

{_listed([*networks, *hashes])}

## Data

{indent(data, "    ")}

## Thresholds

{_listed(thresholds)}

## Figures on the validation split

These slides chose the weights and the thresholds, so new slides will do worse. They went through
`fimbria analyze`, without the limits. {figures}

## Before use

Measure the bundle on patients that played no part here, from each scanner and laboratory that it
will serve: `fimbria-models measure --split test`. `fimbria model show` gives its known answer and
its limits.
"""
    (bundle / FILE).write_text(text, encoding="utf-8")


def _listed(sentences: Sequence[str]) -> str:
    return "\n".join(f"- {sentence}" for sentence in sentences)
