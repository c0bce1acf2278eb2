//! The HTTP endpoints of a scheduler or an executor: `/`, `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;

/// One current figure of a process.
pub struct Gauge {
    pub name: &'static str,
    pub help: &'static str,
    pub value: u64,
}

pub trait Health: Send + Sync + 'static {
    /// Why the process cannot do its work now, if it cannot.
    fn not_ready(&self) -> Option<&'static str>;
    fn gauges(&self) -> Vec<Gauge>;
}

type Process = State<Arc<dyn Health>>;

/// Serves the endpoints until the future is dropped; without a socket, it only waits.
pub async fn serve(socket: Option<TcpListener>, process: Arc<dyn Health>) -> std::io::Result<()> {
    let Some(socket) = socket else {
        return std::future::pending().await;
    };
    let routes = Router::new()
        .route("/", get(summary))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .with_state(process);
    axum::serve(socket, routes).await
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
