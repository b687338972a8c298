"""QIDO-RS and WADO-RS over files, on loopback, with an archive's usual faults on request."""

import json
import ssl
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from pydicom import Dataset, dcmread

from support.processes import LOOPBACK, free_port
from wire.services import serving

# A status, headers and a body.
Answer = tuple[int, dict[str, str], bytes]

LISTED = ["SOPClassUID", "SOPInstanceUID", "Manufacturer", "StudyInstanceUID", "SeriesInstanceUID"]
MULTIPART = {"Content-Type": 'multipart/related; type="application/dicom"; boundary=edge'}


def multipart(*parts: bytes) -> bytes:
    start = b"--edge\r\nContent-Type: application/dicom\r\n\r\n"
    return b"".join(start + part + b"\r\n" for part in parts) + b"--edge--"


@dataclass
class Service:
    # The most in one answer.
    page: int = 3
    # The most that a search finds, whatever its offset. Nothing says so.
    cap: int | None = None
    ignores: tuple[str, ...] = ()
    # Manufacturer is then no key, and is not returned.
    is_basic: bool = False
    # May replace the answer to a path.
    interfere: Callable[[str, Answer], Answer | None] = lambda _path, _answer: None
    token: str | None = None
    url: str = ""
    paths: list[str] = field(default_factory=list)
    held: dict[str, tuple[Dataset, bytes]] = field(default_factory=dict)

    def store(self, paths: Iterable[Path]) -> "Service":
        for path in paths:
            header = dcmread(path, specific_tags=[*LISTED, "Modality"])
            header.pop("SpecificCharacterSet", None)
            self.held[header.SOPInstanceUID] = (header, path.read_bytes())
        return self

    def answer(self, target: str) -> Answer:
        url = urlsplit(target)
        root, *steps = url.path.strip("/").split("/")
        named = dict(zip(steps[::2], steps[1::2], strict=False))
        within = [
            (header, content)
            for header, content in self.held.values()
            if named.get("studies", header.StudyInstanceUID) == header.StudyInstanceUID
            and named.get("series", header.SeriesInstanceUID) == header.SeriesInstanceUID
            and named.get("instances", header.SOPInstanceUID) == header.SOPInstanceUID
        ]
        if root != "web" or ("instances" in named and not within):
            return 404, {}, b""
        if "instances" in named:
            return 200, MULTIPART, multipart(within[0][1])
        query = {key: value for key, value in parse_qsl(url.query) if key not in self.ignores}
        if self.is_basic and "00080070" in query:
            return 400, {}, b""
        keys = {key: [value] for key, value in query.items() if key.startswith("0008")}
        found = [header.to_json_dict() for header, _ in within]
        found = [it for it in found if all(it[key]["Value"] == keys[key] for key in keys)]
        start = int(query.get("offset", 0))
        page = found[: self.cap][start : start + min(self.page, int(query["limit"]))]
        for attributes in page if self.is_basic else []:
            del attributes["00080070"]
        media_type = {"Content-Type": "application/dicom+json"}
        return (200, media_type, json.dumps(page).encode()) if page else (204, {}, b"")

    @contextmanager
    def running(self, tls: ssl.SSLContext | None = None) -> Iterator["Service"]:
        service, port = self, free_port()

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                service.paths.append(self.path)
                answer = service.answer(self.path)
                status, headers, body = service.interfere(self.path, answer) or answer
                if self.headers["Authorization"] != (service.token and f"Bearer {service.token}"):
                    status, headers, body = 401, {}, b""
                self.send_response(status)
                for name, value in ({"Content-Length": str(len(body))} | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                pass

        self.url = f"{'https' if tls else 'http'}://{LOOPBACK}:{port}/web"
        with serving(port, tls, lambda link: Handler(link, (LOOPBACK, 0), None)):
            yield self
