//! Events on the Node.

use anyhow::Result;
use k8s_openapi::api::core::v1::{self, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::api::PostParams;
use kube::{Api, Client};
use polydra_model::DRIVER;
use polydra_slices::{ApiError, Owner};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::RETRY;
use crate::state::events::{Event, EventType};
use crate::state::leader::Leader;
use crate::state::node::NodeFacts;

/// Where the events of objects with no namespace go.
const NAMESPACE: &str = "default";
const MAX_MESSAGE_BYTES: usize = 1024;

pub async fn write_events(
    client: Client,
    mut queue: mpsc::Receiver<Event>,
    node: watch::Receiver<NodeFacts>,
    leader: Leader,
) -> Result<()> {
    let events = Api::<v1::Event>::namespaced(client, NAMESPACE);
    while let Some(event) = queue.recv().await {
        let event = to_object(&node.borrow().owner, &event);
        while leader.is_elected()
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
}

fn to_object(node: &Owner, event: &Event) -> v1::Event {
    let (message, _) = event.message.split_at(event.message.floor_char_boundary(MAX_MESSAGE_BYTES));
    v1::Event {
        metadata: ObjectMeta { generate_name: Some(format!("{DRIVER}-")), ..ObjectMeta::default() },
        involved_object: ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Node".into()),
            name: Some(node.name.clone()),
            uid: node.uid.clone(),
            ..ObjectReference::default()
        },
        type_: Some(
            if event.event_type == EventType::Warning { "Warning" } else { "Normal" }.into(),
        ),
        reason: Some(event.reason.into()),
        message: Some(message.into()),
        source: Some(EventSource { component: Some(DRIVER.into()), host: Some(node.name.clone()) }),
        first_timestamp: Some(Time(event.time)),
        last_timestamp: Some(Time(event.time)),
        count: Some(1),
        ..v1::Event::default()
    }
}
