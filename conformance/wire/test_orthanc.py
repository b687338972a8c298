"""Round trips with a real Orthanc: TLS, Storage Commitment and STOW-RS."""

import pytest

from node.harness import destination
from support.orthanc import ROUTE_SLIDES, dicomweb_plugin, orthanc
from support.processes import LOOPBACK, free_port
from wire.ledger import data_sets, results, states


def assert_holds_the_results(archive, node):
    def by_uid(datasets):
        return {dataset.SOPInstanceUID: dataset for dataset in datasets}

    written = by_uid(results(node))
    assert by_uid(archive.instances("SEG") + archive.instances("SR")) == written


def test_storage_commitment(new_node, slide, tmp_path):
    port = free_port()
    with (
        new_node(destination=[destination(port, commitment=True)]) as node,
        orthanc(tmp_path / "orthanc", node.port, ROUTE_SLIDES, port) as archive,
    ):
        archive.upload(slide.paths[0])
        assert states(node) == {"committed"}
        assert_holds_the_results(archive, node)


@pytest.mark.parametrize("trust", ["an authority", "each other's certificates"])
def test_tls_both_ways_with_storage_commitment(new_node, heavy_slide, pki, tmp_path, trust):
    ours, theirs, we_trust, they_trust = pki.node, pki.pacs, pki.authority, pki.authority
    if trust != "an authority":
        ours, theirs = they_trust, we_trust = pki.self_signed("ours"), pki.self_signed("theirs")
    port, tls = free_port(), ours.trusting(we_trust)
    node = new_node(dicom={"tls": tls}, destination=[destination(port, commitment=True, tls=tls)])
    modality = {"AET": "FIMBRIA", "Host": LOOPBACK, "Port": node.port, "UseDicomTls": True}
    settings = {
        "DicomTlsEnabled": True,
        "DicomTlsCertificate": str(theirs.certificate),
        "DicomTlsPrivateKey": str(theirs.key),
        "DicomTlsTrustedCertificates": str(they_trust.certificate),
        "DicomTlsRemoteCertificateRequired": True,
        "DicomModalities": {"fimbria": modality},
    }
    with node, orthanc(tmp_path / "orthanc", None, ROUTE_SLIDES, port, settings) as archive:
        archive.upload(heavy_slide.paths[0])
        assert states(node) == {"committed"}
        assert_holds_the_results(archive, node)


def test_stow_both_ways(new_node, heavy_slide, tmp_path):
    address = f"{LOOPBACK}:{free_port()}"
    (tmp_path / "token").write_text("a-secret\n")
    server = {"Url": f"http://{address}/", "HttpHeaders": {"Authorization": "Bearer a-secret"}}
    settings = {"Plugins": [dicomweb_plugin()], "DicomWeb": {"Servers": {"fimbria": server}}}
    with orthanc(tmp_path / "orthanc", settings=settings) as archive:
        url = f"http://{LOOPBACK}:{archive.http_port}/dicom-web"
        node = new_node(
            stow={"listen": address},
            source=[{"name": "web", "address": LOOPBACK, "token_file": str(tmp_path / "token")}],
            destination=[{"name": "pacs", "url": url}],
        )
        checked = node.command("check")
        assert checked.returncode == 0, checked.stdout + checked.stderr
        with node:
            archive.upload(heavy_slide.paths[0])
            archive.post("/dicom-web/servers/fimbria/stow", {"Resources": archive.get("/studies")})
            assert data_sets(node.spooled()) == data_sets(heavy_slide.paths)
            assert states(node) == {"stored"}
            assert_holds_the_results(archive, node)
