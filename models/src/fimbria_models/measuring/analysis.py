"""Analyses samples the way they will be in use: DICOM slides in, `fimbria analyze`, results out."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import highdicom
import numpy as np
from numpy.typing import NDArray

from ..annotations.regions import Box
from ..data import slide_list
from ..data.sample import Sample
from ..data.slides import SlidePicture
from ..errors import Refusal
from ..labels import OTHER, UNLABELLED
from ..program import Program
from . import dicom
from .figures import Areas, Observation


def as_slides(samples: Sequence[Sample], spacing_um: float, folder: Path) -> list[Path]:
    """Each sample's DICOM slide. Those of fields are written into `folder`."""
    paths = []
    for sample in samples:
        if isinstance(sample.picture, SlidePicture):
            paths.append(sample.picture.path)
            continue
        folder.mkdir(parents=True, exist_ok=True)
        paths.append(folder / f"{sample.name}.dcm")
        rgb = sample.picture.read(Box(0, 0, *sample.picture.size))
        own_um = sample.panel.spacing_um if sample.panel else spacing_um
        dicom.write(paths[-1], rgb, own_um, _container(sample))
    return paths


def write_labels(path: Path, samples: Sequence[Sample]) -> None:
    """For `fimbria evaluate`."""
    rows = [
        {"case": sample.patient}
        | sample.groupings
        | {"slide": _identifier(sample), "label": str(int(sample.positive))}
        for sample in samples
    ]
    slide_list.write(path, rows)


def refuse_used(out: Path) -> None:
    if out.exists() and any(out.iterdir()):
        raise Refusal(f"{out} is not empty, and older results would mix with the new ones")


def analyse(
    program: Program, bundle: Path, samples: Sequence[Sample], spacing_um: float, out: Path
) -> list[tuple[Path, dict[str, Any]]]:
    """Each sample's folder under `out/results`, and the result.json in it."""
    refuse_used(out)
    # A slide may be a sample of several panels.
    slides = dict.fromkeys(it.absolute() for it in as_slides(samples, spacing_um, out / "slides"))
    options = ["--model", bundle, "--out", out / "results", *program.engine_options()]
    # It exits with 1 where a slide was not assessed, which the results say too.
    log = program.run("analyze", *slides, *options, accept=(0, 1))
    (out / "analyze.log").write_text(log, encoding="utf-8")
    found = {}
    for path in (out / "results").glob("*/result.json"):
        result = json.loads(path.read_bytes())
        found[result["series_uid"]] = found[result["container_id"]] = path.parent, result
    if missing := [sample.name for sample in samples if _identifier(sample) not in found]:
        raise Refusal(f"{out / 'results'} holds no result for {', '.join(missing)}")
    return [found[_identifier(sample)] for sample in samples]


def observe(sample: Sample, folder: Path, result: dict[str, Any], area: str | None) -> Observation:
    """`area` names the finding that a field's mask shows."""
    if result["verdict"] == "measured":
        raise Refusal("the bundle has no [verdict], so it gives no score to measure")
    assessed = result["verdict"] != "not_assessed"
    areas = None
    if assessed and area and sample.mask is not None:
        known = sample.mask != UNLABELLED
        true = known & (sample.mask != sample.vocabulary.codes[OTHER])
        found = known & _mask(folder / f"seg-{area}.0.dcm")
        areas = Areas(int(true.sum()), int(found.sum()), int((true & found).sum()))
    return Observation(
        name=sample.name,
        patient=sample.patient,
        positive=sample.positive,
        score=result["score"] if assessed else None,
        suspicious=result["verdict"] == "suspicious",
        withheld=not result["coverage"]["full"],
        reason=result["reason"],
        areas=areas,
    )


def _container(sample: Sample) -> str:
    """DICOM allows 64 characters."""
    return sample.name[-64:]


def _identifier(sample: Sample) -> str:
    if isinstance(sample.picture, SlidePicture):
        return str(sample.picture.about["series_uid"])
    return _container(sample)


def _mask(path: Path) -> NDArray[np.bool_]:
    if not path.is_file():
        raise Refusal(f"{path} does not exist: has the bundle a finding of that name?")
    segmentation = highdicom.seg.segread(path)
    mask: NDArray[np.bool_] = segmentation.get_total_pixel_matrix(combine_segments=True) > 0
    return mask
