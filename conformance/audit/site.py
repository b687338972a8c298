"""Nodes that have done their work and stopped."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from node.harness import Node, destination
from node.pacs import Archive, send
from node.samples import CLEAR, LESION_AT_TOP, small_bundle
from support.edits import everywhere
from support.needs import REPOSITORY
from support.processes import free_port
from support.slides import Slide, build_slide

FORMAT_1 = REPOSITORY / "conformance" / "node" / "format-1"
PATIENT = "Synthétique^Zoë"
SCANNER = "=1+1, Model ü; 2, 7"
CLASSES = [f"1.2.840.10008.5.1.4.1.1.{end}" for end in ("66.4", "88.34", "91.1", "7")]
FILES = ["report.dcm", "seg-aberrant.0.dcm", "probability-aberrant.0.dcm"]
EXTRA_FILES = ["annotations.dcm", "summary.dcm"]


@dataclass
class Site:
    """Its slides are `flagged`, `clear` and `coarse`, which is not assessed."""

    node: Node
    model: Path
    slides: dict[str, Slide]
    # The name of each slide's folder of results.
    folders: dict[str, str]

    def result(self, name: str, slide: str = "flagged") -> Path:
        return self.node.data / "results" / self.folders[slide] / name

    def results(self) -> list[Path]:
        return sorted(self.node.data.glob("results/*/*.dcm"))

    def copy(self, folder: Path) -> "Site":
        node = Node(folder, self.model, 0, destination=self.node.config["destination"])
        shutil.copytree(self.node.data, node.data)
        return Site(node, self.model, self.slides, self.folders)

    def audit(self, *arguments: object) -> tuple[int, Any]:
        """The exit code and the JSON, or the error."""
        done = self.node.command("audit", *arguments, "--json")
        return done.returncode, json.loads(done.stdout) if done.stdout else done.stderr


def change_ledger(site: Site, script: str) -> None:
    with closing(sqlite3.connect(site.node.data / "ledger.sqlite")) as database:
        database.executescript(script)


def work(folder: Path) -> Site:
    model = small_bundle(folder / "bundle")
    kinds = ["segmentation", "annotations", "summary", "report"]
    scans = {"flagged": (LESION_AT_TOP, 1), "clear": (CLEAR, 1), "coarse": (CLEAR, 2)}
    slides = {}
    with Archive(classes=CLASSES) as archive:
        tables = {"destination": [destination(archive.port, results=kinds)]}
        with Node(folder / "node", model, archive.port, dicom={"settle_s": 1}, **tables) as node:
            for name, (drawing, spacing) in scans.items():
                levels = (1, 2) if name == "flagged" else (1,)
                options = {"levels": levels, "tile": (96, 96), "container_id": name}
                slide = build_slide(drawing.render(spacing), spacing, **options)
                everywhere(SpecificCharacterSet="ISO_IR 192", PatientName=PATIENT)(slide)
                if name == "flagged":
                    maker = {"Manufacturer": "=1+1", "ManufacturerModelName": "Model ü; 2"}
                    everywhere(DeviceSerialNumber="7", **maker)(slide)
                slides[name] = slide.save(folder / name)
                send(node.port, slide.paths[::-1])
            node.until(lambda view: view["reason"], slide=3)
            node.ask("rerun", 3)
            views = node.settled(3)
    folders = {view["container_id"]: Path(view["jobs"][-1]["folder"]).name for view in views}
    return Site(node, model, slides, folders)


def first_release(folder: Path) -> Site:
    """Slide 1 was delivered. Those of 2 and 3 are pending, since the destination stays down."""
    (model,) = (FORMAT_1 / "data" / "bundles").iterdir()
    node = Node(folder, model, free_port(), storage={"keep_pixels_days": 36500})
    shutil.copytree(FORMAT_1 / "data", node.data)
    with closing(sqlite3.connect(node.data / "ledger.sqlite")) as database:
        database.executescript((FORMAT_1 / "ledger.sql").read_text())
    with node:
        node.until(lambda view: view["status"] == "delivering", slide=3)
        flagged = Path(node.slides()[0]["jobs"][0]["folder"]).name
    return Site(node, model, {}, {"flagged": flagged})
