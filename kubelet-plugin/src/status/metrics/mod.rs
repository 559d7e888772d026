//! The agent's Prometheus metrics. A scrape reads only what is in memory.
//!
//! Everyone gets the agent's own. Devices and tenants are for readers, and come from the leader
//! alone, so that nothing is counted twice during an update.

mod devices;
mod page;
mod pods;
mod rows;
mod signals;
mod slice_writes;
#[cfg(test)]
mod tests;
mod usage;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::Result;
use kube::Client;
use polydra_api::node_status;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;

use crate::state::checks::Checks;
use crate::state::leader::Leader;
use crate::state::operations;
use crate::state::sources::Sources;
use crate::status::report::status;
use crate::status::telemetry::Telemetry;
use page::Page;
use pods::Pods;
pub use prometheus_text::CONTENT_TYPE;
use rows::Row;
pub use slice_writes::timing_slice_writes;
use usage::DeviceSeconds;

/// All that takes a token to read.
pub struct Exporter {
    node: String,
    sources: Sources,
    telemetry: Telemetry,
    leader: Leader,
    pods: Pods,
    seconds: Mutex<DeviceSeconds>,
}

impl Exporter {
    pub fn start(
        client: Client,
        sources: Sources,
        telemetry: Telemetry,
        leader: Leader,
    ) -> (Arc<Self>, impl Future<Output = Result<()>>) {
        let node = sources.node.borrow().owner.name.clone();
        let (pods, follow) = Pods::follow(client, &node);
        let seconds = Mutex::default();
        let exporter = Arc::new(Self { node, sources, telemetry, leader, pods, seconds });
        let charge = exporter.clone().keep_charging();
        (exporter, async { tokio::try_join!(follow, charge).map(drop) })
    }

    async fn keep_charging(self: Arc<Self>) -> Result<()> {
        self.leader.elected().await;
        let mut sources = self.sources.clone();
        // Until then a held device has no model.
        sources.inventory.wait_for(|inventory| inventory.undecided().is_empty()).await?;
        loop {
            self.seconds().update(&self.rows(), Instant::now());
            sources.changed().await?;
        }
    }

    fn seconds(&self) -> MutexGuard<'_, DeviceSeconds> {
        self.seconds.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn rows(&self) -> Vec<Row> {
        let serving = self.sources.serving.borrow().clone();
        let statuses = status::devices(&self.sources, &serving, &self.telemetry);
        let inventory = self.sources.inventory.borrow();
        let found = inventory.discoveries().map(|(_, found)| found);
        let known: Vec<_> =
            found.flat_map(|own| own.devices.iter().chain(&own.on_demand)).collect();
        rows::of(&self.node, statuses, &known)
    }

    /// `None` from an agent that does not lead.
    pub async fn telemetry(&self) -> Option<node_status::Telemetry> {
        let devices = self.telemetry.fresh().await.devices(tokio::time::Instant::now());
        self.leader
            .is_elected()
            .then(|| node_status::Telemetry { node: self.node.clone(), devices })
    }

    async fn add(&self, page: &mut Page) {
        let has_claims =
            self.sources.holders.borrow().values().flatten().any(|own| !own.claim.is_empty());
        let pods =
            async { if has_claims { self.pods.by_claim().await } else { Default::default() } };
        let (cache, pods) = tokio::join!(self.telemetry.fresh(), pods);
        let (mut rows, now) = (self.rows(), tokio::time::Instant::now());
        rows::name_pods(&mut rows, &pods);
        devices::add_facts(page, &rows, |device| cache.is_hung(device, now));
        devices::add_readings(page, &rows, |device| cache.reading(device, now));
        signals::add(page, &rows);
        usage::add_states(page, &rows);
        let mut seconds = self.seconds();
        seconds.update(&rows, Instant::now());
        seconds.add(page);
        let (rule, node) = (self.telemetry.useful_when, vec![("node", self.node.clone())]);
        let help = "The mean utilization above which a device is useful";
        page.gauge("polydra_useful_utilization_ratio", help, [(node.clone(), rule.utilization)]);
        let help = "The time over which that mean is taken";
        page.gauge("polydra_useful_window_seconds", help, [(node, rule.for_seconds as f64)]);
    }
}

pub async fn render(checks: &Checks, exporter: Option<&Exporter>) -> Result<String> {
    let mut page = Page::default();
    let passing = checks.all().map(|(check, outcome)| {
        (vec![("check", check.name().to_owned())], outcome.is_passing().into())
    });
    let help = "Whether a readiness check of the node agent passes";
    page.gauge("polydra_node_check_passing", help, passing);
    let version = vec![("version", env!("CARGO_PKG_VERSION").to_owned())];
    page.gauge("polydra_node_info", "The node agent's version", [(version, 1.0)]);
    if let Some(exporter) = exporter.filter(|exporter| exporter.leader.is_elected()) {
        exporter.add(&mut page).await;
    }
    let (mut registry, mut text) = (Registry::default(), String::new());
    operations::register(&mut registry);
    registry.register_collector(Box::new(page));
    prometheus_text::encode(&mut text, &registry)?;
    Ok(text)
}
