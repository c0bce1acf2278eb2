//! The HTTP endpoints of a scheduler or an executor: `/`, `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tonic::{Code, Status};

use crate::{Error, Listener, head_of};

/// One current figure of a process.
pub struct Gauge {
    pub name: &'static str,
    pub help: &'static str,
    pub value: u64,
}

#[tonic::async_trait]
pub trait Health: Send + Sync + 'static {
    /// Whether the caller may see the gauges. Anyone may see the probes.
    async fn admit(&self, request: &tonic::Request<()>) -> Result<(), Status>;
    /// Why the process cannot do its work now, if it cannot.
    fn not_ready(&self) -> Option<&'static str>;
    fn gauges(&self) -> Vec<Gauge>;
}

type Process = State<Arc<dyn Health>>;

/// Serves the endpoints until the future is dropped; without a socket, it only waits.
pub async fn serve(socket: Option<Listener>, process: Arc<dyn Health>) -> Result<(), Error> {
    let Some(socket) = socket else {
        return std::future::pending().await;
    };
    let routes = Router::new()
        .route("/", get(summary))
        .route("/metrics", get(metrics))
        .route_layer(from_fn_with_state(Arc::clone(&process), behind_login))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .with_state(process);
    socket.serve_pages(routes).await
}

async fn behind_login(State(process): Process, request: Request, next: Next) -> Response {
    let Err(refusal) = process.admit(&head_of(&request)).await else {
        return next.run(request).await;
    };
    let code = match refusal.code() {
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        _ => StatusCode::UNAUTHORIZED,
    };
    let ask = [(WWW_AUTHENTICATE, r#"Basic realm="Volley", charset="UTF-8""#)];
    (code, ask, format!("{}\n", refusal.message())).into_response()
}

async fn summary(State(process): Process) -> String {
    let mut page = format!("Volley {}\n\n", env!("CARGO_PKG_VERSION"));
    for Gauge { help, value, .. } in process.gauges() {
        page += &format!("{help}: {value}\n");
    }
    page
}

async fn readiness(State(process): Process) -> (StatusCode, String) {
    match process.not_ready() {
        None => (StatusCode::OK, "ok\n".to_owned()),
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
    }
}

async fn metrics(State(process): Process) -> String {
    let mut page = String::new();
    for Gauge { name, help, value } in process.gauges() {
        page += &format!("# HELP {name} {help}\n# TYPE {name} gauge\n{name} {value}\n");
    }
    page
}
