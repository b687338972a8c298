"""The node as an acceptor."""

import socket
import struct
from contextlib import ExitStack

import pytest
from pydicom import dcmread, uid
from pynetdicom import build_context

from node.harness import NEVER_S
from node.pacs import send
from support.dcmtk import echoscu, storescu
from support.processes import LOOPBACK, wait_for
from wire import raw
from wire.archive import associate
from wire.ledger import audited, data_sets, holds_nothing

SLIDE = uid.VLWholeSlideMicroscopyImageStorage
PERMANENT, TRANSIENT = 1, 2


@pytest.fixture
def new_node(new_node):
    """It analyses nothing."""
    return lambda dicom=None, **more: new_node(dicom={"settle_s": NEVER_S} | (dicom or {}), **more)


def rejection(port, source=LOOPBACK, **titles):
    """Result, source and reason (PS3.8 Table 9-21)."""
    with raw.connect(port, source) as link:
        link.sendall(raw.association_request(**titles))
        kind, body = raw.read_pdu(link)
    return tuple(body[1:]) if kind == raw.REJECT else None


@pytest.mark.parametrize("max_pdu", [4096, 16384, 1 << 20, 0])
def test_an_instance_arrives_whole_under_each_pdu_limit(new_node, heavy_slide, max_pdu):
    with new_node({"max_pdu_bytes": max_pdu}) as node:
        with associate(node.port) as association:
            assert association.acceptor.maximum_length == max_pdu
        send(node.port, heavy_slide.paths)
        assert data_sets(node.spooled()) == data_sets(heavy_slide.paths)


@pytest.mark.parametrize("max_pdu", [4096, 131072])
def test_dcmtk_sends_in_its_smallest_and_largest_pdus(new_node, heavy_slide, max_pdu):
    with new_node() as node:
        done = storescu(node.port, heavy_slide.paths, "--max-send-pdu", str(max_pdu))
        assert "Store Response (Success)" in done.stdout
        assert [dcmread(path) for path in node.spooled()] == [dcmread(heavy_slide.paths[0])]


def test_fragments_may_be_packed_split_and_empty(new_node, slide):
    command, data = raw.store_request(slide.paths[0])
    first = raw.pdu(raw.fragment(command[:10], True, False))
    rest = raw.pdu(
        raw.fragment(command[10:], True, True),
        raw.fragment(data[:101], False, False),
        raw.fragment(data[101:], False, False),
        raw.fragment(b"", False, True),
    )
    with new_node() as node, raw.associate(node.port) as link:
        link.sendall(first + rest)
        assert raw.read_response(link).Status == 0
        assert data_sets(node.spooled()) == [data]


def test_a_compressed_syntax_is_preferred(new_node):
    implicit, explicit = uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian
    choices = [
        ([implicit, explicit, uid.JPEGBaseline8Bit], uid.JPEGBaseline8Bit),
        ([explicit, uid.MPEG2MPML, uid.JPEG2000Lossless, uid.JPEG2000], uid.JPEG2000Lossless),
        ([implicit, explicit], explicit),
    ]
    contexts = [build_context(SLIDE, proposed) for proposed, _ in choices]
    with new_node() as node, associate(node.port, contexts) as association:
        chosen = [context.transfer_syntax[0] for context in association.accepted_contexts]
    assert chosen == [expected for _, expected in choices]


def test_an_unknown_title_or_address_is_rejected_and_recorded(new_node):
    with new_node() as node:
        assert rejection(node.port, calling="INTRUDER") == (PERMANENT, 1, 3)
        assert rejection(node.port, called="ANOTHER") == (PERMANENT, 1, 7)
        assert rejection(node.port, source="127.0.0.2") == (PERMANENT, 1, 3)
        assert "Calling AE Title Not Recognized" in echoscu(node.port, calling="pacs").stdout
        peers = [entry["peer"] for entry in audited(node, "caller_refused", 4)]
    assert [(peer["ae_title"], peer["host"]) for peer in peers] == [
        ("INTRUDER", LOOPBACK),
        ("PACS", LOOPBACK),
        ("PACS", "127.0.0.2"),
        ("pacs", LOOPBACK),
    ]


def test_a_rejected_caller_that_sends_anyway_gets_nothing_in(new_node, slide):
    with new_node() as node, raw.connect(node.port) as link:
        link.sendall(b"".join([raw.association_request("X"), *raw.store_pdus(slide.paths[0])]))
        assert [raw.read_pdu(link)[0], raw.read_pdu(link)[0]] == [raw.REJECT, None]
        assert holds_nothing(node)


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this machine has no IPv6")
def test_an_ipv4_source_is_known_on_an_ipv6_socket(new_node):
    node = new_node()
    node.configure(dicom={"listen": f"[::ffff:{LOOPBACK}]:{node.port}"})
    with node:
        assert echoscu(node.port).returncode == 0


def test_the_cap_rejects_as_transient_and_counts_only_admitted_callers(new_node):
    with new_node({"max_associations": 2}) as node, ExitStack() as links:
        for source in [LOOPBACK, "127.0.0.2"] * 100:
            links.enter_context(raw.connect(node.port, source))
        first, _second = (links.enter_context(raw.associate(node.port)) for _ in range(2))
        assert rejection(node.port) == (TRANSIENT, 3, 2)
        assert "Rejected Transient" in echoscu(node.port).stdout
        first.close()
        wait_for(lambda: echoscu(node.port).returncode == 0, "a free place")


def test_an_idle_association_loses_its_place(new_node):
    with new_node({"max_associations": 1, "timeout_s": 2}) as node:
        with raw.associate(node.port) as link:
            assert raw.read_pdu(link)[0] == raw.ABORT
        wait_for(lambda: echoscu(node.port).returncode == 0, "a free place")


@pytest.mark.parametrize("ending", ["stall", "trickle", "abort", "hang up", "release"])
def test_a_broken_transfer_leaves_nothing_and_can_be_repeated(new_node, slide, ending):
    *most, last = raw.store_pdus(slide.paths[0], max_pdu=1024)
    with new_node({"timeout_s": 2}) as node:
        before = sorted(node.data.glob("*/*"))
        with raw.associate(node.port) as link:
            link.sendall(b"".join(most))
            match ending:
                case "abort":
                    link.sendall(raw.ABORT_PDU)
                case "hang up":
                    link.sendall(last[:-1])
                    link.shutdown(socket.SHUT_WR)
                case "release":
                    link.sendall(bytes([5, 0, 0, 0, 0, 4, 0, 0, 0, 0]))
                case "trickle":
                    drop = raw.pdu(raw.fragment(b"\0\0", False, False))
                    wait_for(lambda: raw.speaks(link) or link.sendall(drop), "the node to give up")
            assert raw.read_pdu(link)[0] in (raw.ABORT, None)
        assert holds_nothing(node)
        assert sorted(node.data.glob("*/*")) == before
        send(node.port, slide.paths)
        assert len(node.spooled()) == 1


def test_what_is_not_dicom_is_aborted_at_once(new_node):
    greetings = [b"GET / HTTP/1.1\r\n\r\n", struct.pack(">BxI", 1, 0xFFFFFFFF), raw.pdu()]
    messages = [
        raw.pdu(raw.fragment(bytes(70_000), True, False)),
        raw.pdu(raw.fragment(b"no command", True, True)),
        raw.pdu(raw.fragment(b"data", False, True)),
        raw.pdu(struct.pack(">IBB", 0xFFFFFFFF, 1, 3)),
        raw.association_request(),
    ]
    with new_node({"timeout_s": NEVER_S}) as node:
        for opened, sayings in [(raw.connect, greetings), (raw.associate, messages)]:
            for said in sayings:
                with opened(node.port) as link:
                    link.sendall(said)
                    assert raw.read_pdu(link)[0] == raw.ABORT, said[:20]
        assert echoscu(node.port).returncode == 0


def test_a_uid_that_is_a_path_is_refused_and_the_association_goes_on(new_node, slide):
    command, *data = raw.store_pdus(slide.paths[0])
    real = slide.instances[0].uid.encode()
    with new_node() as node, raw.associate(node.port) as link:
        link.sendall(b"".join([command.replace(real, b"../" + real[3:]), *data]))
        assert raw.read_response(link).Status == 0x0117
        assert holds_nothing(node)
        link.sendall(b"".join([command, *data]))
        assert raw.read_response(link).Status == 0
