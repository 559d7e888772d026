//! Reads, writes and watches the AcceleratorNode object.
//!
//! The stored object is compared as JSON. The typed reader fills in missing fields and skips
//! unknown ones, so it would hide differences that a write should repair.

use futures::{Stream, StreamExt};
use kube::api::{ApiResource, DynamicObject, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use polydra_api::node_status::{AcceleratorNode, NodeStatus};
use polydra_kubernetes::{ApiError, Owner};
use polydra_model::DRIVER;
use serde_json::{Value, json};

use super::carry_over;

pub struct Writer {
    api: Api<DynamicObject>,
    resource: ApiResource,
    last_write: Option<Write>,
    /// Whether this agent is too new to judge the devices' activity. See [`carry_over`].
    pub is_warming_up: bool,
}

/// The two differ if the CRD is older than the agent, because the server drops unknown fields.
/// Without this record, the agent would then write the same status for ever.
struct Write {
    sent: Value,
    stored: Value,
}

impl Writer {
    pub fn new(client: Client) -> Self {
        let resource = ApiResource::erase::<AcceleratorNode>(&());
        let api = Api::all_with(client, &resource);
        Self { api, resource, last_write: None, is_warming_up: true }
    }

    /// Returns a stream that yields whenever the object may have changed.
    ///
    /// While the CRD is not installed the watch fails quietly, and it yields again once it is.
    pub fn changes(&self, name: &str) -> impl Stream<Item = ()> + use<> {
        let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
        watcher(self.api.clone(), config).default_backoff().filter_map(|event| {
            let is_change = event.is_ok_and(|event| !matches!(event, watcher::Event::Init));
            std::future::ready(is_change.then_some(()))
        })
    }

    /// Creates or replaces the object, unless it already has this status and this owner.
    pub async fn write(&mut self, owner: &Owner, status: NodeStatus) -> Result<(), ApiError> {
        let mut data = json!({"status": status});
        let stored = self.api.get_opt(&owner.name).await?;
        if let Some(stored) = stored.as_ref().filter(|_| self.is_warming_up) {
            carry_over::fill_unknown_activity(&mut data, &stored.data);
        }
        let references = Vec::from_iter(owner.reference());
        let is_current = |stored: &DynamicObject| {
            let would_repeat = |last: &Write| last.sent == data && last.stored == stored.data;
            stored.owner_references() == references
                && (stored.data == data || self.last_write.as_ref().is_some_and(would_repeat))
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
        let written = if exists {
            self.api.replace(&owner.name, &params, &object).await?
        } else {
            self.api.create(&params, &object).await?
        };
        self.last_write = Some(Write { sent: data, stored: written.data });
        Ok(())
    }
}
