"""Audit messages at a collector, against PS3.15 A.5 and A.6, and RFC 5424."""

import re
import socket
from datetime import datetime
from xml.etree import ElementTree

from pydicom import uid

from node.pacs import send
from node.samples import small_slide
from support.dcmtk import echoscu
from support.processes import LOOPBACK, wait_for
from wire.archive import Archive
from wire.services import Collector

HEADER = re.compile(r"<(\d+)>1 (\S+) \S+ \S+ \d+ DICOM\+RFC3881 - \ufeff(.*)", re.DOTALL)
CODE = ("", {"csd-code", "codeSystemName", "originalText"}, {"displayName"})
# From PS3.15 A.5.1: an element's children in order, its required attributes, its optional ones.
SCHEMA = {
    "AuditMessage": (
        "EventIdentification,(ActiveParticipant,)+AuditSourceIdentification,"
        "(ParticipantObjectIdentification,)*",
        set(),
        set(),
    ),
    "EventIdentification": (
        "EventID,(EventTypeCode,)*(EventOutcomeDescription,)?",
        {"EventDateTime", "EventOutcomeIndicator"},
        {"EventActionCode"},
    ),
    "ActiveParticipant": (
        "(RoleIDCode,)*",
        {"UserID", "UserIsRequestor"},
        {"AlternativeUserID", "UserName", "NetworkAccessPointID", "NetworkAccessPointTypeCode"},
    ),
    "AuditSourceIdentification": ("(AuditSourceTypeCode,)*", {"AuditSourceID"}, set()),
    "AuditSourceTypeCode": ("", {"csd-code"}, set()),
    "ParticipantObjectIdentification": (
        "ParticipantObjectIDTypeCode,ParticipantObjectName,(ParticipantObjectDescription,)*",
        {"ParticipantObjectID"},
        {"ParticipantObjectTypeCode", "ParticipantObjectTypeCodeRole"},
    ),
    "ParticipantObjectDescription": ("(SOPClass,)*", set(), set()),
    "SOPClass": ("", {"NumberOfInstances"}, {"UID"}),
    **dict.fromkeys(["EventOutcomeDescription", "ParticipantObjectName"], ("", set(), set())),
    **dict.fromkeys(["EventID", "EventTypeCode", "RoleIDCode"], CODE),
    "ParticipantObjectIDTypeCode": CODE,
}
SOURCE, DESTINATION = "110153", "110152"
# From PS3.15 A.5.3: an event's action codes, its participants' roles, whether it names a study.
EVENTS = {
    "110100": ("E", {"110150"}, False),
    "110102": ("E", {SOURCE, DESTINATION}, True),
    "110103": ("CRUD", set(), True),
    "110104": ("CRU", {SOURCE, DESTINATION}, True),
    "110113": ("E", set(), False),
}


def codes(message, path):
    return [element.get("csd-code") for element in message.iterfind(f".//{path}")]


def checked(syslog_message):
    """Its XML, if all of it is by the book."""
    priority, time, xml = HEADER.fullmatch(syslog_message.decode()).groups()
    assert int(priority) // 8 == 10 and datetime.fromisoformat(time).tzinfo
    message = ElementTree.fromstring(xml)
    for element in message.iter():
        children, required, optional = SCHEMA[element.tag]
        assert re.fullmatch(children, "".join(f"{child.tag}," for child in element))
        assert required <= set(element.attrib) <= required | optional
    event = message.find("EventIdentification")
    actions, roles, names_study = EVENTS[codes(message, "EventID")[0]]
    assert event.get("EventActionCode") in set(actions)
    assert event.get("EventOutcomeIndicator") in {"0", "4", "8", "12"}
    assert datetime.fromisoformat(event.get("EventDateTime")).tzinfo
    assert set(codes(message, "RoleIDCode")) == roles
    assert len(message.findall("*[@UserIsRequestor='true']")) <= 1
    assert codes(message, "ParticipantObjectIDTypeCode") == ["110180", "2"] * names_study
    return message


def find(collector, event_id, type_code=None):
    messages = map(checked, list(collector.messages))
    wanted = [event_id] + [type_code] * bool(type_code)
    return [it for it in messages if codes(it, "EventID") + codes(it, "EventTypeCode") == wanted]


def party(message, role):
    participant = message.find(f"*/RoleIDCode[@csd-code='{role}']/..")
    return participant.get("AlternativeUserID")


def settings(collector, pki, identity=None):
    tls = (identity or pki.node).trusting(pki.authority)
    return {"address": f"{LOOPBACK}:{collector.port}", "tls": tls}


def test_a_slides_way_reaches_the_collector_over_tls(new_node, pki, tmp_path):
    patient_id, intruder = '<é> & "0"', "<a b='&'/>"
    slide = small_slide(tmp_path / "slide", patient_id=patient_id, patient_name="Synthetic^Zed")
    with Collector(pki.server(pki.pacs)).running() as collector, Archive().running() as archive:
        with new_node(archive.port, syslog=settings(collector, pki)) as node:
            send(node.port, slide.paths)
            node.settled()
            echoscu(node.port, calling=intruder)
        wait_for(lambda: find(collector, "110100", "110121"), "the message that the node stopped")

    assert len(find(collector, "110100", "110120")) == 1
    assert find(collector, "110113", "110131") and find(collector, "110103")
    (alert,) = find(collector, "110113", "110126")
    assert alert.find("EventIdentification").get("EventOutcomeIndicator") != "0"
    caller = alert.findall("ActiveParticipant")[-1].attrib
    assert (caller["UserID"], caller["NetworkAccessPointID"]) == (intruder, LOOPBACK)

    (received, sent), (sending,) = find(collector, "110104"), find(collector, "110102")
    node_title, pacs_title = "AETITLES=FIMBRIA", "AETITLES=PACS"
    results = {uid.SegmentationStorage: len(archive.received) - 1, uid.Comprehensive3DSRStorage: 1}
    for message, parties, counts in [
        (received, (pacs_title, node_title), {uid.VLWholeSlideMicroscopyImageStorage: 1}),
        (sending, (node_title, pacs_title), results),
        (sent, (node_title, pacs_title), results),
    ]:
        assert (party(message, SOURCE), party(message, DESTINATION)) == parties
        objects = message.iter("ParticipantObjectIdentification")
        study_uid = slide.instances[0].dataset.StudyInstanceUID
        assert [it.get("ParticipantObjectID") for it in objects] == [study_uid, patient_id]
        classes = message.iter("SOPClass")
        assert {it.get("UID"): int(it.get("NumberOfInstances")) for it in classes} == counts
    assert b"Zed" not in b"".join(collector.messages)


def test_a_control_character_is_replaced(new_node, tmp_path):
    slide = small_slide(tmp_path / "slide", patient_id="A\x07B")
    with Collector().running() as collector:
        syslog = {"address": f"{LOOPBACK}:{collector.port}", "transport": "tcp"}
        with new_node(syslog=syslog) as node:
            send(node.port, slide.paths)
            received, *_ = wait_for(lambda: find(collector, "110104"), "the slide's message")
    *_, patient = received.iter("ParticipantObjectIdentification")
    assert patient.get("ParticipantObjectID") == patient[1].text == "A\ufffdB"


def test_nothing_is_lost_while_the_collector_restarts(new_node):
    collector = Collector()
    with new_node(syslog={"address": f"{LOOPBACK}:{collector.port}", "transport": "tcp"}) as node:
        for count in (1, 2):
            echoscu(node.port, calling=f"CALLER{count}")
            with collector.running():
                wait_for(lambda n=count: len(find(collector, "110113", "110126")) == n, "an alert")
    assert find(collector, "110100", "110120")


def test_nothing_is_lost_to_a_collector_that_refuses_our_certificate(new_node, pki):
    collector = Collector(pki.server(pki.pacs))
    with collector.running(), new_node(syslog=settings(collector, pki, pki.stranger)) as node:
        (down,) = wait_for(lambda: node.logged("the syslog collector is down"), "a warning")
        assert "refused us or our certificate" in down["reason"]
        node.restart(syslog=settings(collector, pki))
        wait_for(lambda: len(find(collector, "110100", "110120")) == 2, "both starts")


def test_a_datagram_holds_one_message(new_node):
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind((LOOPBACK, 0))
        udp.settimeout(120)
        with new_node(syslog={"address": f"{LOOPBACK}:{udp.getsockname()[1]}", "transport": "udp"}):
            events = (codes(checked(udp.recv(65536)), "EventID") for _ in range(10))
            assert ["110100"] in events
