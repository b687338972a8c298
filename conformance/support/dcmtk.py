"""DCMTK's echoscu, storescu and storescp, on loopback."""

import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset, dcmread
from pydicom.uid import Comprehensive3DSRStorage

from support.needs import loopback_only, tool
from support.processes import LOOPBACK, free_port, server, wait_for

Done = subprocess.CompletedProcess[str]

ENVIRONMENT = os.environ | {"TCP_NODELAY": "1"}


def _call(name: str, port: int, calling: str, called: str, *arguments: object) -> Done:
    """Its `stdout` holds the whole log."""
    peer = ["-v", "-aet", calling, "-aec", called, LOOPBACK, str(port)]
    return subprocess.run(
        [tool(name, "dcmtk"), *peer, *map(str, arguments)],
        env=ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        text=True,
        timeout=300,
    )


def echoscu(port: int, calling: str = "PACS", called: str = "FIMBRIA") -> Done:
    return _call("echoscu", port, calling, called)


def storescu(
    port: int, paths: Iterable[Path], *options: str, calling: str = "PACS", called: str = "FIMBRIA"
) -> Done:
    """Sends on one association, proposing JPEG baseline unless `options` are given."""
    proposal = options or ("--propose-jpeg8",)
    return _call("storescu", port, calling, called, "--required", *proposal, *paths)


@dataclass(frozen=True)
class Archive:
    port: int
    folder: Path

    def paths(self) -> list[Path]:
        """The instances that have been received whole, in order of arrival."""
        names = (self.folder / "arrivals").read_text().split("\n")[:-1]
        return [self.folder / "received" / name for name in names]

    def datasets(self) -> list[Dataset]:
        return [dcmread(path) for path in self.paths()]

    def wait_for_reports(self, count: int = 1) -> list[Dataset]:
        """Everything received, once that holds so many reports."""

        def reports() -> int:
            headers = (dcmread(path, specific_tags=["SOPClassUID"]) for path in self.paths())
            return sum(header.SOPClassUID == Comprehensive3DSRStorage for header in headers)

        wait_for(lambda: reports() >= count, f"{count} reports at storescp")
        return self.datasets()


@contextmanager
def storescp(
    folder: Path, *options: str, port: int | None = None, ae_title: str = "PACS"
) -> Iterator[Archive]:
    """Accepts every transfer syntax that it knows, and stores the bytes as they came."""
    loopback_only()
    archive = Archive(port or free_port(), folder)
    (folder / "received").mkdir(parents=True, exist_ok=True)
    (folder / "arrivals").touch()
    command = [
        *(tool("storescp", "dcmtk"), "-v", "-aet", ae_title, "--accept-all", "--bit-preserving"),
        *("--output-directory", folder / "received", "--exec-sync"),
        *("--exec-on-reception", 'echo "#f" >> "$ARRIVALS"', *options, archive.port),
    ]
    variables = ENVIRONMENT | {"ARRIVALS": str(folder / "arrivals")}
    with server(command, archive.port, folder / "storescp.log", variables):
        yield archive
