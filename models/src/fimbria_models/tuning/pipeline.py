"""From a bundle to a tuned one. Until it has passed, that lies in a temporary folder."""

import hashlib
import json
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from onnx import version_converter
from onnxruntime.capi import onnxruntime_pybind11_state as engine

from ..errors import Refusal
from . import card, network, patches, validation, windows
from .analyser import Analyser
from .bundle import MANIFEST, Bundle
from .graph import Graph
from .reach import Layout

# Of tuning.json.
FORMAT = 1
CARD = "README.md"


@dataclass(frozen=True, kw_only=True)
class Plan:
    calibration: Sequence[Path]
    precision: network.Precision = "int8"
    # Stages that keep float32.
    float32: Collection[str] = ()
    # None chooses it for each stage.
    window: int | None = None
    calibration_windows: int = 64
    version: str | None = None


@dataclass(frozen=True)
class Outcome:
    changes: list[card.Change]
    comparison: validation.Comparison


def build(original: Bundle, plan: Plan, fimbria: Analyser, folder: Path) -> list[card.Change]:
    """Writes the tuned bundle, with its known answer and without a proof."""
    layouts = {}
    for stage in original.stages:
        with _in_stage(stage["name"]):
            graph = Graph.read(original.network(stage))
            layouts[stage["name"]] = Layout(graph, graph.shapes(stage["window"]))
    if plan.window:
        choices = windows.impose(original, layouts, plan.window)
    else:
        choices = windows.choose(original, layouts, plan.calibration, fimbria)
    networks, changes = {}, []
    for stage in original.stages:
        name, choice = stage["name"], choices[stage["name"]]
        precision = "float32" if name in plan.float32 else plan.precision
        count = 1 if precision == "float32" else plan.calibration_windows
        with _in_stage(name):
            samples = patches.read(fimbria, plan.calibration, stage, choice.window, count)
            inputs = (patches.as_input(stage, pixels) for pixels in samples)
            graph, novelty = layouts[name].graph, stage.get("novelty", False)
            onnx_file = network.tune(
                graph, inputs, stage["margin"], precision, fimbria.threads or 0, novelty=novelty
            )
        networks[name] = choice.window, onnx_file
        changes.append(
            card.Change(
                name, precision, stage["window"], choice.window, choice.reason, len(samples)
            )
        )
    # Two tunings of one bundle are told apart by their weights.
    mark = hashlib.sha256(b"".join(it for _, it in networks.values())).hexdigest()[:6]
    base = original.manifest["version"][:48]
    version = plan.version or f"{base}{'.' if '+' in base else '+'}{plan.precision}.{mark}"
    original.write_tuned(folder, version, networks)
    fimbria.run("model", "calibrate", folder, *fimbria.engine_options())
    return changes


def tune(
    source: Path,
    plan: Plan,
    slides: Sequence[Path],
    labels: validation.Labels | None,
    fimbria: Analyser,
    out: Path,
    report: Path,
) -> Outcome:
    """Always fills `report`. Makes `out` only if the comparison has no failure."""
    _check_paths(
        source, [*plan.calibration, *slides, *([labels.path] if labels else [])], out, report
    )
    fimbria.run("model", "verify", source.absolute(), *fimbria.engine_options())
    original = Bundle.read(source)
    _check_fit(original, plan, labels)
    with TemporaryDirectory(prefix="fimbria-tune-") as scratch:
        candidate = Path(scratch) / "bundle"
        changes = build(original, plan, fimbria, candidate)
        before = validation.measure(source, slides, labels, fimbria, report / "original")
        validation.require_evidence(before)
        after = validation.measure(candidate, slides, labels, fimbria, report / "tuned")
        outcome = Outcome(changes, validation.compare(before, after))
        record = {"format": FORMAT, "passed": not outcome.comparison.failures, **asdict(outcome)}
        (report / "tuning.json").write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
        if not outcome.comparison.failures:
            _write_card(original, Bundle.read(candidate), outcome)
            shutil.copytree(candidate, out, dirs_exist_ok=True)
    return outcome


def _check_paths(source: Path, inputs: Sequence[Path], out: Path, report: Path) -> None:
    if not (source / MANIFEST).is_file():
        raise Refusal(f"{source} is no bundle's folder: it has no {MANIFEST}")
    for path in inputs:
        if not path.exists():
            raise Refusal(f"{path} does not exist")
    if report.resolve().is_relative_to(out.resolve()):
        raise Refusal("the report names slides, so it can't lie in the new bundle's folder")
    for folder in (out, report):
        if folder.exists() and any(folder.iterdir()):
            raise Refusal(f"{folder} is not empty")
        if holder := next(
            (it for it in inputs if folder.resolve().is_relative_to(it.resolve())), None
        ):
            raise Refusal(f"{folder} lies among the slides in {holder}")


def _check_fit(original: Bundle, plan: Plan, labels: validation.Labels | None) -> None:
    manifest = original.manifest
    names = [stage["name"] for stage in original.stages]
    if unknown := [name for name in plan.float32 if name not in names]:
        raise Refusal(f"the bundle has no stage {unknown[0]!r}; it has {names}")
    if plan.version == manifest["version"]:
        raise Refusal(f"the version {plan.version!r} is the original's")
    if "verdict" in manifest and not labels:
        raise Refusal("the bundle has a verdict, so its validation needs --labels")
    if labels and "verdict" not in manifest:
        raise Refusal("the bundle has no verdict for --labels to judge: leave them out")


def _write_card(original: Bundle, tuned: Bundle, outcome: Outcome) -> None:
    has_card = (original.folder / CARD).is_file()
    if has_card:
        shutil.copyfile(original.folder / CARD, tuned.folder / card.ORIGINAL_CARD)
    for pattern in ("LICEN[CS]E*", "NOTICE*"):
        for notice in filter(Path.is_file, original.folder.glob(pattern)):
            shutil.copyfile(notice, tuned.folder / notice.name)
    sha256 = hashlib.sha256((original.folder / MANIFEST).read_bytes()).hexdigest()
    name, version = tuned.manifest["name"], tuned.manifest["version"]
    origin = original.manifest["version"], sha256
    text = card.card(name, version, origin, outcome.changes, outcome.comparison, has_card)
    (tuned.folder / CARD).write_text(text, encoding="utf-8")


@contextmanager
def _in_stage(name: str) -> Iterator[None]:
    """Names the stage in a refusal, or in what ONNX and its runtime say of a file."""
    of_a_file = engine.Fail, engine.InvalidArgument, engine.InvalidGraph, engine.NotImplemented
    try:
        yield
    except (Refusal, version_converter.ConvertError, engine.RuntimeException, *of_a_file) as error:
        raise Refusal(f"stage {name!r}: {error}") from error
