//! The kubelet's probes. A standby is ready too, or a rolling update would never end.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use futures::FutureExt;
use tokio::net::TcpListener;

use crate::Task;
use crate::cluster::Cluster;

/// Binds now, on every address, and returns the server's task.
pub async fn listen(port: u16, cluster: &Cluster) -> Result<Task> {
    let addresses = [SocketAddr::from(([0_u16; 8], port)), SocketAddr::from(([0; 4], port))];
    let listener = TcpListener::bind(&addresses[..])
        .await
        .with_context(|| format!("--http-port: cannot listen on {port}"))?;
    let (classes, slices) = (cluster.classes.clone(), cluster.slices.clone());
    let readiness = move || {
        std::future::ready(if classes.borrow().is_some() && slices.borrow().is_some() {
            (StatusCode::OK, "ok\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "the classes and slices are not listed yet\n")
        })
    };
    let routes = Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness));
    Ok(("the HTTP server", axum::serve(listener, routes).into_future().map(drop).boxed_local()))
}
