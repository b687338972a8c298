"""A bundle.toml on its way to new weights. It keeps its words and comments."""

import hashlib
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from ..errors import Refusal
from ..files import replacing

FILE = "bundle.toml"
_STAGE_KEYS = {"name", "file", "spacing_um", "window", "classes"}


class Manifest:
    """Only what export changes is checked here. `fimbria` checks the rest."""

    def __init__(self, folder: Path) -> None:
        path = folder / FILE
        try:
            self.document = tomlkit.parse(path.read_text(encoding="utf-8-sig"))
        except (TOMLKitError, UnicodeDecodeError) as error:
            raise Refusal(f"{path} is not TOML in UTF-8: {error}") from error
        self.stages: list[dict[str, Any]] = self.document.get("stage", [])
        if not isinstance(self.stages, list) or not self.stages:
            raise Refusal(f"{path} has no [[stage]]")
        for stage in self.stages:
            if missing := _STAGE_KEYS - set(stage):
                raise Refusal(f"{path}: a stage lacks {sorted(missing)}")
            if Path(stage["file"]).name != stage["file"]:
                raise Refusal(f"{path}: {stage['file']!r} is not a plain file name")

    def stage(self, name: str) -> dict[str, Any]:
        for stage in self.stages:
            if stage["name"] == name:
                return stage
        raise Refusal(f"the bundle has no stage {name!r}, only {[s['name'] for s in self.stages]}")

    def verdicts_stage(self) -> str | None:
        """The name of the stage that gives the score."""
        scored = self.document.get("verdict", {}).get("finding")
        findings = self.document.get("finding", [])
        return next((it.get("stage") for it in findings if it.get("name") == scored), None)

    def put(self, name: str, onnx: bytes, folder: Path, *, novelty: bool = False) -> None:
        """Gives a stage a file that takes RGB in 0..1 and returns probabilities."""
        stage = self.stage(name)
        with replacing(folder / stage["file"]) as partial:
            partial.write_bytes(onnx)
        stage["sha256"] = hashlib.sha256(onnx).hexdigest()
        for key in ("mean", "std", "activation", "novelty"):
            stage.pop(key, None)
        if novelty:
            stage["novelty"] = True
        self.drop_guards()

    def drop_guards(self) -> None:
        """They were measured on other weights, or on other slides.

        Calibration can't know which area a bundle that only measures can't do without, so that
        one stays, to be measured anew.
        """
        self.document.pop("known_answer", None)
        limits = self.document.get("limits", {})
        if "verdict" in self.document or "min_area" not in limits:
            self.document.pop("limits", None)
        for key in set(limits) - {"min_area"}:
            del limits[key]

    def save(self, folder: Path) -> None:
        with replacing(folder / FILE) as partial:
            partial.write_text(tomlkit.dumps(self.document), encoding="utf-8")
