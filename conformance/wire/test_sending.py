"""The node as a requestor."""

import socket
import threading
from itertools import chain, repeat

import pytest
from pydicom import uid
from pynetdicom import evt

from node.pacs import send
from support.dcmtk import storescp
from support.processes import LOOPBACK, wait_for
from wire import raw
from wire.archive import Archive
from wire.ledger import audited, deliveries, results, states, uids
from wire.services import stalling_relay


@pytest.mark.parametrize("max_pdu", [4096, 16384, 1 << 20, 0])
def test_results_arrive_whole_under_each_pdu_limit(new_node, heavy_slide, max_pdu):
    with Archive(max_pdu=max_pdu).running() as archive, new_node(archive.port) as node:
        send(node.port, heavy_slide.paths)
        assert results(node) == archive.received
    assert archive.received[-1].Modality == "SR"
    assert len(archive.requests) == 2
    longest = max(archive.pdu_lengths)
    assert longest <= (max_pdu or longest)
    # The limit is used, not merely kept.
    assert longest > 0.9 * min(max_pdu or 1 << 16, 1 << 16)


def test_dcmtk_takes_results_in_its_smallest_pdus(new_node, heavy_slide, tmp_path):
    with storescp(tmp_path, "--max-pdu", "4096") as archive, new_node(archive.port) as node:
        send(node.port, heavy_slide.paths)
        assert results(node) == archive.wait_for_reports()


def test_an_archive_that_takes_only_implicit_vr_gets_the_same_values(new_node, slide, tmp_path):
    def values(dataset):
        return [(it.tag, None if it.VR == "SQ" else it.value) for it in dataset.iterall()]

    with storescp(tmp_path, "--implicit") as archive, new_node(archive.port) as node:
        send(node.port, slide.paths)
        written, received = results(node), archive.wait_for_reports()
    assert {it.file_meta.TransferSyntaxUID for it in received} == {uid.ImplicitVRLittleEndian}
    assert list(map(values, received)) == list(map(values, written))


# PS3.4 Table B.2-1, and PS3.7 C.3.
@pytest.mark.parametrize("status", [0xB000, 0xB006, 0xB007, 0x0107])
def test_a_warning_counts_as_stored(new_node, slide, status):
    with Archive(answer=lambda _: status).running() as archive, new_node(archive.port) as node:
        send(node.port, slide.paths)
        assert uids(results(node)) == uids(archive.received)
        assert all(
            it["state"] == "stored" and f"{status:X}" in it["note"] for it in deliveries(node)
        )


@pytest.mark.parametrize("status", [0xA900, 0xC001, 0x0122, 0x0110])
def test_a_failure_refuses_only_that_instance(new_node, slide, status):
    archive = Archive(answer=lambda event: status if event.dataset.Modality == "SEG" else 0)
    with archive.running(), new_node(archive.port) as node:
        send(node.port, slide.paths)
        *overlays, report = deliveries(node)
    assert {it["state"] for it in overlays} == {"refused"} and report["state"] == "stored"
    assert f"{status:04X}" in overlays[0]["note"]


def test_a_class_that_is_not_accepted_holds_nothing_else_back(new_node, slide):
    archive = Archive(classes=[uid.Comprehensive3DSRStorage])
    with archive.running(), new_node(archive.port) as node:
        send(node.port, slide.paths)
        *overlays, report = deliveries(node)
    assert all(
        it["state"] == "refused" and uid.SegmentationStorage in it["note"] for it in overlays
    )
    assert uids(archive.received) == [report["sop_instance_uid"]]


@pytest.mark.parametrize("fault", ["out of resources", "abort", "silence"])
def test_an_outage_is_tried_again_on_a_new_association(new_node, slide, fault):
    aborted, is_first = threading.Event(), chain([True], repeat(False))
    associations = []

    def answer(event):
        associations.append(event.assoc)
        if not next(is_first):
            return 0
        if fault == "abort":
            event.assoc.abort()
        if fault == "silence":
            assert aborted.wait(120)
        return 0xA700

    def note_abort(event):
        if event.data[0] == raw.ABORT:
            aborted.set()

    archive = Archive(answer=answer, handlers=[(evt.EVT_DATA_RECV, note_abort)])
    with archive.running(), new_node(archive.port, delivery={"timeout_s": 3}) as node:
        send(node.port, slide.paths)
        written = results(node)
        assert states(node) == {"stored"}
    assert archive.received == [written[0], *written]
    assert associations[0] not in associations[1:]
    assert aborted.is_set() or fault != "silence"


def test_an_archive_that_stalls_mid_message_gets_it_again_whole(new_node, heavy_slide):
    with (
        Archive().running() as archive,
        stalling_relay(archive.port, after_bytes=50_000) as port,
        new_node(port, delivery={"timeout_s": 3}) as node,
    ):
        send(node.port, heavy_slide.paths)
        assert results(node) == archive.received
        assert "timed out" in audited(node, "delivery_failed")[0]["detail"]


def test_a_port_that_never_answers_times_out(new_node, slide):
    with socket.create_server((LOOPBACK, 0)) as silent:
        port = silent.getsockname()[1]
        with new_node(port, delivery={"timeout_s": 0.5}) as node:
            send(node.port, slide.paths)
            assert "timed out" in audited(node, "delivery_failed")[0]["detail"]


def test_a_rejected_association_refuses_no_result(new_node, slide, tmp_path):
    with storescp(tmp_path / "refusing", "--refuse") as refusing:
        node = new_node(refusing.port).start()
        send(node.port, slide.paths)
        detail = audited(node, "delivery_failed")[0]["detail"]
        assert node.stop() == 0 and "rejected the association" in detail
    with storescp(tmp_path / "mended", port=refusing.port) as archive, node:
        assert states(node) == {"stored"}
        wait_for(lambda: len(archive.paths()) == len(results(node)), "storescp's list")
