"""Storage Commitment, with the reports that Orthanc never sends."""

import threading

import pytest
from pydicom import Dataset, uid
from pynetdicom import build_context, build_role, evt
from pynetdicom.dimse_messages import N_ACTION_RSP

from node.harness import destination
from node.pacs import send
from support.processes import wait_for
from wire.archive import COMMITMENT, COMMITMENT_INSTANCE, RESULT_CLASSES, Archive, associate
from wire.ledger import audited, deliveries, holds_nothing, results, states, uids

NO_SUCH_INSTANCE = 0x0112


class Committer:
    """An archive that notes each request, and reports when it is told to."""

    def __init__(self, at_once=False):
        self.requests = []
        self.statuses = []
        handlers = [(evt.EVT_N_ACTION, self._note)]
        handlers += [(evt.EVT_DIMSE_SENT, self._report_at_once)] * at_once
        self.archive = Archive(classes=[*RESULT_CLASSES, COMMITMENT], handlers=handlers)
        self.destination = destination(self.archive.port, commitment=True)

    def _note(self, event):
        assert (event.action_type, event.request.RequestedSOPInstanceUID) == (
            1,
            COMMITMENT_INSTANCE,
        )
        self.requests.append(event.action_information)
        return 0, None

    def _report_at_once(self, event):
        if isinstance(event.message, N_ACTION_RSP):
            threading.Thread(target=self.report, args=[event.assoc, self.requests[-1]]).start()

    def request(self, number=1):
        return wait_for(lambda: self.requests[number - 1 :], "a request for commitment")[0]

    def report(self, association, request, lost=0):
        """The first `lost` instances are reported as failed."""
        items, report = list(request.ReferencedSOPSequence), Dataset()
        report.TransactionUID = request.TransactionUID
        report.ReferencedSOPSequence = items[lost:]
        report["ReferencedSOPSequence"].is_undefined_length = True
        for item in items:
            item.is_undefined_length_sequence_item = True
        for item in items[:lost]:
            item.FailureReason = NO_SUCH_INSTANCE
            report.FailedSOPSequence = items[:lost]
        kind = 2 if lost else 1
        response, _ = association.send_n_event_report(report, kind, COMMITMENT, COMMITMENT_INSTANCE)
        self.statuses.append(response.get("Status"))

    def call_back(self, node, request, lost=0, syntax=uid.ImplicitVRLittleEndian, calling="PACS"):
        role = [build_role(COMMITMENT, scp_role=True)]
        with associate(node.port, [build_context(COMMITMENT, syntax)], calling, ext_neg=role) as it:
            (context,) = it.accepted_contexts
            assert context.as_scp and not context.as_scu
            self.report(it, request, lost)
        return self.statuses[-1]


def test_a_report_on_the_same_association(new_node, slide):
    committer = Committer(at_once=True)
    patient = {"destination": [committer.destination], "delivery": {"commitment_s": 2}}
    with committer.archive.running(), new_node(**patient) as node:
        send(node.port, slide.paths)
        assert states(node) == {"committed"}
        asked = committer.requests[0].ReferencedSOPSequence
        assert [item.ReferencedSOPInstanceUID for item in asked] == uids(results(node))
        wait_for(lambda: 0 in committer.statuses, "the answer to the report")


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_what_the_archive_has_lost_is_sent_again(new_node, slide, syntax):
    committer = Committer()
    with committer.archive.running(), new_node(destination=[committer.destination]) as node:
        send(node.port, slide.paths)
        assert committer.call_back(node, committer.request(), lost=1, syntax=syntax) == 0
        assert committer.call_back(node, committer.request(2), syntax=syntax) == 0
        assert states(node) == {"committed"}
        written = results(node)
    assert committer.archive.received == [*written, written[0]]


def test_only_the_destination_that_was_asked_can_commit(new_node, slide):
    committer = Committer()
    tables = {"source": [{"ae_title": "SCANNER", "address": "127.0.0.1"}]}
    with (
        committer.archive.running(),
        new_node(destination=[committer.destination], **tables) as node,
    ):
        send(node.port, slide.paths, calling="SCANNER")
        request = committer.request()
        invented = Dataset.from_json(request.to_json())
        invented.TransactionUID = "2.25.1"
        assert committer.call_back(node, request, calling="SCANNER") != 0
        assert committer.call_back(node, invented) != 0
        assert node.slides()[0]["status"] == "delivering"
        assert committer.call_back(node, request) == 0
        assert {it["state"] for it in deliveries(node)} == {"committed"}


def test_a_destination_may_report_but_not_store(new_node, slide):
    tables = {"source": [{"ae_title": "SCANNER", "address": "127.0.0.1"}]}
    contexts = [build_context(uid.VLWholeSlideMicroscopyImageStorage, uid.JPEGBaseline8Bit)]
    with new_node(destination=[Committer().destination], **tables) as node:
        with associate(node.port, contexts) as association:
            assert association.send_c_store(slide.paths[0]).Status == 0x0124
        assert holds_nothing(node)


def test_an_archive_without_the_service_leaves_the_results_owed(new_node, slide):
    with (
        Archive().running() as archive,
        new_node(destination=[destination(archive.port, commitment=True)]) as node,
    ):
        send(node.port, slide.paths)
        assert (
            "does not offer Storage Commitment" in audited(node, "commitment_failed")[0]["detail"]
        )
        assert node.slides()[0]["status"] == "delivering"
