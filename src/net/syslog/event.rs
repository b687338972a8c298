//! What an audit message says (PS3.15 A.5.3).

#[derive(Clone, Debug, PartialEq)]
pub struct AuditEvent {
    pub time: jiff::Timestamp,
    pub kind: EventKind,
    pub succeeded: bool,
    /// A sentence: the Event Outcome Description.
    pub description: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum EventKind {
    /// 110100 Application Activity.
    Started,
    Stopped,
    /// 110104 DICOM Instances Transferred.
    Received {
        from: Party,
        study: Study,
    },
    /// 110102 Begin Transferring DICOM Instances.
    Sending {
        to: Party,
        study: Study,
    },
    /// 110104.
    Sent {
        to: Party,
        study: Study,
    },
    /// 110103 DICOM Instances Accessed: an analysis reads, results are created, pixels deleted.
    /// `user` is the operator who asked, if it was not the node's own doing.
    Accessed {
        action: Action,
        user: Option<String>,
        study: Study,
    },
    /// 110113 Security Alert, of type Node Authentication.
    CallerRefused {
        caller: Party,
    },
    /// 110113 Security Alert, of type Software Configuration. `subject` names the file or bundle.
    ConfigurationChanged {
        subject: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Create,
    Read,
    Update,
    Delete,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Party {
    /// A source's or destination's name, or its AE title.
    pub name: String,
    pub ae_title: Option<String>,
    /// An IP address or a host name, without a port.
    pub host: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Study {
    pub study_uid: String,
    /// PS3.15 demands the patient's ID in these messages. The name is never sent.
    pub patient_id: Option<String>,
    /// SOP Class UID and the number of its instances.
    pub sop_classes: Vec<(String, usize)>,
}
