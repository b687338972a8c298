"""Reads the bundle to tune, and writes others like it."""

import hashlib
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from ..errors import Refusal

Table = dict[str, Any]

MANIFEST = "bundle.toml"


@dataclass(frozen=True)
class Bundle:
    """One that `fimbria` has accepted, so its keys need no further check."""

    folder: Path
    document: tomlkit.TOMLDocument

    @classmethod
    def read(cls, folder: Path) -> "Bundle":
        return cls(folder, tomlkit.parse((folder / MANIFEST).read_text(encoding="utf-8-sig")))

    @property
    def manifest(self) -> Table:
        return deepcopy(self.document.unwrap())

    @property
    def stages(self) -> list[Table]:
        return [{"margin": 0, "overlap": 0} | stage for stage in self.manifest["stage"]]

    def network(self, stage: Table) -> bytes:
        onnx_file: bytes = (self.folder / stage["file"]).read_bytes()
        if hashlib.sha256(onnx_file).hexdigest() != stage["sha256"].lower():
            raise Refusal(f"{self.folder / stage['file']} does not have the sha256 of its stage")
        return onnx_file

    def write_tuned(
        self, folder: Path, version: str, networks: Mapping[str, tuple[int, bytes]]
    ) -> None:
        """With each stage's new window and file. All else stays, the comments too."""
        document: Any = tomlkit.parse(self.document.as_string())
        document["version"] = version
        names = [Path(stage["file"]).name.lower() for stage in document["stage"]]
        for number, stage in enumerate(document["stage"]):
            stage["window"], onnx_file = networks[stage["name"]]
            shared = len(set(names)) < len(names)
            name = f"stage-{number + 1}.onnx" if shared else Path(stage["file"]).name
            stage.update(store(folder, name, onnx_file))
        if pin := document.get("known_answer"):
            store(folder, pin["file"], (self.folder / pin["file"]).read_bytes())
        (folder / MANIFEST).write_text(tomlkit.dumps(document), encoding="utf-8")


def store(folder: Path, name: str, content: bytes) -> Table:
    """Writes a file of a bundle, and returns the keys that pin it."""
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content)
    return {"file": name, "sha256": hashlib.sha256(content).hexdigest()}
