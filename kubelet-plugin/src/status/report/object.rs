//! Keeps the node's AcceleratorNode equal to its status.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use polydra_api::node_status::KIND;
use polydra_model::{DRIVER, Host};
use polydra_slices::{ApiError, Owner};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use super::{RETRY, nics, resume, status};
use crate::state::checks::Checks;
use crate::state::inventory::Inventory;
use crate::state::leader::Leader;
use crate::state::sources::Sources;
use crate::status::telemetry::Telemetry;

/// Makes one write of a pod's several claims, and keeps it out of their way.
const GATHER: Duration = Duration::from_millis(500);
/// Finding them reads the whole PCI bus, which a busy node need not do for each claim.
const NICS_LAST: Duration = Duration::from_secs(10);

/// Beyond the window, since a verdict comes only with a sample.
const FIRST_SAMPLES: Duration = Duration::from_secs(70);

pub async fn keep_accelerator_node(
    client: Client,
    mut sources: Sources,
    checks: Arc<Checks>,
    mut telemetry: Telemetry,
    host: Host,
    leader: Leader,
) -> Result<()> {
    leader.elected().await;
    sources.decided().await?;
    telemetry.has_read(&sources).await;
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(DRIVER, "v1beta1", KIND));
    let api = Api::<DynamicObject>::all_with(client, &resource);
    let own = watcher::Config::default()
        .fields(&format!("metadata.name={}", sources.node.borrow().owner.name));
    // While the CRD is not installed the watch fails, and it yields again once it is.
    let echoes = watcher(api.clone(), own).default_backoff().filter_map(async |event| event.ok());
    let mut echoes =
        pin!(echoes.filter(|event| std::future::ready(!matches!(event, watcher::Event::Init))));
    let learning =
        Duration::from_secs(telemetry.useful_when.for_seconds).saturating_add(FIRST_SAMPLES);
    let learnt_at = Instant::now().checked_add(learning).unwrap_or_else(Instant::now);
    let mut writer = Writer { api, resource, last: None, is_learning: true };
    let mut outcomes = checks.subscribe();
    let (mut nics, mut nics_read) = (Vec::new(), None::<(Instant, Inventory)>);
    loop {
        sleep(GATHER).await;
        let owner = sources.node.borrow().owner.clone();
        let inventory = sources.inventory.borrow().clone();
        if nics_read
            .as_ref()
            .is_none_or(|(then, old)| then.elapsed() > NICS_LAST || *old != inventory)
        {
            let host = host.clone();
            nics = tokio::task::spawn_blocking(move || nics::of(&host)).await?;
            nics_read = Some((Instant::now(), inventory));
        }
        let status = status::of(&sources, &checks, &telemetry, nics.clone());
        match writer.write(&owner, json!({"status": status})).await {
            Err(error) if error.is_not_found() => {
                tracing::debug!(%error, "there is no {KIND} resource")
            }
            Err(error) => {
                tracing::warn!(%error, "cannot write the {KIND}");
                sleep(RETRY).await;
                continue;
            }
            Ok(()) => {}
        }
        tokio::select! {
            changed = sources.changed() => changed?,
            changed = outcomes.changed() => changed?,
            changed = telemetry.activities.changed() => changed?,
            Some(_) = echoes.next() => {}
            () = sleep_until(learnt_at), if writer.is_learning => writer.is_learning = false,
        }
    }
}

struct Writer {
    api: Api<DynamicObject>,
    resource: ApiResource,
    /// What was last sent, and what the server made of it. An older CRD drops newer fields.
    last: Option<(Value, Value)>,
    /// Whether this agent is too new to have verdicts of its own on activity.
    is_learning: bool,
}

impl Writer {
    async fn write(&mut self, owner: &Owner, mut data: Value) -> Result<(), ApiError> {
        let stored = self.api.get_opt(&owner.name).await?;
        if let Some(stored) = stored.as_ref().filter(|_| self.is_learning) {
            resume::keep_verdicts(&mut data, &stored.data);
        }
        let references = Vec::from_iter(owner.reference());
        let is_current = |stored: &DynamicObject| {
            let is_echo = self
                .last
                .as_ref()
                .is_some_and(|(sent, kept)| *sent == data && *kept == stored.data);
            stored.owner_references() == references && (stored.data == data || is_echo)
        };
        if stored.as_ref().is_some_and(is_current) {
            return Ok(());
        }
        let exists = stored.is_some();
        let mut object = stored
            .unwrap_or_else(|| DynamicObject::new(&owner.name, &self.resource))
            .data(data.clone());
        object.metadata.owner_references = Some(references);
        let params = PostParams { dry_run: false, field_manager: Some(DRIVER.into()) };
        let kept = if exists {
            self.api.replace(&owner.name, &params, &object).await?
        } else {
            self.api.create(&params, &object).await?
        };
        self.last = Some((data, kept.data));
        Ok(())
    }
}
