"""pynetdicom as an archive that answers as it is told, and as a caller."""

import ssl
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pydicom import Dataset
from pydicom.uid import UID, Comprehensive3DSRStorage, ExplicitVRLittleEndian, SegmentationStorage
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.pdu import A_ASSOCIATE_RQ, P_DATA_TF
from pynetdicom.presentation import PresentationContext, build_context

from support.processes import LOOPBACK, free_port

VERIFICATION = UID("1.2.840.10008.1.1")
COMMITMENT = UID("1.2.840.10008.1.20.1")
COMMITMENT_INSTANCE = UID("1.2.840.10008.1.20.1.1")
RESULT_CLASSES = (SegmentationStorage, Comprehensive3DSRStorage)


@dataclass
class Archive:
    """Use it as `with Archive(...).running() as archive`."""

    classes: Sequence[str] = RESULT_CLASSES
    syntax: str = ExplicitVRLittleEndian
    max_pdu: int = 16384
    tls: ssl.SSLContext | None = None
    # The status for a C-STORE.
    answer: Callable[[Event], int] = lambda event: 0x0000
    # More of pynetdicom's event handlers.
    handlers: Sequence[Any] = ()
    port: int = field(default_factory=free_port)

    # Every C-STORE's data set, whatever the answer.
    received: list[Dataset] = field(default_factory=list)
    pdu_lengths: list[int] = field(default_factory=list)
    requests: list[Any] = field(default_factory=list)

    @contextmanager
    def running(self) -> Iterator["Archive"]:
        entity = AE("PACS")
        entity.maximum_pdu_size = self.max_pdu
        entity.add_supported_context(VERIFICATION)
        for uid in self.classes:
            entity.add_supported_context(uid, None if uid == COMMITMENT else self.syntax)
        handlers: list[Any] = [(evt.EVT_C_STORE, self._store), (evt.EVT_PDU_RECV, self._note)]
        handlers += self.handlers
        address = (LOOPBACK, self.port)
        entity.start_server(address, block=False, ssl_context=self.tls, evt_handlers=handlers)
        try:
            yield self
        finally:
            entity.shutdown()

    def _store(self, event: Event) -> int:
        dataset = event.dataset
        dataset.file_meta = event.file_meta
        self.received.append(dataset)
        return self.answer(event)

    def _note(self, event: Event) -> None:
        if isinstance(event.pdu, P_DATA_TF):
            self.pdu_lengths.append(event.pdu.pdu_length)
        elif isinstance(event.pdu, A_ASSOCIATE_RQ):
            self.requests.append(event.pdu.to_primitive())


@contextmanager
def associate(
    port: int,
    contexts: Sequence[PresentationContext] = (),
    calling: str = "PACS",
    called: str = "FIMBRIA",
    tls: ssl.SSLContext | None = None,
    **options: Any,
) -> Iterator[Association]:
    """Proposes Verification unless told otherwise. It may not be established."""
    entity = AE(calling)
    entity.acse_timeout = entity.dimse_timeout = entity.network_timeout = 120
    proposed = list(contexts) or [build_context(VERIFICATION)]
    tls_args = (tls, LOOPBACK) if tls else None
    association = entity.associate(LOOPBACK, port, proposed, called, tls_args=tls_args, **options)
    try:
        yield association
    finally:
        association.release()
