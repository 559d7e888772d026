//! Events on the Node.

use anyhow::Result;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
use polydra_model::DRIVER;
use polydra_slices::{ApiError, Owner};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::RETRY;
use crate::state::lead::Lead;
use crate::state::node::NodeFacts;

/// Where the events of objects with no namespace go.
const NAMESPACE: &str = "default";
const MOST_QUEUED: usize = 128;
const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Debug)]
pub struct Notice {
    is_warning: bool,
    reason: &'static str,
    pub message: String,
    time: Timestamp,
}

impl Notice {
    pub fn normal(reason: &'static str, message: String) -> Self {
        Self { is_warning: false, reason, message, time: Timestamp::now() }
    }

    pub fn warning(reason: &'static str, message: String) -> Self {
        Self { is_warning: true, ..Self::normal(reason, message) }
    }
}

#[derive(Clone)]
pub struct Notices(mpsc::Sender<Notice>);

impl Notices {
    pub fn start(
        client: Client,
        node: watch::Receiver<NodeFacts>,
        lead: Lead,
    ) -> (Self, impl Future<Output = Result<()>>) {
        let (sender, mut queue) = mpsc::channel::<Notice>(MOST_QUEUED);
        let task = async move {
            let events = Api::<Event>::namespaced(client, NAMESPACE);
            while let Some(notice) = queue.recv().await {
                let event = event(&node.borrow().owner, &notice);
                while lead.is_held()
                    && let Err(error) = events.create(&PostParams::default(), &event).await
                {
                    tracing::warn!(%error, "cannot record an event");
                    if !ApiError::from(error).is_transient() {
                        break;
                    }
                    sleep(RETRY).await;
                }
            }
            Ok(())
        };
        (Self(sender), task)
    }

    /// The log has it even if the queue is full.
    pub fn send(&self, notice: Notice) {
        if notice.is_warning {
            tracing::warn!(reason = notice.reason, "{}", notice.message);
        } else {
            tracing::info!(reason = notice.reason, "{}", notice.message);
        }
        drop(self.0.try_send(notice));
    }
}

fn event(node: &Owner, notice: &Notice) -> Event {
    let (message, _) =
        notice.message.split_at(notice.message.floor_char_boundary(MAX_MESSAGE_BYTES));
    Event {
        metadata: ObjectMeta { generate_name: Some(format!("{DRIVER}-")), ..ObjectMeta::default() },
        involved_object: ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Node".into()),
            name: Some(node.name.clone()),
            uid: node.uid.clone(),
            ..ObjectReference::default()
        },
        type_: Some(if notice.is_warning { "Warning" } else { "Normal" }.into()),
        reason: Some(notice.reason.into()),
        message: Some(message.into()),
        source: Some(EventSource { component: Some(DRIVER.into()), host: Some(node.name.clone()) }),
        first_timestamp: Some(Time(notice.time)),
        last_timestamp: Some(Time(notice.time)),
        count: Some(1),
        ..Event::default()
    }
}
