//! Accepts associations, and answers their requests.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use dicom_dictionary_std::uids;
use dicom_ul::pdu::Pdu;

use super::command::{C_ECHO, C_STORE, Command, N_EVENT_REPORT};
use super::commitment;
use super::link::{Link, Message, violation};
use super::negotiation::{self, Context, DEFAULT_MAX_PDU_BYTES};
use crate::incoming::{Transfer, is_storage_class};
use crate::transport::{Connection, Listener, Permit};
use crate::{Credentials, Failure, Handler, Offer, ServerTls, Status, Syntaxes};

#[derive(Clone, Debug)]
pub struct AcceptorSettings {
    pub listen: SocketAddr,
    pub tls: Option<ServerTls>,
    /// Associations at once. One more is rejected as transient.
    pub max_associations: usize,
    /// For silence between messages, and for each 16 KiB within one.
    pub timeout: Duration,
    /// The longest PDU that senders are asked to use, in bytes, or 0 for no limit.
    pub max_pdu_bytes: u32,
    pub syntaxes: Syntaxes,
}

impl AcceptorSettings {
    /// No TLS, 32 associations, 60 s, 1 MiB, any syntax.
    pub fn new(listen: SocketAddr) -> Self {
        Self {
            listen,
            tls: None,
            max_associations: 32,
            timeout: Duration::from_secs(60),
            max_pdu_bytes: DEFAULT_MAX_PDU_BYTES,
            syntaxes: Syntaxes::new(),
        }
    }
}

/// Listens on threads of its own. Dropping it stops it: transfers under way are aborted, commits
/// under way are finished and answered, and the handler is not called afterwards.
pub struct Acceptor(Listener);

impl Acceptor {
    pub fn start(settings: AcceptorSettings, handler: Arc<dyn Handler>) -> io::Result<Self> {
        let (listen, permits) = (settings.listen, settings.max_associations);
        Listener::start(listen, permits, handler, move |connection| {
            let stream = connection.stream(settings.tls.as_ref(), settings.timeout)?;
            let mut link = Link::new(stream, settings.timeout);
            associate(connection, &mut link, &settings).inspect_err(|_| link.abort())
        })
        .map(Self)
    }

    /// Where it listens, with the port that the system chose for port 0.
    pub fn address(&self) -> SocketAddr {
        self.0.address()
    }
}

fn associate(
    connection: &Connection,
    link: &mut Link,
    settings: &AcceptorSettings,
) -> io::Result<()> {
    let Pdu::AssociationRQ(request) = link.receive_pdu()? else {
        return Err(violation("the peer did not ask for an association"));
    };
    let credentials = Credentials::Dimse {
        calling_ae_title: negotiation::ae_title(&request.calling_ae_title),
        called_ae_title: negotiation::ae_title(&request.called_ae_title),
    };
    let caller = connection.caller(credentials);
    let admitted = negotiation::check_protocol(&request)
        .inspect_err(|no| connection.report(Some(&caller), &no.source.to_string(), false))
        .and_then(|()| connection.admit(caller).map_err(negotiation::rejection));
    let permit = match admitted {
        Ok(permit) => permit,
        Err(rejection) => return link.send_pdu(&rejection.into()),
    };

    link.limit_pdus(negotiation::max_pdu_bytes(&request.user_variables))?;
    let (answer, contexts) =
        negotiation::accept(&request, &settings.syntaxes, settings.max_pdu_bytes);
    if contexts.is_empty() {
        let reason = "none of the proposed SOP classes is taken in the proposed transfer syntaxes";
        connection.report(Some(&permit.caller), reason, false);
    }
    link.send_pdu(&answer.into())?;

    while let Message::Command(context_id, request) = link.receive()? {
        let context = contexts.iter().find(|context| context.id == context_id);
        let context =
            context.ok_or_else(|| violation("the peer used a context that is not open"))?;
        let result = perform(&permit, link, context, &request)?;
        link.send_command(context_id, &request.response(result))?;
    }
    // First, so that the caller finds the permit free if it comes straight back.
    drop(permit);
    link.send_pdu(&Pdu::ReleaseRP)
}

/// The outer error ends the association; the inner one is only the answer to this request.
fn perform(
    permit: &Permit,
    link: &mut Link,
    context: &Context,
    request: &Command,
) -> io::Result<Result<(), Failure>> {
    match (request.field, context.sop_class_uid.as_str()) {
        _ if request.is_response() => Err(violation("the peer answered what was never asked")),
        (C_STORE, class) if is_storage_class(class) => {
            let mut incoming = match offer(permit, context, request) {
                Ok(offer) => Transfer::open(permit.handler(), &permit.caller, &offer),
                Err(failure) => Transfer::refused(failure),
            };
            link.receive_data_set(context.id, request, |bytes| {
                incoming.push(bytes);
                Ok(())
            })?;
            Ok(incoming.commit())
        }
        (N_EVENT_REPORT, uids::STORAGE_COMMITMENT_PUSH_MODEL) => {
            let report = commitment::receive_report(link, context, request)?;
            Ok(report.and_then(|report| permit.handler().committed(&permit.caller, &report)))
        }
        (field, _) => {
            link.receive_data_set(context.id, request, |_| Ok(()))?;
            Ok(match field {
                C_ECHO => Ok(()),
                _ => Err(Failure::new(Status::UNRECOGNIZED_OPERATION, "no such service here")),
            })
        }
    }
}

fn offer(permit: &Permit, context: &Context, request: &Command) -> Result<Offer, Failure> {
    if request.sop_class_uid.as_ref() != Some(&context.sop_class_uid) {
        let comment = "the SOP class is not that of the presentation context";
        return Err(permit.refuse_instance(Status::SOP_CLASS_NOT_SUPPORTED, comment, &[]));
    }
    let Some(sop_instance_uid) = request.sop_instance_uid.clone() else {
        let comment = "the SOP Instance UID is not 1 to 64 digits and dots";
        return Err(permit.refuse_instance(Status::INVALID_SOP_INSTANCE, comment, &[]));
    };
    if !request.has_data_set {
        let comment = "the request has no data set";
        return Err(permit.refuse_instance(Status::CANNOT_UNDERSTAND, comment, &[]));
    }
    Ok(Offer {
        sop_class_uid: context.sop_class_uid.clone(),
        sop_instance_uid,
        transfer_syntax_uid: context.transfer_syntax_uid.clone(),
    })
}
