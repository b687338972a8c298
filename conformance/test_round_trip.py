"""A slide arrives by C-STORE and its results go back, with DCMTK and Orthanc as the peers."""

from collections import Counter
from contextlib import contextmanager

import pytest
from pydicom import dcmread, uid

from support.dcmtk import echoscu, storescp, storescu
from support.needs import DEMO_BUNDLE, SAMPLE_SLIDE, fimbria_binary, public_data
from support.orthanc import ROUTE_SLIDES, orthanc
from support.processes import free_port, server, wait_for
from support.product import analyze, environment

CONFIGURATION = """
data_dir = "data"

[dicom]
ae_title = "FIMBRIA"
listen = "127.0.0.1:{port}"
settle_s = 2
quiet_s = {quiet_s}
deadline_s = 3600

[[source]]
ae_title = "PACS"
address = "{source}"

[[destination]]
name = "pacs"
ae_title = "PACS"
address = "127.0.0.1:{archive_port}"

[[route]]
model = '{model}'
send_to = ["pacs"]
"""

SAMPLE = sorted(SAMPLE_SLIDE.glob("*.dcm"))
PROPOSALS = {
    uid.JPEGBaseline8Bit: "--propose-jpeg8",
    uid.ExplicitVRLittleEndian: "--propose-little",
}


@contextmanager
def node(folder, archive_port, model=DEMO_BUNDLE, quiet_s=60, source="127.0.0.1"):
    port = free_port()
    path = folder / "fimbria.toml"
    settings = {"model": model, "quiet_s": quiet_s, "source": source}
    path.write_text(CONFIGURATION.format(port=port, archive_port=archive_port, **settings))
    command = [fimbria_binary(), "serve", "--config", path]
    with server(command, port, folder / "node.log", environment(folder / "home")):
        yield port


def content(datasets):
    """What a set of results says, without its UIDs and times."""

    def said(item):
        if item.ValueType == "NUM":
            yield (
                item.ConceptNameCodeSequence[0].CodeValue,
                item.MeasuredValueSequence[0].NumericValue,
            )
        elif item.ValueType == "CODE":
            yield item.ConceptNameCodeSequence[0].CodeValue, item.ConceptCodeSequence[0].CodeValue
        elif item.ValueType == "SCOORD3D":
            yield tuple(item.GraphicData)
        for child in item.get("ContentSequence", []):
            yield from said(child)

    return Counter(
        (one.SeriesDescription, one.PixelData if one.Modality == "SEG" else tuple(said(one)))
        for one in datasets
    )


def content_by_analyze(folder, out):
    result = analyze(folder, DEMO_BUNDLE, out).only()
    # All of it was analysed, but it is skin.
    assert "does not know this tissue" in result["reason"] and result["coverage"]["gap_count"] == 1
    return content([*result.segmentations(), result.report()])


@pytest.fixture(scope="module")
def sample_results(tmp_path_factory):
    return content_by_analyze(SAMPLE_SLIDE, tmp_path_factory.mktemp("sample"))


def test_dcmtk_sends_the_slide_and_receives_the_results(sample_results, tmp_path):
    with storescp(tmp_path / "pacs") as archive, node(tmp_path, archive.port) as port:
        assert echoscu(port).returncode == 0
        sent = storescu(port, SAMPLE)
        assert sent.stdout.count("Store Response (Success)") == len(SAMPLE), sent.stdout
        *segmentations, report = received = archive.wait_for_reports()
    assert report.Modality == "SR"
    assert {one.Modality for one in segmentations} == {"SEG"}
    assert content(received) == sample_results


def test_orthanc_routes_the_slide_and_stores_the_results(sample_results, tmp_path):
    pacs_port = free_port()
    with (
        node(tmp_path, pacs_port) as port,
        orthanc(tmp_path / "orthanc", port, ROUTE_SLIDES, dicom_port=pacs_port) as pacs,
    ):
        assert storescu(pacs_port, SAMPLE, calling="SCANNER", called="PACS").returncode == 0
        reports = wait_for(lambda: pacs.instances("SR"), "the report in Orthanc")
        assert content([*pacs.instances("SEG"), *reports]) == sample_results
        assert (len(pacs.get("/patients")), len(pacs.get("/studies"))) == (1, 1)


@pytest.mark.parametrize("name", ["cmu1-pixelmed", "cmu1-wsidicomizer"])
def test_other_writers_slides_go_through_the_node(name, tmp_path):
    folder = public_data(f"dicom/{name}")
    with storescp(tmp_path / "pacs") as archive, node(tmp_path, archive.port, quiet_s=3) as port:
        # Labels and overviews come in other syntaxes than their slide.
        for path in sorted(folder.iterdir()):
            syntax = dcmread(path, stop_before_pixels=True).file_meta.TransferSyntaxUID
            sent = storescu(port, [path], PROPOSALS[syntax])
            assert "Store Response (Success)" in sent.stdout, sent.stdout
        received = archive.wait_for_reports()
    assert content(received) == content_by_analyze(folder, tmp_path / "out")
    texts = [one.value for one in received[-1].iterall() if one.keyword == "TextValue"]
    assert any("onnxruntime" in text for text in texts), texts


@pytest.mark.parametrize(
    ("calling", "source"),
    [("STRANGER", "127.0.0.1"), ("PACS", "127.0.0.2")],
    ids=["title", "address"],
)
def test_an_unknown_source_gets_nothing_in(calling, source, bundle, tmp_path):
    with node(tmp_path, free_port(), bundle, source=source) as port:
        assert echoscu(port, calling=calling).returncode != 0
        assert storescu(port, SAMPLE, calling=calling).returncode != 0
    kept = [path for path in (tmp_path / "data").rglob("*") if path.is_file()]
    assert kept and not any(b"CMU-1-SKIN" in path.read_bytes() for path in kept)
