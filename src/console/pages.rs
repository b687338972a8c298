//! The login page, the one page that the scripts fill, and the files that they load. All are
//! built into the program.

use axum::extract::Path;
use axum::http::header;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use rust_embed::Embed;

use super::error::ApiError;

#[derive(Embed)]
#[folder = "src/console/static"]
struct Files;

/// Whether it is an address that a person may have open. None names a patient.
pub fn is_page(path: &str) -> bool {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
    matches!(path, "/" | "/operations") || path.strip_prefix("/slides/").is_some_and(is_number)
}

pub async fn file(Path(name): Path<String>) -> Result<Response, ApiError> {
    let file = Files::get(&name).ok_or(ApiError::not_found("file"))?;
    Ok(([(header::CONTENT_TYPE, media_type(&name))], file.data).into_response())
}

pub fn media_type(name: &str) -> &'static str {
    match name.rsplit('.').next().unwrap_or_default() {
        "js" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "txt" => "text/plain; charset=utf-8",
        "csv" => "text/csv; charset=utf-8",
        "svg" => "image/svg+xml",
        "png" => "image/png",
        "jpg" => "image/jpeg",
        "json" => "application/json",
        "geojson" => "application/geo+json",
        "dcm" => "application/dicom",
        _ => "application/octet-stream",
    }
}

pub async fn console() -> Html<String> {
    let head = html! {
        link rel="stylesheet" href="/static/lists.css";
        link rel="stylesheet" href="/static/slide/slide.css";
        script defer src="/static/vendor/openseadragon.min.js" {}
        script type="module" src="/static/main.js" {}
    };
    let body = html! {
        header.top {
            a.brand href="/" { img src="/static/icon.svg" alt=""; "Fimbria" }
            nav aria-label="Pages" {
                a href="/" { "Worklist" }
                a href="/operations" { "Operations" span #trouble .badge hidden {} }
            }
            span #offline role="alert" hidden { "No contact with the node. What you see may be out of date." }
            button #help .plain type="button" { "Keys " kbd { "?" } }
            span #user {}
            button #log-out .plain type="button" hidden { "Log out" }
        }
        main #page { noscript { p.empty { "The console needs JavaScript." } } }
        div #toast role="status" {}
    };
    page(head, body)
}

pub fn login(next: &str, problem: Option<&str>) -> Html<String> {
    let body = html! {
        main.login {
            form method="post" action="/login" {
                h1.brand { img src="/static/icon.svg" alt=""; "Fimbria" }
                label for="token" { "Your token" }
                input #token name="token" type="password" autocomplete="current-password" required autofocus;
                input name="next" type="hidden" value=(next);
                @if let Some(problem) = problem { p.problem role="alert" { (problem) } }
                button.primary { "Log in" }
                p.quiet {
                    "The node’s administrator makes one with " code { "fimbria tokens add NAME" }
                    ". The slides that you view are recorded."
                }
            }
        }
    };
    page(html! { script type="module" src="/static/login.js" {} }, body)
}

fn page(head: Markup, body: Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Fimbria" }
                link rel="icon" href="/static/icon.svg";
                link rel="stylesheet" href="/static/base.css";
                (head)
            }
            body { (body) }
        }
    };
    Html(page.into_string())
}
