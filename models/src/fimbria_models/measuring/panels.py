"""Sets what a bundle found in each panel beside that panel's annotations."""

import shutil
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import shapely
import tomlkit

from ..annotations.regions import Box
from ..data.sample import Panel, Sample
from ..data.slides import SlidePicture
from ..errors import Refusal
from ..labels import IGNORED, OTHER
from ..program import Program
from ..recipe import Network, Recipe
from . import analysis, outputs
from .detection import Dots, Flags
from .outputs import Table

#: The tables of a manifest that withhold results.
GUARDS = ("known_answer", "limits")
_TILE = 1024
# A stage reads no level that is coarser than this many times its own spacing.
_COARSEST = 1.1


@dataclass(frozen=True)
class Seen:
    """One sample. A panel of regions fills `pixels`, and one of nuclei `found` and `true`."""

    patient: str
    #: For each class, its annotated pixels, those found where any is annotated, and those of both.
    pixels: dict[str, tuple[int, int, int]] = field(default_factory=dict)
    found: Dots | None = None
    true: Dots | None = None


@dataclass(frozen=True)
class Compared:
    """One panel. Samples that were not assessed are named, with the reason."""

    network: Network
    seen: list[Seen]
    not_assessed: dict[str, str]
    #: The annotated nuclei on those.
    unseen_nuclei: int


def compare(
    program: Program,
    bundle: Path,
    manifest: Table,
    recipe: Recipe,
    samples: Sequence[Sample],
    out: Path,
) -> list[Compared]:
    """Analyses each slide once, into `out`, with the files of `bundle` and this manifest."""
    analysis.refuse_used(out)
    networks = [it for it in recipe.networks if _findings(manifest, it)]
    samples = [it for it in samples if it.panel and it.panel.name in [n.name for n in networks]]
    if not samples:
        raise Refusal("no stage of the bundle has both a finding and annotations to compare it to")
    groups: dict[float, list[Sample]] = {}
    for sample in samples:
        assert sample.panel is not None
        is_slide = isinstance(sample.picture, SlidePicture)
        groups.setdefault(0 if is_slide else sample.panel.spacing_um, []).append(sample)
    results: dict[Sample, tuple[Path, Table]] = {}
    for spacing_um, group in groups.items():
        folder = out / (f"fields-{spacing_um:g}um" if spacing_um else "slides")
        fitted = _fitted(bundle, _for_pixels_of(manifest, spacing_um), out / "bundle")
        analysed = analysis.analyse(program, fitted, group, spacing_um, folder)
        shutil.rmtree(out / "bundle", ignore_errors=True)
        results |= dict(zip(group, analysed, strict=True))
    compared = []
    for network in networks:
        seen, not_assessed, unseen_nuclei = [], {}, 0
        for sample in (it for it in samples if it.panel and it.panel.name == network.name):
            folder, result = results[sample]
            if result["verdict"] == "not_assessed":
                not_assessed[sample.name] = result["reason"]
                unseen_nuclei += sum(
                    it.is_points and it.label != IGNORED for it in sample.annotations
                )
                continue
            observe = _nuclei if network.points else _regions
            findings = _findings(manifest, network)
            seen.append(observe(sample, network, findings, folder, result))
        compared.append(Compared(network, seen, not_assessed, unseen_nuclei))
    return compared


def with_threshold(manifest: Table, pixel_threshold: float) -> Table:
    """A copy in which every points finding has this threshold."""
    changed = deepcopy(manifest)
    for finding in changed.get("finding", []):
        if finding["kind"] == "points":
            finding["pixel_threshold"] = pixel_threshold
    return changed


def _findings(manifest: Table, network: Network) -> list[Table]:
    own = [it for it in manifest.get("finding", []) if it["stage"] == network.name]
    for finding in own:
        name = finding["name"]
        if finding["class"] not in network.classes:
            raise Refusal(f"the recipe has no class {finding['class']!r} for the finding {name!r}")
        if (finding["kind"] == "points") != bool(network.points):
            raise Refusal(f"the finding {name!r} and its network disagree on whether it is points")
    codes = [(it["code"]["value"], it["code"]["meaning"]) for it in own]
    if network.points and len(set(codes)) < len(codes):
        raise Refusal(f"two findings of {network.name!r} have one code, so their points look alike")
    return own


def _for_pixels_of(manifest: Table, spacing_um: float) -> Table:
    """Less the stages that so coarse a field can't serve, and the guards, which speak of them."""
    stages = [it for it in manifest["stage"] if spacing_um <= _COARSEST * it["spacing_um"]]
    if len(stages) == len(manifest["stage"]):
        return manifest
    findings = [it for it in manifest["finding"] if it["stage"] in [s["name"] for s in stages]]
    # The tissue types may be of a stage that is gone, and only the statistics need them.
    rest = {key: it for key, it in manifest.items() if key not in (*GUARDS, "tissue")}
    return rest | {"stage": stages, "finding": findings}


def _fitted(bundle: Path, manifest: Table, scratch: Path) -> Path:
    """The bundle itself if that is its manifest, or else a copy with it."""
    own = tomlkit.parse((bundle / "bundle.toml").read_text(encoding="utf-8-sig"))
    if own.unwrap() == manifest:
        return bundle
    for pin in (*manifest["stage"], *filter(None, [manifest.get("known_answer")])):
        (scratch / pin["file"]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(bundle / pin["file"], scratch / pin["file"])
    (scratch / "bundle.toml").write_text(tomlkit.dumps(manifest), encoding="utf-8")
    return scratch


def _regions(
    sample: Sample, network: Network, findings: list[Table], folder: Path, _result: Table
) -> Seen:
    assert sample.panel is not None
    # Of two findings of one class, the first stands for it.
    names = {it["class"]: it["name"] for it in reversed(findings)}
    tables, totals = {}, {name: np.zeros(3, int) for name in network.classes if name in names}
    for name in totals:
        terms = set(network.sums.get(name, [name]))
        allowed = {code: set(network.allows(it)) for it, code in sample.vocabulary.codes.items()}
        tables[name] = (
            outputs.Mask(folder, names[name], sample.panel.spacing_um),
            [code for code, classes in allowed.items() if classes <= terms],
            [code for code, classes in allowed.items() if not classes & terms],
        )
    for tile in _tiles(sample):
        labels = sample.labels(tile)
        for name, (mask, surely, surely_not) in tables.items():
            true = np.isin(labels, surely)
            found = mask.read(tile) & (true | np.isin(labels, surely_not))
            totals[name] += true.sum(), found.sum(), (true & found).sum()
    return Seen(sample.patient, {name: tuple(it.tolist()) for name, it in totals.items()})


def _nuclei(
    sample: Sample, network: Network, findings: list[Table], folder: Path, result: Table
) -> Seen:
    assert sample.panel is not None and network.points is not None
    spacing_um, classes = sample.panel.spacing_um, network.classes
    class_of = {label: classes.index(names[0]) for label, names in network.targets.items()}
    marks = [it for it in sample.panel.points if class_of.get(it.label)]
    true = Dots(
        shapely.get_coordinates([it.shape for it in marks]) * spacing_um,
        np.array([class_of[it.label] for it in marks], np.intp),
        np.ones(len(marks)),
    )
    found = outputs.points(folder, result, findings, classes)
    found = found.where(~_claims_ignored(found, sample.panel, network.points.match_um[0]))
    # Only where every nucleus is annotated can a detection be called false.
    complete = [sample.vocabulary.codes[label] for label in (OTHER, *network.targets)]
    judged: list[Flags] = [np.zeros(len(it.xy_um), bool) for it in (found, true)]
    pixels = [np.floor(it.xy_um / spacing_um).astype(int) for it in (found, true)]
    for tile in _tiles(sample):
        annotated = np.isin(sample.labels(tile), complete)
        for flags, xy in zip(judged, pixels, strict=True):
            x, y = (xy - (tile.x, tile.y)).T
            inside = (x >= 0) & (x < tile.width) & (y >= 0) & (y < tile.height)
            flags[inside] = annotated[y[inside], x[inside]]
    return Seen(sample.patient, found=found.where(judged[0]), true=true.where(judged[1]))


def _claims_ignored(found: Dots, panel: Panel, within_um: float) -> Flags:
    """A point whose nearest nucleus is ignored is neither right nor false."""
    claimants, claimed = shapely.STRtree([it.shape for it in panel.points]).query_nearest(
        shapely.points(found.xy_um / panel.spacing_um),
        within_um / panel.spacing_um,
        all_matches=False,
    )
    claims = np.zeros(len(found.xy_um), bool)
    claims[claimants] = np.array([it.label == IGNORED for it in panel.points], bool)[claimed]
    return claims


def _tiles(sample: Sample) -> Iterator[Box]:
    """Those that hold any annotation."""
    width, height = sample.picture.size
    annotations = shapely.STRtree([region.shape for region in sample.annotations])
    for y in range(0, height, _TILE):
        for x in range(0, width, _TILE):
            tile = Box(x, y, min(_TILE, width - x), min(_TILE, height - y))
            if len(annotations.query(tile.shape(), "intersects")):
                yield tile
