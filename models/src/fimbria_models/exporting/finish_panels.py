"""What a bundle of panels needs beside its networks: the points' thresholds, guards and a card."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ..data import cohort
from ..data.sample import Sample
from ..data.slides import SlidePicture
from ..errors import Refusal
from ..measuring import analysis, panel_figures, panels
from ..measuring.detection import Matches
from ..measuring.panels import Compared
from ..program import Program
from ..recipe import Recipe
from . import card
from .manifest import FILE, Manifest

# A peak does not depend on the threshold, so one analysis at the lowest shows what any would find.
_LOWEST_THRESHOLD = 0.05


def finish(
    bundle: Path,
    recipe: Recipe,
    samples: Sequence[Sample],
    program: Program,
    networks: Sequence[str] = (),
) -> None:
    """Thresholds come from the validation split, and limits from the training split."""
    manifest = Manifest(bundle)
    if "verdict" in manifest.document:
        raise Refusal(f"{bundle / FILE} has a [verdict], and the recipe has no positive labels")
    validation = cohort.of_split(samples, "val")
    training = [sample for sample in samples if sample.split == "train"]
    with TemporaryDirectory() as scratch:
        # A copy leaves the bundle as it was, should anything fail.
        draft = Path(shutil.copytree(bundle, Path(scratch) / "bundle"))
        lowest = panels.with_threshold(manifest.document.unwrap(), _LOWEST_THRESHOLD)
        lowest = {key: it for key, it in lowest.items() if key not in panels.GUARDS}
        compared = panels.compare(program, draft, lowest, recipe, validation, Path(scratch) / "val")
        if unseen := [f"{n}: {why}" for it in compared for n, why in it.not_assessed.items()]:
            raise Refusal("\n".join(["validation slides were not assessed:", *unseen]))
        sentences, tables = [], []
        for panel in compared:
            if panel.network.points:
                sentence, panel = _set_threshold(manifest, panel)
                sentences.append(sentence)
            tables.append(panel_figures.tables(panel.network.name, panel_figures.summarise(panel)))
        manifest.document.pop("weights_help", None)
        manifest.save(draft)
        finest_um = min(stage["spacing_um"] for stage in manifest.stages)
        fine = [it for it in training if _is_as_fine(it, finest_um)]
        slides = dict.fromkeys(analysis.as_slides(fine, finest_um, Path(scratch) / "train"))
        arguments = [draft, *(path.absolute() for path in slides), *program.engine_options()]
        guards = program.run("model", "calibrate", *arguments).splitlines()[:-1]
        shutil.copytree(draft, bundle, dirs_exist_ok=True)
    data = cohort.summary([*training, *validation], recipe.spacing_um)
    card.write_panels(bundle, manifest, networks, data, sentences, tables)
    print("\n\n".join([*tables, "\n".join([*sentences, *guards])]))


def _set_threshold(manifest: Manifest, panel: Compared) -> tuple[str, Compared]:
    """One for all of a stage's classes. Returns a sentence, and what the stage then finds."""
    assert panel.network.points is not None
    if not panel.seen:
        raise Refusal(f"nothing of the val split is annotated for {panel.network.name!r}")
    name, within_um = panel.network.name, panel.network.points.match_um[0]
    findings = [it for it in manifest.document.get("finding", []) if it["stage"] == name]
    matches = Matches.pooled([panel_figures.matches(it, within_um) for it in panel.seen])
    chosen = matches.best_threshold(_LOWEST_THRESHOLD)
    if chosen is None:
        raise Refusal(f"{name!r} finds none of the {matches.nuclei} nuclei of the validation split")
    for finding in findings:
        finding["pixel_threshold"] = chosen
    seen = [
        replace(it, found=it.found.where(it.found.probabilities > chosen))
        for it in panel.seen
        if it.found
    ]
    sentence = f"`{name}`: {chosen}, which has the best detection F1 within {within_um:g} µm."
    return sentence, replace(panel, seen=seen)


def _is_as_fine(sample: Sample, spacing_um: float) -> bool:
    """A field of a coarser panel can't go through the whole bundle."""
    is_slide = isinstance(sample.picture, SlidePicture)
    return is_slide or (sample.panel is not None and sample.panel.spacing_um <= spacing_um)
