//! Every request passes here: its host, its origin and its login are checked before any route is
//! looked for, so a new route is closed unless it is listed as open.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderMap, HeaderValue};
use axum::http::uri::Authority;
use axum::http::{StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};

use super::error::ApiError;
use super::server::Link;
use super::user::{self, Claim};
use super::{App, Shared, pages};
use fimbria_ledger::Scope;
use fimbria_node::config::Web;

/// They say only whether the node is up.
const PROBES: [&str; 2] = ["/healthz", "/readyz"];
const LOGIN: [&str; 4] = ["/login", "/static/login.js", "/static/base.css", "/static/icon.svg"];
const METRICS: &str = "/metrics";

const OPEN_TIME_LIMIT: Duration = Duration::from_secs(15);
const TIME_LIMIT: Duration = Duration::from_secs(300);

/// The hash is that of the one style element that OpenSeadragon adds.
const POLICY: &str = "default-src 'none'; script-src 'self'; img-src 'self'; connect-src 'self'; \
     style-src 'self' 'sha256-9xTiqzfwFaL2SGb1rmr8gysEwVVjIvqWAgmZgqFqpEE='; \
     form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("cache-control", "no-store"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
];

pub async fn guard(State(app): Shared, request: Request, next: Next) -> Response {
    let mut response = admit(app, request, next).await.into_response();
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

async fn admit(app: Arc<App>, mut request: Request, next: Next) -> Result<Response, ApiError> {
    let link = request.extensions().get::<Link>().copied();
    let link = link.ok_or_else(|| ApiError::internal("a request came by no connection"))?;
    let (settings, headers, path) = (&app.settings, request.headers(), request.uri().path());
    let is_proxy = settings.proxy.as_ref().is_some_and(|proxy| proxy.address.contains(link.peer));
    let forbidden = |sentence| Err(ApiError::new(StatusCode::FORBIDDEN, sentence));

    let host = own_host(settings, headers, link)?;
    if !(PROBES.contains(&path) || settings.tls.is_some() || is_proxy || link.peer.is_loopback()) {
        return forbidden("This console is reached through its proxy.");
    }
    let claim = Claim::of(settings, headers, is_proxy);
    let has_own_origin = match headers.get(header::ORIGIN) {
        Some(origin) => is_own_origin(settings, origin, &host, is_proxy),
        // A browser names the origin of whatever may change something, and sends no token unasked.
        None => request.method().is_safe() || matches!(claim, Some(Claim::Token(_))),
    };
    if !has_own_origin {
        return forbidden("The request does not come from the console's own pages.");
    }
    if PROBES.contains(&path) || LOGIN.contains(&path) {
        return within(OPEN_TIME_LIMIT, next.run(request)).await;
    }

    let Some(user) = app.clone().blocking(move |app| user::identify(app, claim, link)).await?
    else {
        return match pages::is_page(request.uri().path()) {
            true => {
                Ok(Redirect::to(&format!("/login?next={}", request.uri().path())).into_response())
            }
            false => Err(ApiError::new(StatusCode::UNAUTHORIZED, "Log in, or send a token.")),
        };
    };
    if user.scope == Scope::Metrics && request.uri().path() != METRICS {
        return forbidden("This token opens only /metrics.");
    }
    request.extensions_mut().insert(user);
    within(TIME_LIMIT, next.run(request)).await
}

async fn within(
    limit: Duration,
    answer: impl Future<Output = Response>,
) -> Result<Response, ApiError> {
    let too_long = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "The request took too long.");
    tokio::time::timeout(limit, answer).await.map_err(too_long)
}

/// Another name is how a foreign site would reach the console, by pointing that name at it.
fn own_host(settings: &Web, headers: &HeaderMap, link: Link) -> Result<Authority, ApiError> {
    let is_own = |host: &Authority| {
        let address = host.host().trim_matches(['[', ']']).parse::<std::net::IpAddr>();
        address.is_ok_and(|address| address.is_loopback() || address == link.own)
            || host.host().eq_ignore_ascii_case("localhost")
            || is_configured(settings, host)
    };
    let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.filter(is_own).ok_or(ApiError::new(
        StatusCode::MISDIRECTED_REQUEST,
        "The console does not answer to this name. Add it to [web] host_names.",
    ))
}

fn is_configured(settings: &Web, host: &Authority) -> bool {
    settings.host_names.iter().any(|name| host.host().eq_ignore_ascii_case(name.as_str()))
}

/// A proxy may end TLS, and may put the node's address in Host.
fn is_own_origin(settings: &Web, origin: &HeaderValue, host: &Authority, is_proxy: bool) -> bool {
    let Ok(origin) = Uri::try_from(origin.as_bytes()) else { return false };
    let scheme = if settings.tls.is_some() { "https" } else { "http" };
    let is_rewritten = is_proxy && !is_configured(settings, host);
    (is_proxy || origin.scheme_str() == Some(scheme))
        && origin.authority().is_some_and(|authority| {
            authority == host || (is_rewritten && is_configured(settings, authority))
        })
}
