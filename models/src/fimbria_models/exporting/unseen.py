"""Analyses the images that a bundle's networks were not trained on."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..data.sample import Sample
from ..errors import Refusal
from ..measuring import analysis
from ..program import Program
from .manifest import Manifest

_LARGEST_FIELD_MM2 = 0.3


@dataclass(frozen=True)
class Unseen:
    """An image, and the result.json of a bundle that never saw its patient."""

    sample: Sample
    result: dict[str, Any]

    def probabilities(self, finding: str) -> list[float]:
        return [it["probability"] for it in self.result["objects"] if it["finding"] == finding]

    def score(self, finding: str) -> float:
        return max(self.probabilities(finding), default=0.0)

    def flags(self, thresholds: dict[str, float]) -> int:
        """How many objects reach their finding's threshold."""
        each = thresholds.items()
        return sum(it >= least for name, least in each for it in self.probabilities(name))

    @property
    def tissue_mm2(self) -> float:
        return float(self.result["coverage"]["tissue_mm2"])

    @property
    def is_whole_slide(self) -> bool:
        """A field is none, even if it was written as DICOM."""
        return self.sample.is_slide and self.tissue_mm2 > _LARGEST_FIELD_MM2

    @property
    def limits(self) -> dict[str, Any]:
        return dict(self.result["coverage"].get("limits", {}))


def analyse(
    program: Program, bundle: Path, samples: Sequence[Sample], spacing_um: float, scratch: Path
) -> list[Unseen]:
    """Without the limits, which would withhold the very scores that are needed."""
    if not samples:
        return []
    draft = Path(shutil.copytree(bundle, scratch / "bundle"))
    manifest = Manifest(draft)
    stated = dict(manifest.document.get("limits", {}).get("novelty", {}))
    manifest.drop_guards()
    if any(stage.get("novelty") for stage in manifest.stages):
        # Nothing exceeds it, and each result then states its slide's novelty.
        manifest.document["limits"] = {"novelty": stated | {"max": 1.0}}
    manifest.save(draft)
    analysed = analysis.analyse(program, draft, samples, spacing_um, scratch / "analysed")
    found = [Unseen(it, result) for it, (_, result) in zip(samples, analysed, strict=True)]
    # A field may hold too little tissue for its novelty to be judged, which is then its one gap.
    failed = [
        f"{it.sample.name}: {it.result['reason']}"
        for it in found
        if it.result["score"] is None
        and it.result["coverage"]["gap_count"] > it.limits.get("exceeded", False)
    ]
    if failed:
        raise Refusal("\n".join(["validation slides were not assessed:", *failed]))
    return found
