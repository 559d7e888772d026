//! Probes and metrics. The port is open to the cluster, so telemetry and the names of tenants take
//! a token.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::routing::get;
use tokio::net::TcpListener;

use crate::dra::Sockets;
use crate::state::checks::Checks;
use crate::status::metrics::{self, Exporter};
use crate::status::token::{Caller, Token};
use polydra_ledger::{HolderKind, Ledger};

type Body = ([(HeaderName, &'static str); 1], String);
type Refusal = (StatusCode, &'static str);

const NO_TOKEN: Refusal = (
    StatusCode::FORBIDDEN,
    "this takes the token in the Secret polydra-telemetry, as a bearer token or in \
     X-Polydra-Token\n",
);
const NOT_LEADING: Refusal =
    (StatusCode::SERVICE_UNAVAILABLE, "this agent is starting, or another still serves its node\n");
const CANNOT_ENCODE: Refusal = (StatusCode::INTERNAL_SERVER_ERROR, "cannot encode the answer\n");

pub struct Probes {
    checks: Arc<Checks>,
    ledger: Arc<Ledger>,
    sockets: OnceLock<Sockets>,
    token: Token,
    exporter: OnceLock<Arc<Exporter>>,
}

impl Probes {
    pub fn new(checks: Arc<Checks>, ledger: Arc<Ledger>, token: Token) -> Self {
        Self { checks, ledger, sockets: OnceLock::new(), token, exporter: OnceLock::new() }
    }

    pub fn export(&self, exporter: Arc<Exporter>) {
        self.exporter.get_or_init(|| exporter);
    }

    /// Until this is called, which without DRA it never is, an answer counts as alive.
    pub fn watch_sockets(&self, sockets: Sockets) {
        self.sockets.get_or_init(|| sockets);
    }
}

/// Binds now, and returns the server's task.
pub async fn listen(
    addresses: Vec<SocketAddr>,
    probes: Arc<Probes>,
) -> Result<impl Future<Output = Result<()>>> {
    let listener = TcpListener::bind(&addresses[..])
        .await
        .with_context(|| format!("--http-address: cannot listen on {addresses:?}"))?;
    let routes = Router::new()
        .route("/healthz", get(liveness))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .route("/telemetry", get(telemetry))
        .route("/prepared", get(prepared))
        .with_state(probes);
    Ok(async { axum::serve(listener, routes).await.context("the HTTP server failed") })
}

async fn liveness(State(probes): State<Arc<Probes>>) -> (StatusCode, String) {
    let Some(sockets) = probes.sockets.get() else {
        return (StatusCode::OK, "ok\n".into());
    };
    match sockets.probe().await {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(error) => {
            tracing::error!("not alive: {error:#}");
            (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}\n"))
        }
    }
}

async fn readiness(State(probes): State<Arc<Probes>>) -> (StatusCode, String) {
    let checks = probes.checks.all();
    let ready = checks.iter().all(|(_, outcome)| outcome.is_passing());
    let lines = checks.map(|(check, outcome)| format!("{}: {outcome}\n", check.name()));
    (if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, lines.concat())
}

/// A wrong token is refused, so that the scrape shows as down and not as a node without devices.
async fn metrics(State(probes): State<Arc<Probes>>, headers: HeaderMap) -> Result<Body, Refusal> {
    let (exporter, note) = match probes.token.judge(&headers) {
        Caller::Reader => (probes.exporter.get(), ""),
        Caller::Anonymous => (None, "# The metrics of devices take the telemetry token.\n"),
        Caller::Mistaken => return Err(NO_TOKEN),
    };
    let text = metrics::render(&probes.checks, exporter.map(Arc::as_ref)).await;
    let text = text.map_err(|_| CANNOT_ENCODE)?;
    Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text + note))
}

async fn telemetry(State(probes): State<Arc<Probes>>, headers: HeaderMap) -> Result<Body, Refusal> {
    if probes.token.judge(&headers) != Caller::Reader {
        return Err(NO_TOKEN);
    }
    let telemetry = probes.exporter.get().ok_or(NOT_LEADING)?.telemetry().await;
    let text = serde_json::to_string(&telemetry.ok_or(NOT_LEADING)?).map_err(|_| CANNOT_ENCODE)?;
    Ok(([(header::CONTENT_TYPE, "application/json")], text))
}

/// Counted without the lock, which no caller of this port may compete for.
async fn prepared(State(probes): State<Arc<Probes>>) -> Result<String, StatusCode> {
    probes
        .ledger
        .uids()
        .map(|uids| {
            format!(
                "{}\n",
                uids.iter().filter(|uid| HolderKind::of(uid) != HolderKind::Pod).count()
            )
        })
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}
