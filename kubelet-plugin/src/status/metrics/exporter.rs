//! Assembles a scrape.

use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use kube::Client;
use polydra_api::node_status;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;

use super::accounts::Accounts;
use super::page::Page;
use super::pods::{ClaimUsers, PodsByClaim};
use super::rows::{self, Row};
use super::{devices, shares, signals, usage};
use crate::state::checks::Checks;
use crate::state::leader::Leader;
use crate::state::operations;
use crate::state::sources::Sources;
use crate::status::devices::statuses;
use crate::status::telemetry::Telemetry;

/// The source of everything that a caller needs the token to read.
pub struct Exporter {
    node: String,
    sources: Sources,
    telemetry: Telemetry,
    leader: Leader,
    claim_users: ClaimUsers,
    accounts: Accounts,
}

impl Exporter {
    /// Returns the exporter, and the task that counts device-seconds and watches pods for it.
    pub fn start(
        client: Client,
        sources: Sources,
        telemetry: Telemetry,
        leader: Leader,
        accounts: Accounts,
    ) -> (Arc<Self>, impl Future<Output = Result<()>>) {
        let node = sources.node.borrow().owner.name.clone();
        let (claim_users, watch_pods) = ClaimUsers::follow(client, node.clone());
        let exporter = Arc::new(Self { node, sources, telemetry, leader, claim_users, accounts });
        let count = exporter.clone().keep_accounts();
        (exporter, async { tokio::try_join!(watch_pods, count).map(drop) })
    }

    async fn keep_accounts(self: Arc<Self>) -> Result<()> {
        self.leader.elected().await;
        self.accounts.keep(self.sources.clone(), self.telemetry.clone(), || self.rows()).await
    }

    fn rows(&self) -> Vec<Row> {
        let serving = self.sources.serving.borrow().clone();
        let statuses = statuses(&self.sources, &serving, &self.telemetry);
        let inventory = self.sources.inventory.borrow();
        let known = Vec::from_iter(inventory.devices().chain(inventory.on_demand()));
        rows::from_statuses(&self.node, statuses, &known)
    }

    /// Returns the devices' latest readings, or `None` if this agent is not the leader.
    pub async fn telemetry(&self) -> Option<node_status::Telemetry> {
        let devices = self.telemetry.fresh().await.devices(tokio::time::Instant::now());
        let node = self.node.clone();
        self.leader.is_elected().then_some(node_status::Telemetry { node, devices })
    }

    /// A node without claims needs no watch of its pods.
    async fn pods_by_claim(&self) -> PodsByClaim {
        let has_claims =
            self.sources.holders.borrow().values().flatten().any(|holder| !holder.claim.is_empty());
        if has_claims { self.claim_users.current().await } else { PodsByClaim::new() }
    }

    async fn add_to(&self, page: &mut Page) {
        let (cache, pods) = tokio::join!(self.telemetry.fresh(), self.pods_by_claim());
        let (mut rows, now) = (self.rows(), tokio::time::Instant::now());
        rows::split_among_pods(&mut rows, &pods);
        devices::add_facts(page, &rows, |device| cache.is_hung(device, now));
        devices::add_readings(page, &rows, |device| cache.reading(device, now));
        shares::add(page, &rows, &pods, |device| cache.shares(device, now));
        signals::add(page, &rows);
        usage::add_states(page, &rows);
        self.accounts.add_to(page, &self.node);
        let (rule, node) = (self.telemetry.useful_when, vec![("node", self.node.clone())]);
        let help = "The mean utilization above which a device is useful";
        page.gauge("polydra_useful_utilization_ratio", help, [(node.clone(), rule.utilization)]);
        let help = "The time over which that mean is taken";
        page.gauge("polydra_useful_window_seconds", help, [(node, rule.for_seconds as f64)]);
    }
}

/// Returns one scrape in Prometheus' text format. Without an `exporter`, it has only the metrics of
/// the agent itself.
pub async fn render(checks: &Checks, exporter: Option<&Exporter>) -> Result<String, fmt::Error> {
    let mut page = Page::default();
    let passing = checks.all().map(|(check, outcome)| {
        (vec![("check", check.name().to_owned())], outcome.is_passing().into())
    });
    let help = "Whether a readiness check of the node agent passes";
    page.gauge("polydra_node_check_passing", help, passing);
    let version = vec![("version", env!("CARGO_PKG_VERSION").to_owned())];
    page.gauge("polydra_node_info", "The node agent's version", [(version, 1.0)]);
    if let Some(exporter) = exporter.filter(|exporter| exporter.leader.is_elected()) {
        exporter.add_to(&mut page).await;
    }
    let (mut registry, mut text) = (Registry::default(), String::new());
    operations::register(&mut registry);
    registry.register_collector(Box::new(page));
    prometheus_text::encode(&mut text, &registry)?;
    Ok(text)
}
