"""DICOM over TLS, with certificates on both sides."""

import socket
import ssl
from contextlib import suppress

import pytest

from node.harness import destination
from node.pacs import send
from support.dcmtk import echoscu, storescp, storescu
from support.processes import LOOPBACK
from wire import raw
from wire.archive import Archive, associate
from wire.ledger import audited, holds_nothing, results, uids

VERSIONS = [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]


def only(context, version):
    context.minimum_version = context.maximum_version = version
    return context


def dcmtk_options(identity, trusted):
    files = (identity.key, identity.certificate, "--add-cert-file", trusted.certificate)
    return ["--enable-tls", *map(str, files)]


def is_admitted(port, context):
    with suppress(OSError), raw.connect(port) as tcp, context.wrap_socket(tcp) as link:
        link.sendall(raw.association_request())
        return raw.read_pdu(link)[0] == raw.ACCEPT
    return False


def test_a_round_trip_with_dcmtk(new_node, heavy_slide, pki, tmp_path):
    ours, theirs = pki.node.trusting(pki.authority), dcmtk_options(pki.pacs, pki.authority)
    with (
        storescp(tmp_path, *theirs) as archive,
        new_node(dicom={"tls": ours}, destination=[destination(archive.port, tls=ours)]) as node,
    ):
        assert storescu(node.port, heavy_slide.paths, *theirs).returncode == 0
        assert results(node) == archive.wait_for_reports()


@pytest.mark.parametrize("version", VERSIONS, ids=lambda it: it.name)
def test_only_a_trusted_certificate_gets_in(new_node, pki, version):
    callers = [
        (None, "no certificate"),
        (pki.stranger, "not trusted"),
        (pki.self_signed("unlisted"), "not trusted"),
        (pki.expired, "expired"),
    ]
    with new_node(dicom={"tls": pki.node.trusting(pki.authority)}) as node:
        for count, (identity, reason) in enumerate(callers, 1):
            assert not is_admitted(node.port, only(pki.client(identity), version))
            assert reason in audited(node, "caller_refused", count)[-1]["detail"]
        assert is_admitted(node.port, only(pki.client(pki.pacs), version))


def test_a_certificate_does_not_replace_the_ae_title_nor_the_title_tls(new_node, slide, pki):
    with new_node(dicom={"tls": pki.node.trusting(pki.authority)}) as node:
        with associate(node.port, calling="INTRUDER", tls=pki.client(pki.pacs)) as association:
            assert not association.is_established
        assert "not a known source" in audited(node, "caller_refused")[0]["detail"]
        assert storescu(node.port, slide.paths).returncode != 0
        assert "does not speak TLS" in audited(node, "caller_refused", 2)[1]["detail"]
        assert holds_nothing(node)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tls_1_1_is_refused(new_node, pki):
    context = only(pki.client(pki.pacs), ssl.TLSVersion.TLSv1_1)
    context.set_ciphers("ALL:@SECLEVEL=0")
    with new_node(dicom={"tls": pki.node.trusting(pki.authority)}) as node:
        assert not is_admitted(node.port, context)
        assert "TLS failed" in audited(node, "caller_refused")[0]["detail"]


def test_a_listed_certificate_must_still_be_in_date(new_node, pki):
    with new_node(dicom={"tls": pki.node.trusting(pki.expired_self_signed)}) as node:
        assert not is_admitted(node.port, pki.client(pki.expired_self_signed))
        assert "expired" in audited(node, "caller_refused")[0]["detail"]


def test_a_handshake_that_stalls_is_dropped(new_node, pki):
    dicom = {"tls": pki.node.trusting(pki.authority), "timeout_s": 0.5}
    with new_node(dicom=dicom) as node, raw.connect(node.port) as link:
        link.sendall(bytes([22, 3, 1, 1, 0, 1]))
        assert link.recv(1) == b""


def test_a_tls_caller_at_a_plain_port_is_named_as_such(new_node, pki):
    with new_node() as node:
        assert not is_admitted(node.port, pki.client(pki.pacs))
        assert "speaks TLS" in audited(node, "caller_refused")[0]["detail"]
        assert echoscu(node.port).returncode == 0


@pytest.mark.parametrize("version", VERSIONS, ids=lambda it: it.name)
def test_results_go_to_an_archive_of_the_stated_name(new_node, slide, pki, version):
    tls = pki.node.trusting(pki.authority) | {"server_name": "pacs.example"}
    with (
        Archive(tls=only(pki.server(pki.misnamed), version)).running() as archive,
        new_node(destination=[destination(archive.port, tls=tls)]) as node,
    ):
        send(node.port, slide.paths)
        assert uids(results(node)) == uids(archive.received)


@pytest.mark.parametrize(
    ("theirs", "ours", "reason"),
    [
        ("stranger", "node", "not trusted"),
        ("expired", "node", "expired"),
        ("misnamed", "node", "not valid for name"),
        ("pacs", "stranger", "refused us or our certificate"),
    ],
)
def test_no_result_goes_where_a_certificate_fails(new_node, slide, pki, theirs, ours, reason):
    tls = getattr(pki, ours).trusting(pki.authority)
    with (
        Archive(tls=pki.server(getattr(pki, theirs))).running() as archive,
        new_node(destination=[destination(archive.port, tls=tls)]) as node,
    ):
        send(node.port, slide.paths)
        assert reason in audited(node, "delivery_failed")[0]["detail"]
        assert node.slides()[0]["status"] == "delivering"
    assert archive.requests == []


def test_an_archive_that_never_shakes_hands_times_out(new_node, slide, pki):
    with socket.create_server((LOOPBACK, 0)) as silent:
        to = destination(silent.getsockname()[1], tls=pki.node.trusting(pki.authority))
        with new_node(destination=[to], delivery={"timeout_s": 0.5}) as node:
            send(node.port, slide.paths)
            assert "timed out" in audited(node, "delivery_failed")[0]["detail"]


def test_a_wrong_file_stops_the_node_with_its_cause(new_node, pki, tmp_path):
    good = pki.node.trusting(pki.authority)
    for change, cause in [
        ({"key": str(pki.expired.key)}, "does not belong to the certificate"),
        ({"key": good["certificate"]}, "node.crt: holds no private key"),
        ({"trusted": good["key"]}, "node.key: holds no certificate"),
        ({"certificate": str(tmp_path / "absent.crt")}, "absent.crt: No such file"),
    ]:
        done = new_node(dicom={"tls": good | change}).command("serve")
        assert done.returncode == 2 and cause in done.stderr, done.stderr
