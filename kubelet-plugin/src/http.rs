//! Probes and metrics. The port is open to the cluster, so it names no claim and no tenant.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::State;
use axum::http::{HeaderName, StatusCode, header};
use axum::routing::get;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use crate::checks::Checks;
use crate::kubelet::Sockets;
use crate::ledger::{Kind, Ledger};

pub struct Probes {
    checks: Arc<Checks>,
    ledger: Arc<Ledger>,
    sockets: OnceLock<Sockets>,
}

impl Probes {
    pub fn new(checks: Arc<Checks>, ledger: Arc<Ledger>) -> Self {
        Self { checks, ledger, sockets: OnceLock::new() }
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
    let ready = checks.iter().all(|(_, outcome)| outcome.is_ok());
    let lines = checks.map(|(check, outcome)| {
        format!("{}: {}\n", check.name(), outcome.err().as_deref().unwrap_or("ok"))
    });
    (if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, lines.concat())
}

async fn metrics(
    State(probes): State<Arc<Probes>>,
) -> Result<([(HeaderName, &'static str); 1], String), StatusCode> {
    let passing = Family::<[(&str, &str); 1], Gauge>::default();
    for (check, outcome) in probes.checks.all() {
        passing.get_or_create(&[("check", check.name())]).set(outcome.is_ok().into());
    }
    let mut registry = Registry::default();
    registry.register(
        "polydra_node_check_passing",
        "Whether a readiness check of the node agent passes",
        passing,
    );
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok((
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        text,
    ))
}

/// Counted without the lock, which no caller of this port may compete for.
async fn prepared(State(probes): State<Arc<Probes>>) -> Result<String, StatusCode> {
    probes
        .ledger
        .uids()
        .map(|uids| format!("{}\n", uids.iter().filter(|uid| Kind::of(uid) != Kind::Pod).count()))
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}
