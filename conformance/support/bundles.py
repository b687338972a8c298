"""Writes bundles for the drawn slides.

    write_bundle(folder, lesion={"overlap": 0.5, "within": None}, verdict={"threshold": 0.95})

Each keyword changes the keys of one table of the default bundle; None removes a key or the table.
"""

import hashlib
from pathlib import Path
from typing import Any

import tomlkit

from support import networks

Table = dict[str, Any]

# Between any two values that the networks give, so that rounding never decides a pixel.
PIXEL_THRESHOLD = 0.2001


def _stage(name: str, network: bytes, classes: list[str]) -> Table:
    geometry = {"spacing_um": 1.0, "window": 128, "margin": 16}
    return {"name": name, "network": network, **geometry, "classes": classes}


def _finding(name: str, kind: str, stage: str) -> Table:
    code = {"value": name.upper(), "scheme": "99FIMBRIA", "meaning": f"Drawn {name}"}
    limits = {"pixel_threshold": PIXEL_THRESHOLD, "min_area_um2": 100} if kind == "objects" else {}
    return {"name": name, "kind": kind, "stage": stage, "class": name, **limits, "code": code}


def default_tables() -> dict[str, Table]:
    gate = {"stage": "epithelium", "class": "epithelium", "above": 0.5}
    return {
        "top": {
            "format": 1,
            "name": "drawn",
            "version": "1.0.0",
            "intended_use": "Tests only. Reads the colours of drawn slides.",
        },
        "epithelium": _stage("epithelium", networks.epithelium(), networks.EPITHELIUM_CLASSES),
        "lesion": _stage("lesion", networks.lesion(), networks.LESION_CLASSES) | {"within": gate},
        "area": _finding("epithelium", "area", "epithelium"),
        "aberrant": _finding("aberrant", "objects", "lesion"),
        "invasive": _finding("invasive", "objects", "lesion"),
        "verdict": {
            "finding": "aberrant",
            "threshold": 0.3,
            "also": [{"finding": "invasive", "threshold": 0.5}],
        },
    }


def write_bundle(folder: Path, **changes: Table | None) -> Path:
    """The tables are those of `default_tables`. A stage's "network" is its ONNX file's bytes."""
    tables = default_tables()
    for name, change in changes.items():
        table = tables.pop(name)
        if change is not None:
            tables[name] = {key: it for key, it in (table | change).items() if it is not None}
    folder.mkdir(parents=True, exist_ok=True)
    stages = [tables[name] for name in ("epithelium", "lesion") if name in tables]
    for stage in stages:
        network = stage.pop("network")
        stage.setdefault("file", f"{stage['name']}.onnx")
        stage.setdefault("sha256", hashlib.sha256(network).hexdigest())
        (folder / stage["file"]).write_bytes(network)
    findings = [tables[name] for name in ("area", "aberrant", "invasive") if name in tables]
    manifest = tables["top"] | {"stage": stages, "finding": findings}
    if "verdict" in tables:
        manifest["verdict"] = tables["verdict"]
    (folder / "bundle.toml").write_text(tomlkit.dumps(manifest), encoding="utf-8")
    return folder
