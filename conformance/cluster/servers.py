"""The broker and the stores, which a test may kill and start again."""

import fnmatch
import json
import os
import shutil
from contextlib import closing, suppress
from http.client import HTTPConnection
from itertools import chain, count
from pathlib import Path
from typing import Any, Self
from xml.etree import ElementTree

from support.needs import conda_tool, loopback_only, tool
from support.processes import LOOPBACK, Daemon, free_port, is_listening, wait_for
from wire.certificates import Pki

ACCESS_KEY_ID, SECRET_ACCESS_KEY = "synthetic-key-id", "synthetic-secret-key"


class Broker(Daemon):
    """With `--trace` among its options, its log has every subject and payload."""

    def __init__(self, folder: Path, *options: object) -> None:
        super().__init__(folder)
        self.port = free_port()
        self.files = folder / "files"
        self.options = options
        self.settings: dict[str, Any] = {"url": f"nats://{LOOPBACK}:{self.port}"}

    def start(self) -> Self:
        place = ("--addr", LOOPBACK, "--port", self.port)
        queue = () if "--config" in self.options else ("--jetstream", "--store_dir", self.files)
        self.spawn([tool("nats-server", "nats-server"), *place, *queue, *self.options])
        wait_for(lambda: self.is_running() and is_listening(self.port), "the broker")
        return self

    def lose_files(self) -> None:
        shutil.rmtree(self.files)


class SeaweedFS(Daemon):
    """Anyone may read, so that the tests can look. With `pki` it has a port for TLS too."""

    def __init__(self, folder: Path, pki: Pki | None = None) -> None:
        super().__init__(folder)
        self.port, self.tls_port = free_port(), free_port()
        self.buckets = count()
        keys = [{"accessKey": ACCESS_KEY_ID, "secretKey": SECRET_ACCESS_KEY}]
        identities = [
            {"name": "fimbria", "credentials": keys, "actions": ["Read", "Write", "List"]},
            {"name": "anonymous", "actions": ["Read", "List"]},
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        (folder / "secret").write_text(SECRET_ACCESS_KEY + "\n")
        self.options: dict[str, object] = {
            "dir": folder,
            "ip": LOOPBACK,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1000,
            "volume.max": 1000,
            "volume.minFreeSpace": "100MiB",
            "s3": "true",
            "s3.config": folder / "s3.json",
            "s3.port": self.port,
            "s3.port.iceberg": 0,
            "s3.localSocket": folder / "s3.socket",
            "filer.localSocket": folder / "filer.socket",
        }
        for part in ("master", "volume", "filer", "s3"):
            self.options.setdefault(f"{part}.port", free_port())
            self.options[f"{part}.port.grpc"] = free_port()
        if pki:
            self.options |= {
                "s3.port.https": self.tls_port,
                "s3.cert.file": pki.pacs.certificate,
                "s3.key.file": pki.pacs.key,
                "s3.cacert.file": pki.authority.certificate,
                "s3.tlsVerifyClientCert": "true",
            }

    def start(self) -> Self:
        loopback_only()
        options = (f"-{name}={value}" for name, value in self.options.items())
        self.spawn([conda_tool("weed"), f"-logdir={self.folder}", "server", *options])
        wait_for(lambda: self.is_running() and is_listening(self.port), "SeaweedFS")
        return self

    def new_bucket(self) -> "Bucket":
        name = f"bucket-{next(self.buckets)}"
        filer = int(str(self.options["filer.port"]))
        request(filer, "POST", f"/buckets/{name}/")
        return Bucket(self, name)


class Bucket:
    def __init__(self, server: SeaweedFS, name: str) -> None:
        self.server = server
        self.name = name
        self.settings: dict[str, Any] = {
            "url": f"http://{LOOPBACK}:{server.port}",
            "bucket": name,
            "access_key_id": ACCESS_KEY_ID,
            "secret_access_key_file": str(server.folder / "secret"),
        }

    def listing(self) -> list[str]:
        return [key for key in self._keys() if is_of_a_job(key)]

    def is_marked(self) -> bool:
        return "fimbria/marker" in self._keys()

    def _keys(self) -> list[str]:
        """Those of unfinished multipart uploads too."""
        listings = (self.read(query) for query in ("?list-type=2", "?uploads"))
        found = (key for it in listings for key in ElementTree.fromstring(it).iterfind(".//{*}Key"))
        return [str(key.text) for key in found]

    def read(self, key: str) -> bytes:
        return request(self.server.port, "GET", f"/{self.name}/{key}")

    def fail(self) -> None:
        self.server.kill()

    def recover(self) -> None:
        self.server.start()


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.marker = path / "fimbria.marker"
        self.settings: dict[str, Any] = {"folder": str(path)}
        path.mkdir()

    def listing(self) -> list[str]:
        found = (Path(at, name) for at, _, names in os.walk(self.path) for name in names)
        return [str(path.relative_to(self.path)) for path in found if is_of_a_job(path.name)]

    def is_marked(self) -> bool:
        return self.marker.exists()

    def read(self, key: str) -> bytes:
        return (self.path / key).read_bytes()

    def fail(self) -> None:
        self.path.rename(self.path.with_suffix(".away"))

    def recover(self) -> None:
        """As a mount does, it hides what is there, such as a worker's probe."""
        with suppress(FileNotFoundError):
            self.path.rename(self.path.with_suffix(".hidden"))
        self.path.with_suffix(".away").rename(self.path)


def paths_named(pattern: str, folder: Path) -> list[Path]:
    """`rglob` fails if a folder is removed while it looks."""
    walk = os.walk(folder)
    return [Path(at, it) for at, *names in walk for it in fnmatch.filter(chain(*names), pattern)]


def contents(folder: Path) -> list[bytes]:
    """Of the files at any depth, some of which may be removed meanwhile."""
    found = []
    for path in paths_named("*", folder):
        with suppress(FileNotFoundError, IsADirectoryError):
            found.append(path.read_bytes())
    return found


def is_of_a_job(key: str) -> bool:
    """Neither the marker, nor a probe's few bytes that come and go."""
    return not key.rpartition("/")[2].startswith(("probe", "marker", "fimbria.marker"))


def request(port: int, method: str, path: str) -> bytes:
    with closing(HTTPConnection(LOOPBACK, port, timeout=120)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        content = response.read()
    assert response.status < 300, f"{method} {path}: {response.status} {content!r}"
    return content
