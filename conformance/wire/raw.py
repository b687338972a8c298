"""A DICOM sender whose bytes pynetdicom encodes, and which the test sends as it likes."""

import select
import socket
import struct
from io import BytesIO
from pathlib import Path

from pydicom import Dataset
from pydicom.uid import UID, VLWholeSlideMicroscopyImageStorage
from pynetdicom.dsutils import decode, encode, split_dataset
from pynetdicom.pdu import A_ASSOCIATE_RQ
from pynetdicom.pdu_primitives import (
    A_ASSOCIATE,
    ImplementationClassUIDNotification,
    MaximumLengthNotification,
)
from pynetdicom.presentation import build_context

from support.processes import LOOPBACK

ACCEPT, REJECT, P_DATA, ABORT = 2, 3, 4, 7
ABORT_PDU = bytes([ABORT, 0, 0, 0, 0, 4, 0, 0, 0, 0])
JPEG = "1.2.840.10008.1.2.4.50"


def connect(port: int, source: str = LOOPBACK) -> socket.socket:
    return socket.create_connection((LOOPBACK, port), timeout=120, source_address=(source, 0))


def association_request(calling: str = "PACS", called: str = "FIMBRIA") -> bytes:
    """For JPEG slides, as context 1."""
    request = A_ASSOCIATE()
    request.application_context_name = UID("1.2.840.10008.3.1.1.1")
    request.calling_ae_title, request.called_ae_title = calling, called
    context = build_context(VLWholeSlideMicroscopyImageStorage, JPEG)
    context.context_id = 1
    request.presentation_context_definition_list = [context]
    implementation = ImplementationClassUIDNotification()
    implementation.implementation_class_uid = UID("2.25.1")
    request.user_information = [MaximumLengthNotification(), implementation]
    return A_ASSOCIATE_RQ(request).encode()


def associate(port: int) -> socket.socket:
    link = connect(port)
    link.sendall(association_request())
    assert read_pdu(link)[0] == ACCEPT
    return link


def read_pdu(link: socket.socket) -> tuple[int | None, bytes]:
    """Its type and body. The type is None once the node has hung up."""
    with link.makefile("rb", buffering=0) as stream:
        try:
            header = stream.read(6)
        except ConnectionResetError:
            header = b""
        if not header:
            return None, b""
        kind, length = struct.unpack(">BxI", header)
        body = b""
        while len(body) < length and (more := stream.read(length - len(body))):
            body += more
        return kind, body


def fragment(value: bytes, is_command: bool, is_last: bool) -> bytes:
    return struct.pack(">IBB", len(value) + 2, 1, is_command + 2 * is_last) + value


def pdu(*fragments: bytes) -> bytes:
    return struct.pack(">BxI", P_DATA, sum(map(len, fragments))) + b"".join(fragments)


def store_request(path: Path) -> tuple[bytes, bytes]:
    """A C-STORE's command set and data set."""
    meta, offset = split_dataset(path)
    command = Dataset()
    command.AffectedSOPClassUID = meta.MediaStorageSOPClassUID
    command.CommandField, command.MessageID, command.Priority = 1, 1, 0
    command.CommandDataSetType = 0
    command.AffectedSOPInstanceUID = meta.MediaStorageSOPInstanceUID
    command.CommandGroupLength = len(encode(command, True, True) or b"")
    return encode(command, True, True) or b"", path.read_bytes()[offset:]


def store_pdus(path: Path, max_pdu: int = 16384) -> list[bytes]:
    command, data = store_request(path)
    step = max_pdu - 6
    starts = range(0, len(data), step)
    pieces = (fragment(data[at : at + step], False, at == starts[-1]) for at in starts)
    return [pdu(fragment(command, True, True)), *map(pdu, pieces)]


def read_response(link: socket.socket) -> Dataset:
    kind, body = read_pdu(link)
    assert kind == P_DATA
    return decode(BytesIO(body[6:]), True, True)


def speaks(link: socket.socket) -> bool:
    """Whether a read would return at once."""
    return bool(select.select([link], [], [], 0)[0])
