//! The agent's HTTP server.
//!
//! | Path | Answers | Needs the token |
//! |---|---|---|
//! | `/healthz` | The liveness probe | No |
//! | `/readyz` | The readiness probe, with one line for each check | No |
//! | `/prepared` | How many claims and `Allocate` responses the ledger has | No |
//! | `/metrics` | Prometheus | For the metrics of devices and tenants |
//! | `/telemetry` | `polydra top` | Yes |
//!
//! Any pod can reach the port, which is why telemetry and the names of tenants need a [`Token`].

mod token;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use polydra_ledger::{HolderKind, Ledger};
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::metrics::{self, Exporter};
use crate::dra::Sockets;
use crate::state::checks::Checks;
use token::Caller;
pub use token::Token;

/// Why a request gets no answer. The text is the response's body.
#[derive(Debug, thiserror::Error)]
enum HttpError {
    #[error(
        "this takes the token in the Secret polydra-telemetry, as a bearer token or in \
         X-Polydra-Token\n"
    )]
    NoToken,
    #[error("this agent is starting, or another still serves its node\n")]
    NotLeader,
    #[error("cannot encode the answer\n")]
    CannotEncode,
    /// The body is empty, because the caller may be any pod.
    #[error("")]
    CannotRead,
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let status = match self {
            Self::NoToken => StatusCode::FORBIDDEN,
            Self::NotLeader => StatusCode::SERVICE_UNAVAILABLE,
            Self::CannotEncode | Self::CannotRead => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, self.to_string()).into_response()
    }
}

/// What the server's handlers read. The server starts first, and gets the rest as the agent starts.
pub struct Probes {
    checks: Arc<Checks>,
    ledger: Arc<Ledger>,
    token: Token,
    sockets: OnceLock<Sockets>,
    exporter: OnceLock<Arc<Exporter>>,
    /// Held by the one request that is reading the disk.
    disk: Arc<Mutex<()>>,
}

impl Probes {
    pub fn new(checks: Arc<Checks>, ledger: Arc<Ledger>, token: Token) -> Self {
        let (sockets, exporter) = (OnceLock::new(), OnceLock::new());
        Self { checks, ledger, token, sockets, exporter, disk: Arc::default() }
    }

    /// Starts serving telemetry and the metrics of devices.
    pub fn export(&self, exporter: Arc<Exporter>) {
        self.exporter.get_or_init(|| exporter);
    }

    /// Makes the liveness probe check the DRA sockets. Until then, and always on a node without
    /// DRA, the agent counts as alive if it answers at all.
    pub fn watch_sockets(&self, sockets: Sockets) {
        self.sockets.get_or_init(|| sockets);
    }

    /// Runs `read` off the runtime's thread. Reads take turns, so that a flood of requests cannot
    /// use up the blocking threads that prepare needs.
    async fn read_disk<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, HttpError> {
        let turn = self.disk.clone().lock_owned().await;
        let read_in_turn = move || {
            let _turn = turn;
            read()
        };
        spawn_blocking(read_in_turn).await.map_err(|_| HttpError::CannotRead)
    }

    async fn identify(&self, headers: HeaderMap) -> Result<Caller, HttpError> {
        let token = self.token.clone();
        self.read_disk(move || token.identify(&headers)).await
    }
}

/// Binds the first of `addresses` that can be bound, and returns the server's task.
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
    if let Some(sockets) = probes.sockets.get()
        && let Err(error) = sockets.probe().await
    {
        tracing::error!("not alive: {error:#}");
        return (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}\n"));
    }
    (StatusCode::OK, "ok\n".into())
}

async fn readiness(State(probes): State<Arc<Probes>>) -> (StatusCode, String) {
    let checks = probes.checks.all();
    let is_ready = checks.iter().all(|(_, outcome)| outcome.is_passing());
    let lines = checks.map(|(check, outcome)| format!("{}: {outcome}\n", check.name()));
    (if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, lines.concat())
}

/// A wrong token is refused, so that the scrape shows as down and not as a node without devices.
async fn metrics(
    State(probes): State<Arc<Probes>>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, HttpError> {
    let (exporter, comment) = match probes.identify(headers).await? {
        Caller::Authorized => (probes.exporter.get(), ""),
        Caller::Anonymous => (None, "# The metrics of devices take the telemetry token.\n"),
        Caller::WrongToken => return Err(HttpError::NoToken),
    };
    let text = metrics::render(&probes.checks, exporter.map(Arc::as_ref)).await;
    let text = text.map_err(|_| HttpError::CannotEncode)?;
    Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text + comment))
}

async fn telemetry(
    State(probes): State<Arc<Probes>>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, HttpError> {
    if probes.identify(headers).await? != Caller::Authorized {
        return Err(HttpError::NoToken);
    }
    let exporter = probes.exporter.get().ok_or(HttpError::NotLeader)?;
    let telemetry = exporter.telemetry().await.ok_or(HttpError::NotLeader)?;
    let text = serde_json::to_string(&telemetry).map_err(|_| HttpError::CannotEncode)?;
    Ok(([(header::CONTENT_TYPE, "application/json")], text))
}

/// Counts the records without the ledger's lock, which no caller of this port may compete for.
async fn prepared(State(probes): State<Arc<Probes>>) -> Result<String, HttpError> {
    let ledger = probes.ledger.clone();
    let uids = probes.read_disk(move || ledger.uids()).await?.map_err(|_| HttpError::CannotRead)?;
    let count = uids.iter().filter(|uid| HolderKind::of(uid) != HolderKind::Pod).count();
    Ok(format!("{count}\n"))
}
