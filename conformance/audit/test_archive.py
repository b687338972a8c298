"""`audit archive` against Orthanc, and against services that give bad answers."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from pydicom import dcmread

from audit.changes import CODECS, ENCODINGS, clear_verdict, dot, edited, merge_patient, repaint
from audit.service import MULTIPART, Service, multipart
from audit.site import EXTRA_FILES, FILES
from support.headers import new_uid
from support.orthanc import dicomweb_plugin, orthanc
from support.processes import LOOPBACK, free_port
from support.product import analyze
from support.reports import evaluations
from wire.certificates import Pki

REPORT, MASK, MAP = FILES
ANNOTATIONS, SUMMARY = EXTRA_FILES


def uid(path):
    return dcmread(path, specific_tags=["SOPInstanceUID"]).SOPInstanceUID


def faults(answer):
    found = [it for it in answer["results"] if it["state"] != "intact"]
    return {it["sop_instance_uid"]: (it["state"], it["detail"]) for it in found}


def audited(site, service, *arguments):
    with service.running():
        return site.audit("archive", "--url", service.url, *arguments)


def holding(site, **habits):
    slides = [path for slide in site.slides.values() for path in slide.paths]
    return Service(**habits).store([*slides, *site.results()])


@pytest.fixture(scope="module")
def bare_site(site, tmp_path_factory):
    """Its own copies of results and slides are gone."""
    copy = site.copy(tmp_path_factory.mktemp("bare"))
    for folder in ("results", "spool"):
        shutil.rmtree(copy.node.data / folder)
    return copy


@pytest.fixture(scope="module")
def stranger(site, tmp_path_factory):
    """A report that the node did not make."""
    out = tmp_path_factory.mktemp("stranger")
    return analyze(site.slides["clear"].folder, "demo", out).only().folder / REPORT


def test_orthanc(site, bare_site, stranger, tmp_path):
    """It compresses what it can on the way in, and is asked for it uncompressed."""
    settings = {
        "Plugins": [dicomweb_plugin()],
        "IngestTranscoding": "1.2.840.10008.1.2.4.80",
        "IngestTranscodingOfCompressed": False,
        "OverwriteInstances": True,
    }
    with orthanc(tmp_path / "orthanc", settings=settings) as archive:
        url = ("--url", f"http://{LOOPBACK}:{archive.http_port}/dicom-web")
        for path in (*site.slides["flagged"].paths, *site.results()):
            archive.upload(path)
        assert any(it.file_meta.TransferSyntaxUID.is_compressed for it in archive.instances("SEG"))
        code, answer = bare_site.audit("archive", *url)
        assert (code, answer["counts"]["intact"]) == (0, len(site.results())), answer

        code, answer = bare_site.audit("reproduce", site.result(MASK), *url)
        assert (code, answer["conclusion"]) == (0, "identical"), answer

        def remove(path):
            (found,) = archive.post("/tools/find", {"Level": "Instance", "Query": query(path)})
            archive.request("DELETE", f"/instances/{found}")

        def query(path):
            return {"SOPInstanceUID": uid(path)}

        edits = {REPORT: clear_verdict, MASK: repaint(dot), SUMMARY: merge_patient}
        for name, edit in edits.items():
            remove(site.result(name))
            edited(edit)(site.result(name), tmp_path / name)
            archive.upload(tmp_path / name)
        remove(site.result(REPORT, "clear"))
        archive.upload(stranger)
        code, answer = bare_site.audit("archive", *url)
    expected = {uid(site.result(name)): "altered" for name in edits}
    expected |= {uid(site.result(REPORT, "clear")): "missing", uid(stranger): "unknown"}
    assert {key: state for key, (state, _) in faults(answer).items()} == expected
    assert (code, answer["doubts"]) == (1, [])


def test_an_orthanc_that_caps_its_answers(site, tmp_path):
    settings = {"Plugins": [dicomweb_plugin()], "LimitFindInstances": 3}
    with orthanc(tmp_path, settings=settings) as archive:
        for path in (*site.results(), *site.slides["clear"].paths):
            archive.upload(path)
        url = f"http://{LOOPBACK}:{archive.http_port}/dicom-web"
        code, answer = site.audit("archive", "--url", url)
    assert (code, faults(answer)) == (3, {}) and "caps its searches" in str(answer["doubts"])


@pytest.mark.parametrize("how", ENCODINGS)
def test_no_encoding_is_an_alteration(how, site, bare_site, tmp_path):
    for number, path in enumerate(site.results()):
        ENCODINGS[how](path, tmp_path / str(number))
    code, answer = audited(bare_site, holding(site).store(tmp_path.iterdir()))
    assert (code, faults(answer), answer["conclusion"]) == (0, {}, "in_order")


@pytest.mark.parametrize("codec", CODECS)
def test_compressed_pixels_are_judged_once_the_archive_restores_them(
    codec, site, bare_site, tmp_path
):
    compress, restore = CODECS[codec]
    for name in (MAP, SUMMARY):
        compress(site.result(name), tmp_path / f"small-{name}")
        restore(tmp_path / f"small-{name}", tmp_path / f"restored-{name}")
    code, answer = audited(bare_site, holding(site).store(tmp_path.glob("small-*")))
    assert (code, [state for state, _ in faults(answer).values()]) == (3, ["unchecked"] * 2)
    code, answer = audited(bare_site, holding(site).store(tmp_path.glob("restored-*")))
    assert (code, faults(answer)) == (0, {})


def move(dataset):
    dataset.StudyInstanceUID = new_uid()


@pytest.mark.parametrize(
    ("name", "edit", "with_copy", "without"),
    [
        (REPORT, clear_verdict, "the report's content", "was suspicious, and reads not suspicious"),
        (MASK, repaint(dot), "differs in PixelData", "its findings"),
        (ANNOTATIONS, merge_patient, "differs in PatientName, PatientID", "its patient"),
        (MAP, move, "differs in StudyInstanceUID", "its patient, study"),
    ],
    ids=["verdict", "mask", "patient", "study"],
)
def test_an_alteration_is_named(name, edit, with_copy, without, site, bare_site, tmp_path):
    edited(edit)(site.result(name), tmp_path / name)
    for node, words in ((site, with_copy), (bare_site, without)):
        code, answer = audited(node, holding(site).store([tmp_path / name]))
        ((state, detail),) = faults(answer).values()
        assert (code, state) == (1, "altered") and words in detail


def test_the_same_edit_in_the_nodes_copy_hides_nothing(site, tmp_path):
    copy = site.copy(tmp_path)
    edited(clear_verdict)(site.result(REPORT), copy.result(REPORT))
    assert faults(audited(copy, holding(copy))[1])[uid(site.result(REPORT))][0] == "altered"


def test_the_first_releases_results(old_site, tmp_path):
    """Its log has only the hashes of the files."""
    paths = [old_site.result(name) for name in FILES]
    ENCODINGS["implicit"](paths[1], tmp_path / "implicit")
    edited(clear_verdict)(paths[0], tmp_path / "cleared")
    edited(lambda it: setattr(it.file_meta, "SourceApplicationEntityTitle", "PACS"))(
        paths[2], tmp_path / "stored"
    )
    changed = [tmp_path / name for name in ("cleared", "implicit", "stored")]

    def states(site):
        answer = audited(site, Service().store(changed))[1]
        assert answer["counts"]["pending"] == 6
        by_uid = {it["sop_instance_uid"]: it["state"] for it in answer["results"]}
        return [by_uid[uid(path)] for path in paths]

    assert states(old_site) == ["altered", "intact", "intact"]
    bare = old_site.copy(tmp_path / "bare")
    shutil.rmtree(bare.node.data / "results")
    assert states(bare) == ["unchecked"] * 3


@pytest.mark.parametrize(
    "habits", [{"page": 1}, {"is_basic": True}, {"ignores": ("00080016", "00080070")}], ids=str
)
def test_unknown_results_are_told_from_other_programs(habits, site, stranger, tmp_path):
    def foreign(report):
        report.Manufacturer, report.SOPInstanceUID = "Another maker", "2.25.1"
        report.ContentSequence.remove(evaluations(report))

    edited(foreign)(stranger, tmp_path / "foreign")
    code, answer = audited(site, holding(site, **habits).store([tmp_path / "foreign", stranger]))
    (found,) = (it for it in answer["results"] if it["state"] != "intact")
    assert (code, found["state"], found["sop_instance_uid"]) == (1, "unknown", uid(stranger))
    assert answer["doubts"] == [] and found["bundle"]["name"] != "drawn"


def test_the_results_of_one_bundle_or_period(site, stranger):
    other = evaluations(dcmread(stranger)).ContentSequence
    name = next(it.TextValue for it in other if it.ConceptNameCodeSequence[0].CodeValue == "111001")
    with holding(site).store([stranger]).running() as service:
        ask = ("archive", "--url", service.url)
        code, answer = site.audit(*ask, "--bundle", "drawn@1.0.0")
        assert (code, len(answer["results"])) == (0, len(site.results()))
        assert (
            site.audit(*ask, "--bundle", answer["results"][0]["bundle"]["sha256"][:8])[1] == answer
        )
        assert list(faults(site.audit(*ask, "--bundle", name)[1])) == [uid(stranger)]
        code, error = site.audit(*ask, "--bundle", "drawn@1.0")
        assert code == 2 and "drawn@1.0.0" in error
        assert site.audit(*ask, "--to", "2020")[1]["results"] == []
        text = site.node.command("audit", *ask, "--bundle", "drawn").stdout
    assert all(uid(path) in text for path in site.results())


def searches(answer):
    return lambda path, usual: answer if "?" in path else None


def later_pages(answer):
    return lambda path, usual: answer if "?" in path and "offset=0" not in path else None


def retrievals(change):
    return lambda path, usual: None if "?" in path else change(*usual)


WARNING = {"Warning": '299 pacs: "There are 7 additional results that can be requested"'}
BAD_HABITS = {
    "a silent cap": {"cap": 3},
    "no paging": {"ignores": ("offset",)},
    "more that it withholds": {"interfere": later_pages((204, WARNING, b""))},
    "a failing page": {"interfere": later_pages((503, {}, b""))},
    "a cut page": {"interfere": later_pages((200, {}, b'[{"00080018":'))},
    "no UIDs": {"interfere": searches((200, {}, b"[{}]"))},
    "empty lists": {"interfere": searches((200, {}, b"[]"))},
    "a login page": {"interfere": lambda *_: (200, {}, b"<html>Sign in</html>")},
    "another path": {"interfere": lambda *_: (404, {}, b"")},
    "a token": {"token": "secret"},
    "no retrieval": {"interfere": retrievals(lambda *_: (500, {}, b""))},
    "no right to retrieve": {"interfere": retrievals(lambda *_: (403, {}, b""))},
    "listed but absent": {"interfere": retrievals(lambda *_: (404, {}, b""))},
    "a cut part": {"interfere": retrievals(lambda code, head, body: (code, head, body[:-900]))},
    "a cut connection": {
        "interfere": retrievals(
            lambda code, head, body: (code, head | {"Content-Length": "99999999"}, body[:900])
        )
    },
    "two parts": {"interfere": retrievals(lambda *_: (200, MULTIPART, multipart(b"a", b"b")))},
    "no boundary": {"interfere": retrievals(lambda *_: (200, MULTIPART, bytes(5 << 20)))},
}


@pytest.mark.parametrize("habit", BAD_HABITS)
def test_what_was_not_seen_is_never_in_order(habit, site):
    code, answer = audited(site, holding(site, **BAD_HABITS[habit]))
    assert code == 3, answer


def test_a_cap_shows_even_if_it_hides_only_an_unknown_result(site, stranger, tmp_path):
    service = holding(site)
    masks = [path for path in site.results() if dcmread(path).Modality == "SEG"]
    edited(lambda it: setattr(it, "SOPInstanceUID", new_uid()))(masks[0], tmp_path / "copy")
    service.store([tmp_path / "copy"]).cap = len(masks)
    code, answer = audited(site, service)
    assert (code, faults(answer)) == (3, {})


def test_a_broken_log_vouches_for_nothing(site, tmp_path):
    copy = site.copy(tmp_path)
    with closing(sqlite3.connect(copy.node.data / "ledger.sqlite")) as database:
        database.executescript(
            "DROP TRIGGER audit_is_never_cut; DELETE FROM audit WHERE sequence=2"
        )
    code, answer = audited(copy, holding(site))
    assert code == 3 and "entry 2 is missing" in answer["doubts"][0]


def test_only_the_named_host_is_asked(site, monkeypatch):
    with holding(site).running() as other:
        for variable in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(variable, other.url)
        redirect = Service(interfere=lambda *_: (307, {"Location": f"{other.url}/instances"}, b""))
        code, error = audited(site, redirect)
        assert code == 3 and "redirects are not followed" in error
        code, error = site.audit("archive", "--url", f"http://{LOOPBACK}:{free_port()}/web")
        assert code == 3 and "refused" in error
    assert other.paths == []


def test_a_destinations_token_and_certificates_go_to_its_url_alone(site, tmp_path):
    pki, copy = Pki(tmp_path), site.copy(tmp_path / "node")
    (tmp_path / "token").write_text("secret\n")
    assert "give its DICOMweb root with --url" in copy.audit("archive")[1]
    with holding(site, token="secret").running(pki.server(pki.pacs)) as service:
        keys = {"token_file": str(tmp_path / "token"), "tls": pki.node.trusting(pki.authority)}
        copy.node.configure(destination=[{"name": "pacs", "url": service.url, **keys}])
        assert copy.audit("archive")[0] == 0
        options = [f"--{key}={path}" for key, path in keys["tls"].items()]
        assert "HTTP 401" in copy.audit("archive", "--url", service.url, *options)[1]
        options.append(f"--token-file={keys['token_file']}")
        assert copy.audit("archive", "--url", service.url, *options)[0] == 0
