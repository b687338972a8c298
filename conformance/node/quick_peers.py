"""A sender and an archive for runs of thousands of slides, where pynetdicom would take more time
than the node. They speak only as much of PS3.7 and PS3.8 as the node needs."""

import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from io import BufferedReader, BytesIO
from typing import Self

from pydicom import Dataset
from pydicom.uid import UID, VLWholeSlideMicroscopyImageStorage
from pynetdicom.dsutils import decode

from support.processes import LOOPBACK, free_port
from wire.raw import ABORT_PDU, ACCEPT, P_DATA, REJECT, association_request, connect

RELEASE_RQ, RELEASE_RP = 5, 6
CLASS, FIELD, MESSAGE, ANSWERED, PRIORITY = 0x0002, 0x0100, 0x0110, 0x0120, 0x0700
DATA_SET_TYPE, STATUS, INSTANCE = 0x0800, 0x0900, 0x1000
C_STORE, RESPONSE, NO_DATA_SET = 0x0001, 0x8000, 0x0101
PDU_BYTES = 16384
DOWN_S = 0.02

Command = dict[int, bytes]


def _short(number: int) -> bytes:
    return number.to_bytes(2, "little")


def _pdu(kind: int, body: bytes) -> bytes:
    return struct.pack(">BxI", kind, len(body)) + body


def _item(kind: int, body: bytes) -> bytes:
    return struct.pack(">BxH", kind, len(body)) + body


def _items(body: bytes) -> Iterator[tuple[int, bytes]]:
    while body:
        kind, length = struct.unpack_from(">BxH", body)
        yield kind, body[4 : 4 + length]
        body = body[4 + length :]


def _pdus(context: int, value: bytes, is_command: bool) -> bytes:
    pdus, step = [], PDU_BYTES - 6
    for start in range(0, len(value), step):
        piece, flags = value[start : start + step], is_command + 2 * (start + step >= len(value))
        pdus.append(_pdu(P_DATA, struct.pack(">IBB", len(piece) + 2, context, flags) + piece))
    return b"".join(pdus)


def _encode(command: Command) -> bytes:
    padded = ((tag, value + bytes(len(value) % 2)) for tag, value in sorted(command.items()))
    body = b"".join(struct.pack("<HHI", 0, tag, len(value)) + value for tag, value in padded)
    return struct.pack("<HHII", 0, 0, 4, len(body)) + body


def _decode(encoded: bytes) -> Command:
    command = {}
    while encoded:
        _, tag, length = struct.unpack_from("<HHI", encoded)
        command[tag], encoded = encoded[8 : 8 + length], encoded[8 + length :]
    return command


class _Released(ConnectionError):
    pass


class _Link:
    """Each method raises a `ConnectionError` once the association has ended."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection, self.send = connection, connection.sendall
        self._stream: BufferedReader = connection.makefile("rb")
        self._values = self._read_values()

    def read_pdu(self) -> tuple[int, bytes]:
        kind, length = struct.unpack(">BxI", self._read(6))
        return kind, self._read(length)

    def read_value(self) -> tuple[int, bytes]:
        """The next command set or data set, after its presentation context."""
        return next(self._values)

    def close(self) -> None:
        self._stream.close()
        self.connection.close()

    def _read(self, count: int) -> bytes:
        if len(content := self._stream.read(count)) < count:
            raise ConnectionError("the peer has hung up")
        return content

    def _read_values(self) -> Iterator[tuple[int, bytes]]:
        value = b""
        while True:
            kind, body = self.read_pdu()
            if kind != P_DATA:
                raise _Released if kind == RELEASE_RQ else ConnectionAbortedError
            while body:
                length, context, flags = struct.unpack_from(">IBB", body)
                value, body = value + body[6 : 4 + length], body[4 + length :]
                if flags & 2:
                    yield context, value
                    value = b""


@dataclass(frozen=True)
class Encoded:
    """An instance's data set, without file meta information."""

    uid: str
    content: bytes


class QuickSender:
    """Sends JPEG slides on one association, and opens another when that has broken."""

    def __init__(self, port: int) -> None:
        self._port, self._request = port, association_request()
        self._link: _Link | None = None

    def store(self, instance: Encoded) -> bool:
        """Whether the node has answered with Success."""
        command = {
            CLASS: VLWholeSlideMicroscopyImageStorage.encode(),
            FIELD: _short(C_STORE),
            MESSAGE: _short(1),
            PRIORITY: _short(0),
            DATA_SET_TYPE: _short(0),
            INSTANCE: instance.uid.encode(),
        }
        try:
            if not self._link:
                self._link = _Link(connect(self._port))
                self._link.send(self._request)
                if self._link.read_pdu()[0] != ACCEPT:
                    raise ConnectionRefusedError
            self._link.send(_pdus(1, _encode(command), True) + _pdus(1, instance.content, False))
            return _decode(self._link.read_value()[1])[STATUS] == _short(0)
        except ConnectionError:
            self.release()
            return False

    def release(self) -> None:
        if link := self._link:
            with suppress(ConnectionError):
                link.send(_pdu(RELEASE_RQ, bytes(4)))
                link.read_pdu()
            link.close()
        self._link = None


class Refusal(Enum):
    """Trouble at an archive that passes."""

    OUT_OF_RESOURCES = "status A700"
    PROCESSING_FAILURE = "status 0110"
    ABORT = "abort"
    UNANSWERED = "abort after storing"
    REJECTION = "association rejected"
    DOWN = "archive down"


@dataclass(frozen=True)
class Received(Encoded):
    sop_class_uid: str
    transfer_syntax: UID
    is_stored: bool

    def dataset(self) -> Dataset:
        return decode(BytesIO(self.content), self.transfer_syntax.is_implicit_VR, True)


class QuickArchive:
    """`refuse` is asked at each association for storage, with None, and then with each UID."""

    def __init__(self, refuse: Callable[[str | None], Refusal | None] = lambda _: None) -> None:
        self.port, self.refuse = free_port(), refuse
        self.arrivals: list[Received] = []
        self._listener = socket.socket()
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._listener.bind((LOOPBACK, self.port))
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def start(self) -> Self:
        self._listener.listen()
        self._thread.start()
        return self

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()

    def _serve(self) -> None:
        """One association at a time, as the node sends."""
        while True:
            try:
                link = _Link(self._listener.accept()[0])
            except OSError:
                return
            refusal = None
            with suppress(ConnectionError):
                try:
                    refusal = self._converse(link)
                except _Released:
                    link.send(_pdu(RELEASE_RP, bytes(4)))
            if refusal == Refusal.DOWN:
                # This keeps the port, and has connections refused.
                self._listener.shutdown(socket.SHUT_RDWR)
            link.close()
            if refusal == Refusal.DOWN:
                time.sleep(DOWN_S)
                self._listener.listen()

    def _converse(self, link: _Link) -> Refusal:
        """Returns the refusal that has ended the association, if the node has not."""
        request = link.read_pdu()[1]
        accepted, syntaxes = [], {}
        for kind, body in _items(request[68:]):
            if kind == 0x10:
                accepted.append(_item(kind, body))
            elif kind == 0x20:
                _, (_, syntax), *_ = _items(body[4:])
                syntaxes[body[0]] = UID(syntax.rstrip(b"\0").decode())
                accepted.append(_item(0x21, bytes([body[0], 0, 0, 0]) + _item(0x40, syntax)))
        if b"1.2.840.10008.5.1.4.1.1" in request and (refusal := self.refuse(None)):
            # Transient, for temporary congestion.
            link.send(_pdu(REJECT, bytes([0, 2, 3, 1])))
            return refusal
        user = _item(0x51, PDU_BYTES.to_bytes(4)) + _item(0x52, b"2.25.1")
        link.send(_pdu(ACCEPT, request[:68] + b"".join(accepted) + _item(0x50, user)))
        while True:
            context, encoded = link.read_value()
            command, refusal = _decode(encoded), None
            field = int.from_bytes(command[FIELD], "little")
            if field == C_STORE:
                uid, sop_class = (command[tag].rstrip(b"\0").decode() for tag in (INSTANCE, CLASS))
                content, refusal = link.read_value()[1], self.refuse(uid)
                is_stored = refusal in (None, Refusal.UNANSWERED)
                self.arrivals.append(
                    Received(uid, content, sop_class, syntaxes[context], is_stored)
                )
            statuses = {
                None: 0,
                Refusal.OUT_OF_RESOURCES: 0xA700,
                Refusal.PROCESSING_FAILURE: 0x110,
            }
            if refusal and refusal not in statuses:
                link.send(b"" if refusal == Refusal.DOWN else ABORT_PDU)
                return refusal
            response = {tag: command[tag] for tag in (CLASS, INSTANCE) if tag in command} | {
                FIELD: _short(field | RESPONSE),
                ANSWERED: command[MESSAGE],
                DATA_SET_TYPE: _short(NO_DATA_SET),
                STATUS: _short(statuses[refusal]),
            }
            link.send(_pdus(context, _encode(response), True))
