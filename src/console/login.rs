//! A browser trades a token for a session. Sessions live in memory, and end with the node.

use std::collections::HashMap;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::http::header::{self, HeaderMap};
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Extension, Form, Json};
use cookie::{Cookie, SameSite};
use fimbria_formats::dicom::Sha256;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::ApiError;
use super::server::Link;
use super::user::{self, User};
use super::{Shared, pages};
use fimbria_ledger::Scope;
use fimbria_lifecycle::{AuditEvent, AuditKind, Time};
use fimbria_node::tokens::{fingerprint, new_secret};

/// By the hash of their cookie: the token's hash, and when they end.
#[derive(Default)]
pub struct Sessions(Mutex<HashMap<Sha256, (Sha256, Time)>>);

impl Sessions {
    pub fn token_of(&self, session: Sha256) -> Option<Sha256> {
        self.0
            .lock()
            .get(&session)
            .filter(|(_, end)| fimbria_ledger::now() < *end)
            .map(|(token, _)| *token)
    }
}

/// Cookies know no ports, and two nodes may share a machine.
fn cookie_name(headers: &HeaderMap) -> String {
    let host = headers.get(header::HOST).map_or(&[][..], |host| host.as_bytes());
    format!("fimbria-{}", hex::encode(Sha256::of(host).0.first_chunk::<4>().unwrap_or(&[0; 4])))
}

pub fn session_in(headers: &HeaderMap) -> Option<Sha256> {
    let name = cookie_name(headers);
    let lines = headers.get_all(header::COOKIE).into_iter().filter_map(|line| line.to_str().ok());
    let own = lines.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == name);
    own.map(|cookie| fingerprint(cookie.value()))
}

#[derive(Deserialize)]
pub struct Fields {
    #[serde(default)]
    token: String,
    next: Option<String>,
}

impl Fields {
    fn next(&self) -> &str {
        self.next.as_deref().filter(|path| pages::is_page(path)).unwrap_or("/")
    }
}

pub async fn page(Query(fields): Query<Fields>) -> Response {
    pages::login(fields.next(), None).into_response()
}

pub async fn log_in(
    State(app): Shared,
    Extension(link): Extension<Link>,
    headers: HeaderMap,
    Form(fields): Form<Fields>,
) -> Result<Response, ApiError> {
    app.blocking(move |app| {
        let again = |why| (StatusCode::UNAUTHORIZED, pages::login(fields.next(), Some(why)));
        let token = fingerprint(&fields.token);
        let Some(record) = app.node.read(|tx| tx.token_in_force(token))? else {
            user::refused(app, link.peer)?;
            return Ok(again("This token is unknown, or has been revoked.").into_response());
        };
        if record.scope != Scope::Console {
            return Ok(again("This token opens only the metrics.").into_response());
        }
        let user =
            User { name: record.name, scope: record.scope, address: link.peer, session: None };
        user.audit(app, AuditEvent::new(AuditKind::LoggedIn, "To the console."))?;

        let (secret, now) = (new_secret().map_err(ApiError::internal)?, fimbria_ledger::now());
        let mut sessions = app.sessions.0.lock();
        sessions.retain(|_, (_, end)| now < *end);
        sessions.insert(fingerprint(&secret), (token, now.plus(app.settings.session)));
        // The origin, which has been checked, also shows TLS that a proxy ends.
        let origin = headers.get(header::ORIGIN);
        let is_secure = origin.is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
        let cookie = Cookie::build((cookie_name(&headers), secret))
            .path("/")
            .http_only(true)
            .same_site(SameSite::Lax)
            .secure(is_secure || app.settings.tls.is_some());
        let cookie = [(header::SET_COOKIE, cookie.build().to_string())];
        Ok((cookie, Redirect::to(fields.next())).into_response())
    })
    .await
}

pub async fn log_out(State(app): Shared, Extension(user): Extension<User>) -> Json<Value> {
    let ended = user.session.and_then(|session| app.sessions.0.lock().remove(&session));
    Json(json!({ "ended": ended.is_some() }))
}

pub async fn session(Extension(user): Extension<User>) -> Json<Value> {
    Json(json!({ "user": user.name, "can_log_out": user.session.is_some() }))
}
