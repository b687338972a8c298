//! Who is asking, and the record of what they were shown.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use axum::http::header::{self, HeaderMap};
use fimbria_formats::dicom::Sha256;
use parking_lot::Mutex;

use super::error::ApiError;
use super::server::Link;
use super::{App, login};
use fimbria_ledger::{Scope, TokenRecord};
use fimbria_lifecycle::{AuditEvent, AuditKind, Party, SlideId};
use fimbria_node::config::Web;
use fimbria_node::tokens::fingerprint;

const MAX_NAME_BYTES: usize = 256;
/// A slide that stays open has hundreds of tiles and polls, and one entry in this time.
const VIEW_LASTS: Duration = Duration::from_secs(15 * 60);

/// What a request offers as its login.
pub enum Claim {
    Proxied(String),
    Token(Sha256),
    Session(Sha256),
}

impl Claim {
    pub fn of(settings: &Web, headers: &HeaderMap, is_proxy: bool) -> Option<Self> {
        let proxied = settings.proxy.as_ref().filter(|_| is_proxy).and_then(|proxy| {
            // A second value is the browser's own, which the proxy has failed to remove.
            let [name] = Vec::from_iter(headers.get_all(&proxy.header)).try_into().ok()?;
            let name = str::from_utf8(header::HeaderValue::as_bytes(name)).ok()?.trim();
            (1..=MAX_NAME_BYTES).contains(&name.len()).then(|| Self::Proxied(name.into()))
        });
        let token = || {
            let (scheme, secret) =
                headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            scheme.eq_ignore_ascii_case("Bearer").then(|| Self::Token(fingerprint(secret)))
        };
        proxied.or_else(token).or_else(|| login::session_in(headers).map(Self::Session))
    }
}

#[derive(Clone)]
pub struct User {
    pub name: String,
    pub scope: Scope,
    pub address: IpAddr,
    pub session: Option<Sha256>,
}

/// The ledger is asked each time, so that a revocation holds from the next request on.
pub fn identify(app: &App, claim: Option<Claim>, link: Link) -> Result<Option<User>, ApiError> {
    let address = link.peer;
    let (token, session) = match claim {
        None => return Ok(None),
        Some(Claim::Proxied(name)) => {
            return Ok(Some(User { name, scope: Scope::Console, address, session: None }));
        }
        Some(Claim::Token(token)) => (Some(token), None),
        Some(Claim::Session(session)) => (app.sessions.token_of(session), Some(session)),
    };
    let Some(token) = token else { return Ok(None) };
    let record = app.node.read(|tx| tx.token_in_force(token))?;
    if record.is_none() && session.is_none() {
        refused(app, address)?;
    }
    Ok(record.map(|TokenRecord { name, scope, .. }| User { name, scope, address, session }))
}

/// Records a token that is unknown or revoked.
pub fn refused(app: &App, address: IpAddr) -> Result<(), ApiError> {
    let Some(unrecorded) = app.refusals.lock().pass(Instant::now()) else { return Ok(()) };
    let mut reason = "the console does not know its token".to_owned();
    if unrecorded > 0 {
        reason += &format!(" ({unrecorded} refusals before this were not recorded)");
    }
    tracing::warn!(%address, reason, "caller refused");
    let event = AuditEvent {
        peer: Some(party(address)),
        ..AuditEvent::new(AuditKind::CallerRefused, reason)
    };
    Ok(app.node.write(|tx| tx.audit(event))?)
}

fn party(address: IpAddr) -> Party {
    Party { name: address.to_string(), ae_title: None, host: Some(address.to_string()) }
}

/// When each user's view of each slide was last recorded.
#[derive(Default)]
pub struct Views(Mutex<HashMap<(String, SlideId), Instant>>);

impl User {
    pub fn audit(&self, app: &App, event: AuditEvent) -> Result<(), ApiError> {
        let event =
            AuditEvent { user: Some(self.name.clone()), peer: Some(party(self.address)), ..event };
        Ok(app.node.write(|tx| tx.audit(event))?)
    }

    /// Nothing of a slide is shown unless this succeeds.
    pub fn views(&self, app: &App, slide: SlideId) -> Result<(), ApiError> {
        let (mut recorded, key) = (app.views.0.lock(), (self.name.clone(), slide));
        if recorded.get(&key).is_none_or(|time| time.elapsed() >= VIEW_LASTS) {
            self.audit(app, AuditEvent::about(slide, AuditKind::Viewed, "In the console."))?;
            recorded.retain(|_, time| time.elapsed() < VIEW_LASTS);
            recorded.insert(key, Instant::now());
        }
        Ok(())
    }
}
