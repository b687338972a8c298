"""A real Orthanc, driven through its REST API."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from pydicom import Dataset, dcmread

from support.needs import REPOSITORY, loopback_only, tool, unavailable
from support.processes import LOOPBACK, free_port, server

# The recipe that users get. It sends each slide instance on to the modality named "fimbria".
ROUTE_SLIDES = (REPOSITORY / "deploy" / "orthanc" / "route-to-fimbria.lua").read_text()


def dicomweb_plugin() -> str:
    path = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
    if not path.exists():
        unavailable(f"{path} is missing: install Debian's orthanc-dicomweb")
    return str(path)


@dataclass(frozen=True)
class Orthanc:
    dicom_port: int
    http_port: int

    def request(self, method: str, path: str, body: bytes | None = None) -> bytes:
        with closing(HTTPConnection(LOOPBACK, self.http_port, timeout=120)) as connection:
            connection.request(method, path, body)
            response = connection.getresponse()
            content = response.read()
        assert response.status == 200, f"{method} {path}: {response.status} {content!r}"
        return content

    def get(self, path: str) -> Any:
        return json.loads(self.request("GET", path))

    def post(self, path: str, body: object) -> Any:
        return json.loads(self.request("POST", path, json.dumps(body).encode()))

    def upload(self, path: Path) -> None:
        self.request("POST", "/instances", path.read_bytes())

    def instances(self, modality: str) -> list[Dataset]:
        found = self.post("/tools/find", {"Level": "Instance", "Query": {"Modality": modality}})
        return [dcmread(io.BytesIO(self.request("GET", f"/instances/{id}/file"))) for id in found]


@contextmanager
def orthanc(
    folder: Path,
    node_port: int | None = None,
    lua: str = "",
    dicom_port: int | None = None,
    settings: Mapping[str, object] | None = None,
) -> Iterator[Orthanc]:
    """Its AE title is PACS. It knows FIMBRIA at `node_port` as the modality "fimbria"."""
    loopback_only()
    peer = Orthanc(dicom_port or free_port(), free_port())
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "route.lua").write_text(lua)
    configuration = {
        "StorageDirectory": str(folder / "storage"),
        "IndexDirectory": str(folder / "storage"),
        "DicomAet": "PACS",
        "DicomPort": peer.dicom_port,
        "HttpPort": peer.http_port,
        "RemoteAccessAllowed": False,
        "DicomModalities": {"fimbria": ["FIMBRIA", LOOPBACK, node_port]} if node_port else {},
        "LuaScripts": [str(folder / "route.lua")],
        "Plugins": [],
        **(settings or {}),
    }
    (folder / "orthanc.json").write_text(json.dumps(configuration))
    command = [tool("Orthanc", "orthanc"), folder / "orthanc.json"]
    # Orthanc opens its DICOM port before its HTTP port.
    with server(command, peer.http_port, folder / "orthanc.log"):
        yield peer
