"""A relay that stalls, and a STOW-RS service and a syslog collector that record what comes."""

import json
import math
import select
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from email.parser import BytesParser
from http.server import BaseHTTPRequestHandler
from io import BytesIO
from typing import Any

from pydicom import Dataset, dcmread

from support.processes import LOOPBACK, free_port

# A status, and either a Store Instances Response or headers to send with no body.
Answer = tuple[int, Dataset | dict[str, str]]


def receipt(instance: Dataset, failure: int | None = None, warning: int | None = None) -> Dataset:
    item, response = Dataset(), Dataset()
    item.ReferencedSOPClassUID = instance.SOPClassUID
    item.ReferencedSOPInstanceUID = instance.SOPInstanceUID
    if warning:
        item.WarningReason = warning
    if failure:
        item.FailureReason = failure
    setattr(response, "FailedSOPSequence" if failure else "ReferencedSOPSequence", [item])
    return response


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True


@contextmanager
def serving(
    port: int, tls: ssl.SSLContext | None, serve: Callable[[socket.socket], object]
) -> Iterator[None]:
    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with suppress(OSError):
                link = tls.wrap_socket(self.request, server_side=True) if tls else self.request
                with link:
                    serve(link)

    with _Server((LOOPBACK, port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


@contextmanager
def stalling_relay(to_port: int, after_bytes: int) -> Iterator[int]:
    """Gives its port. It stops reading after so many bytes, on its first connection only."""
    port, limits, ended = free_port(), [after_bytes], threading.Event()

    def relay(near: socket.socket) -> None:
        left = limits.pop() if limits else math.inf
        with socket.create_connection((LOOPBACK, to_port)) as far:
            while left > 0:
                source = select.select([near, far], [], [])[0][0]
                if not (data := source.recv(4096)):
                    return
                (far if source is near else near).sendall(data)
                left -= len(data)
            ended.wait()

    with serving(port, None, relay):
        try:
            yield port
        finally:
            ended.set()


@dataclass
class StowService:
    answer: Callable[[Dataset], Answer] = lambda instance: (200, receipt(instance))
    tls: ssl.SSLContext | None = None
    port: int = field(default_factory=free_port)
    # The path and the headers of each request, and the instances in all of them.
    requests: list[tuple[str, Message]] = field(default_factory=list)
    received: list[Dataset] = field(default_factory=list)

    @property
    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://{LOOPBACK}:{self.port}/dicom-web"

    @contextmanager
    def running(self) -> Iterator["StowService"]:
        class Handler(BaseHTTPRequestHandler):
            do_POST = lambda request: self._post(request)  # noqa: E731

        no_server: Any = None
        with serving(self.port, self.tls, lambda link: Handler(link, (LOOPBACK, 0), no_server)):
            yield self

    def _post(self, request: BaseHTTPRequestHandler) -> None:
        body = request.rfile.read(int(request.headers["Content-Length"]))
        self.requests.append((request.path, request.headers))
        head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
        parts: list[Any] = list(BytesParser().parsebytes(head + body).walk())[1:]
        answer: Answer = (400, {})
        for part in parts:
            assert part.get_content_type() == "application/dicom"
            self.received.append(dcmread(BytesIO(part.get_payload(decode=True))))
            answer = self.answer(self.received[-1])
        status, content = answer
        headers, reply = {"Content-Type": "application/dicom+json"}, b""
        if isinstance(content, Dataset):
            reply = json.dumps(content.to_json_dict()).encode()
        else:
            headers = content
        request.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(reply))}).items():
            request.send_header(name, value)
        request.end_headers()
        request.wfile.write(reply)


@dataclass
class Collector:
    """Reads the frames of RFC 5425: a length, a space, and so many bytes."""

    tls: ssl.SSLContext | None = None
    port: int = field(default_factory=free_port)
    messages: list[bytes] = field(default_factory=list)
    _links: list[socket.socket] = field(default_factory=list)

    @contextmanager
    def running(self) -> Iterator["Collector"]:
        with serving(self.port, self.tls, self._read):
            yield self
        while self._links:
            with suppress(OSError):
                self._links.pop().shutdown(socket.SHUT_RDWR)

    def _read(self, link: socket.socket) -> None:
        self._links.append(link)
        with link.makefile("rb") as stream:
            length = b""
            while byte := stream.read(1):
                if byte == b" ":
                    self.messages.append(stream.read(int(length)))
                    length = b""
                else:
                    length += byte
