"""What a bundle needs beside its networks: thresholds, guards and a card."""

import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..data import cohort
from ..data.sample import Sample
from ..errors import Refusal
from ..measuring import analysis, figures
from ..program import Program
from ..recipe import Recipe
from . import card, thresholds
from .manifest import FILE, Manifest


def finish(
    bundle: Path,
    recipe: Recipe,
    samples: Sequence[Sample],
    program: Program,
    rule: thresholds.Rule,
    networks: Sequence[str] = (),
) -> None:
    """Thresholds come from the validation split, and limits from the training split."""
    manifest = Manifest(bundle)
    if "verdict" not in manifest.document:
        raise Refusal(f"{bundle / FILE} has no [verdict], and so no threshold to choose")
    validation = cohort.of_split(samples, "val")
    training = [sample for sample in samples if sample.split == "train"]
    with TemporaryDirectory() as scratch:
        # Limits would withhold the very scores that the choice needs. A copy also leaves the bundle
        # as it was, should anything fail.
        draft = Path(shutil.copytree(bundle, Path(scratch) / "bundle"))
        unguarded = Manifest(draft)
        unguarded.drop_guards()
        unguarded.save(draft)
        analysed = analysis.analyse(
            program, draft, validation, recipe.spacing_um, Path(scratch) / "val"
        )
        seen = [
            analysis.observe(it, *found, None)
            for it, found in zip(validation, analysed, strict=True)
        ]
        if unseen := [f"{o.name}: {o.reason}" for o in seen if o.score is None]:
            raise Refusal("\n".join(["validation slides were not assessed:", *unseen]))
        results = [result for _, result in analysed]
        sentences, flagged = _set_thresholds(manifest, validation, results, rule)
        measured = figures.summarise(
            [replace(o, suspicious=it) for o, it in zip(seen, flagged, strict=True)]
        )
        manifest.document.pop("weights_help", None)
        manifest.save(draft)
        slides = analysis.as_slides(training, recipe.spacing_um, Path(scratch) / "train")
        arguments = [draft, *(path.absolute() for path in slides), *program.engine_options()]
        guards = program.run("model", "calibrate", *arguments).splitlines()[:-1]
        shutil.copytree(draft, bundle, dirs_exist_ok=True)
    data = cohort.summary([*training, *validation], recipe.spacing_um)
    card.write(bundle, manifest, networks, data, sentences, measured)
    print("\n".join([*sentences, *guards]))
    if missed := [
        it.name for it, flag in zip(validation, flagged, strict=True) if it.positive and not flag
    ]:
        print(f"warning: the bundle MISSES these validation cases: {missed}", file=sys.stderr)


def _set_thresholds(
    manifest: Manifest,
    samples: Sequence[Sample],
    results: Sequence[dict[str, Any]],
    rule: thresholds.Rule,
) -> tuple[list[str], list[bool]]:
    """A sentence on each threshold, and whether each slide is then flagged."""
    document: dict[str, Any] = manifest.document
    verdict = document["verdict"]
    class_of = {finding["name"]: finding["class"] for finding in document["finding"]}
    sentences, flagged = [], [False] * len(samples)
    for table in (verdict, *verdict.get("also", [])):
        name = table["finding"]
        scores = [_score(result, name) for result in results]
        if table is verdict:
            used, positive = rule, [sample.positive for sample in samples]
        else:
            # It flags its own class, of which the verdict's finding has already missed nothing.
            used, positive = "best-f1", [_shows(sample, class_of[name]) for sample in samples]
        chosen, said = thresholds.choose(scores, positive, used), str(used)
        if chosen is None:
            sentences.append(
                f"`{name}`: {table['threshold']} is NOT VALIDATED. It is the template's, because"
                " no validation slide that has the finding got an object of it."
            )
        else:
            table["threshold"] = chosen
            if (
                table is verdict
                and rule == "no-miss"
                and min(s for s, it in zip(scores, positive, strict=True) if it) < chosen
            ):
                said = "fewest misses"
            found = sum(
                s >= chosen for s, is_positive in zip(scores, positive, strict=True) if is_positive
            )
            sentences.append(
                f"`{name}`: {chosen}, by the rule {said}. It flags {found} of the {sum(positive)}"
                " validation slides that have the finding."
            )
        flagged = [it or s >= table["threshold"] for it, s in zip(flagged, scores, strict=True)]
    return sentences, flagged


def _score(result: dict[str, Any], finding: str) -> float:
    objects = (each for each in result["objects"] if each["finding"] == finding)
    return max((each["probability"] for each in objects), default=0.0)


def _shows(sample: Sample, label: str) -> bool:
    return any(region.label == label for region in (*sample.outlines, *sample.regions))
