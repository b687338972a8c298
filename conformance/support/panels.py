"""A drawn section with regions, structures and cells, and a bundle that reads it.

Red names the tissue type, green the structure and blue the cell, so each stage sees only its own.
The bundle has the paper's layout: an organ region at 4 µm gates two stages at 1 µm and one at 0.5.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit
from highdicom.ann import MicroscopyBulkSimpleAnnotations
from onnx import helper
from pydicom import Dataset

from support import networks
from support.drawing import GLASS, Box, Rgb

Table = dict[str, Any]

NOTHING = GLASS[0]
TISSUES = {f"tissue{n}": 230 - 40 * n for n in range(1, 6)}
STRUCTURES = {f"structure{n}": NOTHING - 44 * n for n in range(1, 6)}
CELLS = {f"cell{n}": NOTHING - 28 * n for n in range(1, 9)}
# Stained, but nearer to glass than to any tissue type, so the organ's stage leaves it out.
OTHER_ORGAN_RED = 228
NUCLEUS_RADIUS_UM = 3.0


@dataclass(frozen=True)
class Cell:
    name: str
    x: float
    y: float

    def lies_in(self, box: Box) -> bool:
        return 0 <= self.x - box.x < box.width and 0 <= self.y - box.y < box.height


@dataclass(frozen=True)
class Section:
    width_um: float
    height_um: float
    regions: dict[str, Box]
    other_organ: Box
    structures: Sequence[tuple[str, Box]]
    cells: Sequence[Cell]

    def render(self, spacing_um: float) -> Rgb:
        """A pixel takes the colour at its centre."""
        xs = (np.arange(round(self.width_um / spacing_um)) + 0.5) * spacing_um
        ys = (np.arange(round(self.height_um / spacing_um)) + 0.5) * spacing_um
        rgb = np.full((len(ys), len(xs), 3), NOTHING, np.uint8)

        def inside(box: Box) -> tuple[slice, slice]:
            rows = np.searchsorted(ys, [box.y, box.y + box.height])
            return slice(*rows), slice(*np.searchsorted(xs, [box.x, box.x + box.width]))

        rgb[*inside(self.other_organ), networks.RED] = OTHER_ORGAN_RED
        for name, box in self.regions.items():
            rgb[*inside(box), networks.RED] = TISSUES[name]
        for name, box in self.structures:
            rgb[*inside(box), networks.GREEN] = STRUCTURES[name]
        radius = NUCLEUS_RADIUS_UM
        for cell in self.cells:
            rows, columns = inside(Box(cell.x - radius, cell.y - radius, 2 * radius, 2 * radius))
            disc = np.hypot(xs[columns] - cell.x, ys[rows, None] - cell.y) < radius
            rgb[rows, columns, networks.BLUE][disc] = CELLS[cell.name]
        return rgb

    def cells_in(self, name: str, *regions: str) -> list[Cell]:
        """Those of one class in these regions, or in the whole organ."""
        boxes = [self.regions[region] for region in regions or self.regions]
        return [it for it in self.cells if it.name == name and any(map(it.lies_in, boxes))]

    def structures_of(self, name: str) -> list[Box]:
        """Those inside the organ."""
        own = (box for kind, box in self.structures if kind == name)
        return [box for box in own if box.y < self.other_organ.y]


def _section() -> Section:
    edges = [16, 208, 368, 592, 768, 976]
    regions = {
        name: Box(edges[n], 16, edges[n + 1] - edges[n], 448) for n, name in enumerate(TISSUES)
    }
    names = list(STRUCTURES)
    structures = [
        (names[n * 2 // 3 % 5], Box(28 + 188 * (n % 5), 28 + 144 * (n // 5), 152 + 4 * n % 24, 132))
        for n in range(14)
    ]
    # Multiples of 32 µm are seams of blocks or windows. Half of the nuclei are right on them.
    random = np.random.default_rng(8)
    cells = []
    for x, y in product(range(32, 976, 16), [*range(32, 464, 16), 512, 528]):
        shift_x, shift_y = random.uniform(-2, 2, 2) * random.integers(2)
        if x not in edges and random.random() < 0.7:
            cells.append(Cell(str(random.choice(list(CELLS))), x + shift_x, y + shift_y))
    other_organ = Box(16, 496, 960, 48)
    outside = (names[0], Box(100, 500, 60, 40))
    return Section(1000, 560, regions, other_organ, [*structures, outside], cells)


SECTION = _section()


def nearest_level(channel: int, levels: Sequence[int], field: int = 1) -> bytes:
    """A class for each level of one channel, after one for glass. The answer is the mean over
    `field`² pixels. With a field of 1 a nucleus is a plateau."""
    centres = np.array([NOTHING, *levels]) / 255
    weights = np.zeros((len(centres), 3, 1, 1))
    steepness = 5000
    weights[:, channel, 0, 0] = 2 * steepness * centres
    node = helper.make_node
    nodes = [
        node("Conv", ["rgb", "weights", "biases"], ["logits"]),
        node("Softmax", ["logits"], ["sharp" if field > 1 else "probabilities"], axis=1),
    ]
    if field > 1:
        shape: Table = {"kernel_shape": [field] * 2, "pads": [field // 2] * 4}
        nodes.append(node("AveragePool", ["sharp"], ["probabilities"], **shape))
    return networks.model(nodes, weights=weights, biases=-steepness * centres**2)


def finding(name: str, kind: str, stage: str, **keys: Any) -> Table:
    code = {"value": name.upper(), "scheme": "99FIMBRIA", "meaning": f"Drawn {name}"}
    return {"name": name, "kind": kind, "stage": stage, "class": name, "code": code} | keys


def write_stages(
    folder: Path, stages: Sequence[Table], findings: Sequence[Table], **top: Any
) -> Path:
    """A stage's "network" is its ONNX file's bytes. Keys that are None are left out."""
    folder.mkdir(parents=True, exist_ok=True)
    written = []
    for stage in stages:
        file = f"{stage['name']}.onnx"
        (folder / file).write_bytes(stage["network"])
        pinned = {"file": file, "sha256": hashlib.sha256(stage["network"]).hexdigest()}
        keys = stage | pinned | {"network": None}
        written.append({key: value for key, value in keys.items() if value is not None})
    use = "Tests only. Reads the colours of drawn slides."
    manifest = {"format": 1, "name": "panels", "version": "1.0.0", "intended_use": use} | top
    manifest |= {"stage": written, "finding": list(findings)}
    (folder / "bundle.toml").write_text(tomlkit.dumps(manifest), encoding="utf-8")
    return folder


def write_panels(folder: Path, windows: Table | None = None, **changes: Table) -> Path:
    """`windows` changes the keys of every stage, and each keyword those of its own."""
    gate = {"stage": "organ", "class": "organ", "above": 0.5}

    def stage(name: str, spacing_um: float, channel: int, levels: dict[str, int]) -> Table:
        network = nearest_level(channel, list(levels.values()))
        keys: Table = {"name": name, "network": network, "classes": ["none", *levels]}
        keys |= {"spacing_um": spacing_um, "window": 128, "overlap": 0.5, "within": gate}
        return keys | (windows or {}) | changes.get(name, {})

    organ = stage("organ", 4.0, networks.RED, {"organ": max(TISSUES.values())})
    stages = [
        organ | {"within": None},
        stage("tissue", 1.0, networks.RED, TISSUES),
        stage("structure", 1.0, networks.GREEN, STRUCTURES),
        stage("cell", 0.5, networks.BLUE, CELLS),
    ]
    objects = {"pixel_threshold": 0.5, "min_area_um2": 600}
    points = {"pixel_threshold": 0.5, "min_distance_um": 4.0}
    findings = [
        *(finding(name, "area", "tissue") for name in TISSUES),
        *(finding(name, "objects", "structure", **objects) for name in STRUCTURES),
        *(finding(name, "points", "cell", **points) for name in CELLS),
    ]
    return write_stages(folder, stages, findings)


def points_of(annotations: Dataset) -> dict[str, np.ndarray]:
    """Rows of x and y in µm, as the slide was drawn, and the probability, by the finding's name.
    highdicom reads them, and the slide has the default corner."""
    found = {}
    for group in MicroscopyBulkSimpleAnnotations.from_dataset(annotations).get_annotation_groups():
        assert group.graphic_type.value == "POINT"
        x_mm, y_mm, _ = np.concatenate(group.get_graphic_data("3D")).astype(float).T
        _, probabilities, _ = group.get_measurements()
        columns = [(40 - y_mm) * 1000, (20 - x_mm) * 1000, probabilities[:, 0]]
        found[group.annotated_property_type.value.lower()] = np.column_stack(columns)
    return found
