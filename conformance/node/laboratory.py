"""A laboratory that keeps sending slides, repeats and corrections, and knows what it is owed."""

import random
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from queue import Queue
from typing import Self

from pydicom import Dataset
from pydicom.uid import Comprehensive3DSRStorage

from node.copies import Original, replaced
from node.pacs import predecessors, verdict
from node.quick_peers import Encoded, QuickSender, Received
from support.drawing import EPITHELIUM, Box, Drawing, Lesion
from support.slides import build_slide

# One window, in two parts. The lesion lies in the second, so half of the slide looks clear.
_TISSUE = ((Box(8, 8, 80, 80), EPITHELIUM),)
DRAWINGS = {
    "not_suspicious": Drawing(96, 96, _TISSUE),
    "suspicious": Drawing(96, 96, _TISSUE, (Lesion("low", 0.8, (Box(32, 56, 24, 24),)),)),
}
PARTS = 2
_PATIENT = "PATIENT-XXXXXXXX"
# Repeats and corrections are mostly of the latest slides, on which the node is still at work.
_LATEST = 6
_RETRY_S = 0.005


@dataclass
class Scan:
    study_uid: str
    verdict: str
    instances: list[Encoded]
    # The right one is last.
    patients: list[str]


class Laboratory:
    """Sends in order, each instance until it gets Success, and never again unless as a repeat."""

    def __init__(self, port: int, seed: int) -> None:
        self.scans: list[Scan] = []
        self.sent: Counter[str] = Counter()
        self._chance, self._sender = random.Random(seed), QuickSender(port)
        self._unsent: Queue[Encoded] = Queue()
        options = {"levels": (1,), "tile": (48, 96), "parts": PARTS}
        patient = {"patient_id": _PATIENT, "patient_name": f"Synthetic^{_PATIENT}"}
        self._originals = {
            word: Original(build_slide(drawing.render(1.0), 1.0, **options, **patient).instances)
            for word, drawing in DRAWINGS.items()
        }

    def start(self) -> Self:
        threading.Thread(target=self._send, daemon=True).start()
        return self

    @property
    def is_sending(self) -> bool:
        return self._unsent.unfinished_tasks > 0

    def add_work(self) -> None:
        chance = self._chance
        (kind,) = chance.choices(["slides", "repeats", "corrections"], (3, 1, 1))
        if not self.scans or kind == "slides":
            kind, word, number = "slides", chance.choice(list(DRAWINGS)), len(self.scans)
            original = self._originals[word]
            scan = Scan(original.study_uid(number), word, original.copy(number), [])
            self.scans.append(scan)
        else:
            scan = chance.choice(self.scans[-_LATEST:] if chance.random() < 0.8 else self.scans)
        self.sent[kind] += 1
        if kind != "repeats":
            scan.patients.append(f"PATIENT-{self.sent.total():08}")
        for instance in chance.sample(replaced(scan.instances, _PATIENT, scan.patients[-1]), PARTS):
            self._unsent.put(instance)

    def _send(self) -> None:
        while True:
            instance = self._unsent.get()
            while not self._sender.store(instance):
                time.sleep(_RETRY_S)
            self._unsent.task_done()

    def check_archive(self, arrivals: list[Received]) -> Counter[str]:
        """Fails if anything is lost or doubled. Returns what the archive has had."""
        first: dict[str, Received] = {}
        for arrival in arrivals:
            assert first.setdefault(arrival.uid, arrival).content == arrival.content, (
                f"{arrival.uid} came again with other bytes"
            )
        stored = [arrival for arrival in arrivals if arrival.is_stored]
        files = {arrival.uid: arrival for arrival in stored}
        reports = defaultdict(list)
        for file in files.values():
            if file.sop_class_uid == Comprehensive3DSRStorage:
                report = file.dataset()
                reports[report.StudyInstanceUID].append(Report.of(report))
        assert reports.keys() == {scan.study_uid for scan in self.scans}, "a slide has no report"
        for scan in self.scans:
            check_reports(scan, reports[scan.study_uid], files)
        words = [report.verdict for each in reports.values() for report in each]
        return Counter(
            {
                "reports": len(words),
                "superseded reports of not_assessed": words.count("not_assessed"),
                "files stored again": len(stored) - len(files),
            }
        )


@dataclass(frozen=True)
class Report:
    uid: str
    patient: str
    verdict: str
    cited: set[str]
    evidence: set[str]

    @classmethod
    def of(cls, report: Dataset) -> Self:
        evidence = {
            str(instance.ReferencedSOPInstanceUID)
            for study in report.CurrentRequestedProcedureEvidenceSequence
            for series in study.ReferencedSeriesSequence
            for instance in series.ReferencedSOPSequence
        }
        assert report.PatientName == f"Synthetic^{report.PatientID}"
        uid = str(report.SOPInstanceUID)
        return cls(uid, report.PatientID, verdict(report), predecessors(report), evidence)


def check_reports(scan: Scan, reports: list[Report], files: Mapping[str, Encoded]) -> None:
    """`reports` are in the order of their arrival."""
    story = f"Study {scan.study_uid}, {scan.verdict}, of {scan.patients}: {reports}"
    current = reports[-1]
    right = scan.patients[-1], scan.verdict
    assert (current.patient, current.verdict) == right, f"Not the right result. {story}"
    for place, report in enumerate(reports):
        assert report.cited >= {it.uid for it in reports[:place]}, f"Two are current. {story}"
        assert not report.cited & {it.uid for it in reports[place:]}, f"Out of order. {story}"
        assert report.patient in scan.patients, f"Wrong patient. {story}"
        assert report.verdict in (scan.verdict, "not_assessed"), f"Wrong verdict. {story}"
    assert len({(it.patient, it.verdict) for it in reports}) == len(reports), f"Doubled. {story}"
    overlays = current.evidence - {instance.uid for instance in scan.instances}
    assert overlays and overlays <= files.keys(), f"An overlay is lost. {story}"
    patient = current.patient.encode()
    assert all(patient in files[uid].content for uid in overlays), f"Wrong overlay. {story}"
