//! The HTTP server, for the kubelet's probes and for metrics. A standby counts as ready too, since
//! otherwise a rolling update would never end.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use futures::FutureExt;
use tokio::net::TcpListener;

use crate::cluster::Cluster;
use crate::metrics::{CONTENT_TYPE, Metrics};
use crate::tasks::Task;

/// Binds now, on every address, and returns the server's task.
pub async fn listen(port: u16, cluster: &Cluster, metrics: Metrics) -> Result<Task> {
    let addresses = [SocketAddr::from(([0_u16; 8], port)), SocketAddr::from(([0; 4], port))];
    let listener = TcpListener::bind(&addresses[..])
        .await
        .with_context(|| format!("--http-port: cannot listen on {port}"))?;
    let (classes, fleet) = (cluster.classes.clone(), cluster.fleet.subscribe());
    let readiness = move || {
        std::future::ready(if classes.borrow().is_some() && fleet.borrow().has_listed_slices() {
            (StatusCode::OK, "ok\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "the classes and slices are not listed yet\n")
        })
    };
    let scrape = move || {
        let text = metrics.render().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
        std::future::ready(text.map(|text| ([(header::CONTENT_TYPE, CONTENT_TYPE)], text)))
    };
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(scrape));
    Ok(Task::new("the HTTP server", axum::serve(listener, routes).into_future().map(drop)))
}
