"""Measures a bundle the way it will be used: DICOM slides in, `fimbria analyze`, results out."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path

import highdicom
import numpy as np
from numpy.typing import NDArray

from . import slides
from .errors import Refusal
from .fields import Field
from .figures import Figures, Observation, summarise
from .recipe import Data


def run(
    command: Sequence[str], fields: Sequence[Field], data: Data, area: str, out: Path
) -> Figures:
    """Writes `out/slides`, has `command` analyse them into `out/results`, and scores those."""
    if out.exists() and any(out.iterdir()):
        raise Refusal(f"{out} is not empty, and older results would mix with the new ones")
    (out / "slides").mkdir(parents=True)
    by_container = {_container(index, field): field for index, field in enumerate(fields)}
    for container, field in by_container.items():
        slides.write(out / "slides" / f"{container}.dcm", field.image, data.spacing_um, container)
    arguments = [*command, str(out / "slides"), "--out", str(out / "results")]
    # Its line for each slide would bury the figures. Progress and errors go to stderr.
    with (out / "analyze.log").open("wb") as log:
        status = subprocess.run(arguments, stdout=log, check=False).returncode
    if status != 0:
        raise Refusal(f"`{' '.join(arguments)}` exited with {status}: see {log.name}")
    return summarise(observe(out / "results", by_container, data, area))


def observe(results: Path, fields: dict[str, Field], data: Data, area: str) -> list[Observation]:
    """One observation for each field. A field with no verdict is an error, and never dropped."""
    found = {}
    for path in results.glob("*/result.json"):
        result = json.loads(path.read_text(encoding="utf-8"))
        found[result["container_id"]] = path.parent, result
    observations = []
    for container, field in fields.items():
        if container not in found:
            raise Refusal(f"{results} holds no result for {field.name}")
        folder, result = found[container]
        if result["verdict"] not in ("suspicious", "not_suspicious"):
            raise Refusal(
                f"{field.name} is {result['verdict']}: {result['reason'] or 'no verdict'}"
            )
        mask = _mask(folder / f"seg-{area}.0.dcm", field)
        observations.append(
            Observation(
                case=field.case,
                group=field.group,
                positive=field.group in data.positive,
                score=result["score"],
                best_object=max((o["probability"] for o in result["objects"]), default=0.0),
                suspicious=result["verdict"] == "suspicious",
                true_area=int(field.mask.sum()),
                found_area=int(mask.sum()),
                shared_area=int((mask & field.mask).sum()),
            )
        )
    return observations


def _container(index: int, field: Field) -> str:
    """Unique, since one name can occur in two folders, and within DICOM's 64 characters."""
    return f"{index:04}-{Path(field.name).name}"[:64]


def _mask(path: Path, field: Field) -> NDArray[np.bool_]:
    if not path.is_file():
        raise Refusal(f"{path} does not exist: has the bundle a finding of that name?")
    segmentation = highdicom.seg.segread(path)
    mask: NDArray[np.bool_] = segmentation.get_total_pixel_matrix(combine_segments=True) > 0
    if mask.shape != field.mask.shape:
        raise Refusal(f"{path} is {mask.shape}, and {field.name} is {field.mask.shape}")
    return mask
