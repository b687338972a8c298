//! An audit event as XML, by the schema of PS3.15 A.5.1.

use std::io;
use std::net::IpAddr;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};
use quick_xml::writer::ElementWriter;

use super::{Action, AuditEvent, EventKind, Party, Study};

/// Keeps a message well within the 32 KiB that every collector takes (PS3.15 A.6).
const MAX_VALUE_CHARS: usize = 1000;

/// The node that reports.
pub struct Origin {
    pub ae_title: String,
    pub host: String,
}

/// A code's value and meaning in the scheme DCM.
type Code = (&'static str, &'static str);

const APPLICATION_ACTIVITY: Code = ("110100", "Application Activity");
const BEGIN_TRANSFERRING: Code = ("110102", "Begin Transferring DICOM Instances");
const INSTANCES_ACCESSED: Code = ("110103", "DICOM Instances Accessed");
const INSTANCES_TRANSFERRED: Code = ("110104", "DICOM Instances Transferred");
const SECURITY_ALERT: Code = ("110113", "Security Alert");
const APPLICATION_START: Code = ("110120", "Application Start");
const APPLICATION_STOP: Code = ("110121", "Application Stop");
const NODE_AUTHENTICATION: Code = ("110126", "Node Authentication");
const SOFTWARE_CONFIGURATION: Code = ("110131", "Software Configuration");
const APPLICATION: Code = ("110150", "Application");
const DESTINATION: Code = ("110152", "Destination Role ID");
const SOURCE: Code = ("110153", "Source Role ID");
const STUDY_INSTANCE_UID: Code = ("110180", "Study Instance UID");
const APPLICATION_SERVER: &str = "4";

type Xml = Writer<Vec<u8>>;
/// With whether it is the requestor, and its role.
type Participant<'a> = (&'a Party, bool, Option<Code>);

pub fn xml(event: &AuditEvent, origin: &Origin) -> io::Result<String> {
    let node = &Party {
        name: origin.ae_title.clone(),
        ae_title: Some(origin.ae_title.clone()),
        host: Some(origin.host.clone()).filter(|host| !host.is_empty()),
    };
    let transfer = |id, action, from, to, study| {
        let parties = vec![(from, true, Some(SOURCE)), (to, false, Some(DESTINATION))];
        (id, None, action, parties, Some(study))
    };
    let activity = |kind| {
        (APPLICATION_ACTIVITY, Some(kind), "E", vec![(node, false, Some(APPLICATION))], None)
    };
    let alert = |kind, parties| (SECURITY_ALERT, Some(kind), "E", parties, None);
    let person;
    let (id, kind, action, parties, study) = match &event.kind {
        EventKind::Started => activity(APPLICATION_START),
        EventKind::Stopped => activity(APPLICATION_STOP),
        EventKind::Received { from, study } => {
            transfer(INSTANCES_TRANSFERRED, "C", from, node, study)
        }
        EventKind::Sending { to, study } => transfer(BEGIN_TRANSFERRING, "E", node, to, study),
        EventKind::Sent { to, study } => transfer(INSTANCES_TRANSFERRED, "R", node, to, study),
        EventKind::Accessed { action, user, study } => {
            person = user.clone().map(|name| Party { name, ae_title: None, host: None });
            let parties = person.iter().map(|person| (person, true, None));
            let parties = parties.chain([(node, user.is_none(), None)]).collect();
            (INSTANCES_ACCESSED, None, action_code(*action), parties, Some(study))
        }
        EventKind::CallerRefused { caller } => {
            alert(NODE_AUTHENTICATION, vec![(node, true, None), (caller, false, None)])
        }
        EventKind::ConfigurationChanged { .. } => {
            alert(SOFTWARE_CONFIGURATION, vec![(node, true, None)])
        }
    };
    let mut xml = Writer::new(Vec::new());
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("AuditMessage").write_inner_content(|xml| {
        identification(xml, event, id, kind, action)?;
        parties.into_iter().try_for_each(|party| participant(xml, party))?;
        let source = [("AuditSourceID", origin.ae_title.as_str())];
        element(xml, "AuditSourceIdentification", &source).write_inner_content(|xml| {
            empty(xml, "AuditSourceTypeCode", &[("csd-code", APPLICATION_SERVER)])
        })?;
        study.map_or(Ok(()), |study| study_and_patient(xml, study))
    })?;
    String::from_utf8(xml.into_inner()).map_err(io::Error::other)
}

fn action_code(action: Action) -> &'static str {
    match action {
        Action::Create => "C",
        Action::Read => "R",
        Action::Update => "U",
        Action::Delete => "D",
    }
}

fn identification(
    xml: &mut Xml,
    event: &AuditEvent,
    id: Code,
    kind: Option<Code>,
    action: &str,
) -> io::Result<()> {
    let description = match &event.kind {
        EventKind::ConfigurationChanged { subject } => format!("{subject}: {}", event.description),
        _ => event.description.clone(),
    };
    let attributes = [
        ("EventActionCode", action),
        ("EventDateTime", &format!("{:.3}", event.time)),
        ("EventOutcomeIndicator", if event.succeeded { "0" } else { "4" }),
    ];
    element(xml, "EventIdentification", &attributes).write_inner_content(|xml| {
        coded(xml, "EventID", Some(id))?;
        coded(xml, "EventTypeCode", kind)?;
        text(xml, "EventOutcomeDescription", &description)
    })?;
    Ok(())
}

fn participant(xml: &mut Xml, (party, is_requestor, role): Participant<'_>) -> io::Result<()> {
    let ae_titles = party.ae_title.as_ref().map(|title| format!("AETITLES={title}"));
    let mut attributes = vec![("UserID", party.name.as_str())];
    attributes.extend(ae_titles.as_deref().map(|titles| ("AlternativeUserID", titles)));
    attributes.push(("UserIsRequestor", if is_requestor { "true" } else { "false" }));
    if let Some(host) = &party.host {
        let kind = if host.parse::<IpAddr>().is_ok() { "2" } else { "1" };
        attributes
            .extend([("NetworkAccessPointID", &**host), ("NetworkAccessPointTypeCode", kind)]);
    }
    let participant = element(xml, "ActiveParticipant", &attributes);
    participant.write_inner_content(|xml| coded(xml, "RoleIDCode", role)).map(drop)
}

/// The schema demands a name for each, so the ID stands in for it.
fn study_and_patient(xml: &mut Xml, study: &Study) -> io::Result<()> {
    let (id_type, name) = ("ParticipantObjectIDTypeCode", "ParticipantObjectName");
    object(xml, &study.study_uid, "2", "3").write_inner_content(|xml| {
        coded(xml, id_type, Some(STUDY_INSTANCE_UID))?;
        text(xml, name, &study.study_uid)?;
        xml.create_element("ParticipantObjectDescription").write_inner_content(|xml| {
            study.sop_classes.iter().try_for_each(|(uid, count)| {
                empty(xml, "SOPClass", &[("UID", uid), ("NumberOfInstances", &count.to_string())])
            })
        })?;
        Ok(())
    })?;
    let patient_number =
        [("csd-code", "2"), ("codeSystemName", "RFC-3881"), ("originalText", "Patient Number")];
    let patient_id = study.patient_id.as_deref().filter(|id| !id.is_empty()).unwrap_or("<none>");
    object(xml, patient_id, "1", "1").write_inner_content(|xml| {
        empty(xml, id_type, &patient_number)?;
        text(xml, name, patient_id)
    })?;
    Ok(())
}

fn object<'a>(xml: &'a mut Xml, id: &str, kind: &str, role: &str) -> ElementWriter<'a, Vec<u8>> {
    let attributes = [
        ("ParticipantObjectID", id),
        ("ParticipantObjectTypeCode", kind),
        ("ParticipantObjectTypeCodeRole", role),
    ];
    element(xml, "ParticipantObjectIdentification", &attributes)
}

fn coded(xml: &mut Xml, name: &str, code: Option<Code>) -> io::Result<()> {
    let Some((value, meaning)) = code else { return Ok(()) };
    empty(xml, name, &[("csd-code", value), ("codeSystemName", "DCM"), ("originalText", meaning)])
}

fn empty(xml: &mut Xml, name: &str, attributes: &[(&str, &str)]) -> io::Result<()> {
    element(xml, name, attributes).write_empty().map(drop)
}

fn text(xml: &mut Xml, name: &str, value: &str) -> io::Result<()> {
    xml.create_element(name).write_text_content(BytesText::new(&legal(value))).map(drop)
}

fn element<'a>(
    xml: &'a mut Xml,
    name: &'a str,
    attributes: &[(&str, &str)],
) -> ElementWriter<'a, Vec<u8>> {
    attributes.iter().fold(xml.create_element(name), |element, (key, value)| {
        element.with_attribute((*key, legal(value).as_str()))
    })
}

/// XML 1.0 has no way to write most control characters, and quick-xml lets them through.
fn legal(text: &str) -> String {
    let legal = text.chars().take(MAX_VALUE_CHARS).map(|character| match character {
        '\0'..='\u{1f}' | '\u{fffe}' | '\u{ffff}' => char::REPLACEMENT_CHARACTER,
        _ => character,
    });
    legal.collect()
}
