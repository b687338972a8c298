//! An audit event as XML, by the schema of PS3.15 A.5.1.

use std::net::IpAddr;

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

pub fn xml(event: &AuditEvent, origin: &Origin) -> String {
    let node = &Party {
        name: origin.ae_title.clone(),
        ae_title: Some(origin.ae_title.clone()),
        host: Some(origin.host.clone()).filter(|host| !host.is_empty()),
    };
    let identify = |id, kind, action| identification(event, id, kind, action);
    let transfer = |id, action, from, to, study| {
        let (from, to) =
            (participant(from, true, Some(SOURCE)), participant(to, false, Some(DESTINATION)));
        (identify(id, None, action), from + &to, Some(study))
    };
    let activity = |kind| {
        let application = participant(node, false, Some(APPLICATION));
        (identify(APPLICATION_ACTIVITY, Some(kind), "E"), application, None)
    };
    let alert = |kind, performer: Option<&Party>| {
        let performer = performer.map(|party| participant(party, false, None)).unwrap_or_default();
        (
            identify(SECURITY_ALERT, Some(kind), "E"),
            participant(node, true, None) + &performer,
            None,
        )
    };
    let (identification, participants, study) = match &event.kind {
        EventKind::Started => activity(APPLICATION_START),
        EventKind::Stopped => activity(APPLICATION_STOP),
        EventKind::Received { from, study } => {
            transfer(INSTANCES_TRANSFERRED, "C", from, node, study)
        }
        EventKind::Sending { to, study } => transfer(BEGIN_TRANSFERRING, "E", node, to, study),
        EventKind::Sent { to, study } => transfer(INSTANCES_TRANSFERRED, "R", node, to, study),
        EventKind::Accessed { action, user, study } => {
            let person = user.clone().map(|name| Party { name, ae_title: None, host: None });
            let person = person.map(|party| participant(&party, true, None)).unwrap_or_default();
            let participants = person + &participant(node, user.is_none(), None);
            (identify(INSTANCES_ACCESSED, None, action_code(*action)), participants, Some(study))
        }
        EventKind::CallerRefused { caller } => alert(NODE_AUTHENTICATION, Some(caller)),
        EventKind::ConfigurationChanged { .. } => alert(SOFTWARE_CONFIGURATION, None),
    };
    let application_server = element("AuditSourceTypeCode", &[("csd-code", "4")], "");
    let source_id = [("AuditSourceID", origin.ae_title.as_str())];
    let source = element("AuditSourceIdentification", &source_id, &application_server);
    let objects = study.map(study_and_patient).unwrap_or_default();
    let message =
        element("AuditMessage", &[], &[identification, participants, source, objects].concat());
    format!(r#"<?xml version="1.0" encoding="UTF-8"?>{message}"#)
}

fn action_code(action: Action) -> &'static str {
    match action {
        Action::Create => "C",
        Action::Read => "R",
        Action::Update => "U",
        Action::Delete => "D",
    }
}

fn identification(event: &AuditEvent, id: Code, kind: Option<Code>, action: &str) -> String {
    let description = match &event.kind {
        EventKind::ConfigurationChanged { subject } => format!("{subject}: {}", event.description),
        _ => event.description.clone(),
    };
    let content = [
        coded("EventID", Some(id)),
        coded("EventTypeCode", kind),
        element("EventOutcomeDescription", &[], &escaped(&description)),
    ];
    let attributes = [
        ("EventActionCode", action),
        ("EventDateTime", &format!("{:.3}", event.time)),
        ("EventOutcomeIndicator", if event.succeeded { "0" } else { "4" }),
    ];
    element("EventIdentification", &attributes, &content.concat())
}

fn participant(party: &Party, is_requestor: bool, role: Option<Code>) -> String {
    let ae_titles = party.ae_title.as_ref().map(|title| format!("AETITLES={title}"));
    let mut attributes = vec![("UserID", party.name.as_str())];
    attributes.extend(ae_titles.as_deref().map(|titles| ("AlternativeUserID", titles)));
    attributes.push(("UserIsRequestor", if is_requestor { "true" } else { "false" }));
    if let Some(host) = &party.host {
        let kind = if host.parse::<IpAddr>().is_ok() { "2" } else { "1" };
        attributes
            .extend([("NetworkAccessPointID", &**host), ("NetworkAccessPointTypeCode", kind)]);
    }
    element("ActiveParticipant", &attributes, &coded("RoleIDCode", role))
}

fn study_and_patient(study: &Study) -> String {
    let class = |(uid, count): &(String, usize)| {
        element("SOPClass", &[("UID", uid), ("NumberOfInstances", &count.to_string())], "")
    };
    let classes: String = study.sop_classes.iter().map(class).collect();
    let classes = element("ParticipantObjectDescription", &[], &classes);
    let id_type = "ParticipantObjectIDTypeCode";
    let patient_number =
        [("csd-code", "2"), ("codeSystemName", "RFC-3881"), ("originalText", "Patient Number")];
    let patient_id = study.patient_id.as_deref().filter(|id| !id.is_empty()).unwrap_or("<none>");
    object(&study.study_uid, ("2", "3"), &coded(id_type, Some(STUDY_INSTANCE_UID)), &classes)
        + &object(patient_id, ("1", "1"), &element(id_type, &patient_number, ""), "")
}

/// The schema demands a name, so the ID stands in for it.
fn object(id: &str, (kind, role): (&str, &str), id_type: &str, description: &str) -> String {
    let attributes = [
        ("ParticipantObjectID", id),
        ("ParticipantObjectTypeCode", kind),
        ("ParticipantObjectTypeCodeRole", role),
    ];
    let name = element("ParticipantObjectName", &[], &escaped(id));
    element("ParticipantObjectIdentification", &attributes, &[id_type, &name, description].concat())
}

fn coded(name: &str, code: Option<Code>) -> String {
    let Some((value, meaning)) = code else { return String::new() };
    element(name, &[("csd-code", value), ("codeSystemName", "DCM"), ("originalText", meaning)], "")
}

/// `content` is XML already; the attributes' values are text.
fn element(name: &str, attributes: &[(&str, &str)], content: &str) -> String {
    let attribute = |(name, value): &(&str, &str)| format!(r#" {name}="{}""#, escaped(value));
    let attributes: String = attributes.iter().map(attribute).collect();
    format!("<{name}{attributes}>{content}</{name}>")
}

/// XML 1.0 has no way to write most control characters.
fn escaped(text: &str) -> String {
    let legal = text.chars().take(MAX_VALUE_CHARS).map(|character| match character {
        '\0'..='\u{1f}' | '\u{fffe}' | '\u{ffff}' => char::REPLACEMENT_CHARACTER,
        _ => character,
    });
    quick_xml::escape::escape(String::from_iter(legal)).into_owned()
}
