//! Every address that the console answers. docs/console.md has the same table.

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::routing::{get, post};
use axum::{Router, middleware};

use super::error::ApiError;
use super::{App, cases, guard, login, operations, pages, probes, results, slides, tiles};

const MAX_BODY_BYTES: usize = 16 << 10;

pub fn router(app: Arc<App>) -> Router {
    Router::new()
        .route("/", get(pages::console))
        .route("/operations", get(pages::console))
        .route("/slides/{slide}", get(pages::console))
        .route("/static/{*file}", get(pages::file))
        .route("/login", get(login::page).post(login::log_in))
        .route("/healthz", get(probes::health))
        .route("/readyz", get(probes::readiness))
        .route("/metrics", get(probes::metrics))
        .route("/api/session", get(login::session).delete(login::log_out))
        .route("/api/cases", get(cases::list).post(cases::search))
        .route("/api/cases.csv", post(cases::export))
        .route("/api/cases/{case}", get(cases::show))
        .route("/api/slides/{slide}", get(slides::show))
        .route("/api/slides/{slide}/image", get(slides::image))
        .route("/api/slides/{slide}/tiles/{level}/{column}/{row}", get(tiles::tissue))
        .route("/api/slides/{slide}/requests", post(operations::request))
        .route("/api/results/{job}", get(results::show))
        .route("/api/results/{job}/layers/{layer}/{level}/{column}/{row}", get(tiles::layer))
        .route("/api/results/{job}/objects/{object}/picture", get(tiles::object))
        .route("/api/results/{job}/reviews", get(results::reviews).post(results::review))
        .route("/api/results/{job}/hard-examples", get(results::hard_examples))
        .route("/api/results/{job}/files/{file}", get(results::file))
        .route("/api/operations", get(operations::show))
        .route("/api/destinations/{destination}/retry", post(operations::retry_destination))
        .fallback(async || ApiError::not_found("page"))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(app.clone(), guard::guard))
        .with_state(app)
}
