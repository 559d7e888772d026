//! Events on a Node or a Pod.
//!
//! They go to the core API, which is the one that the chart's roles and admission policy cover.
//! kube's `Recorder` writes to `events.k8s.io`, and cannot name an event after its content.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{self as core, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
use polydra_model::DRIVER;

use crate::error::ApiError;
use crate::names::digest;
use crate::reference::{Owner, PodReference};

/// Kubernetes keeps the events of objects that have no namespace in this one.
const CLUSTER_EVENTS_NAMESPACE: &str = "default";
const MAX_MESSAGE_BYTES: usize = 1024;

/// Something that happened to a Node or a Pod, for `kubectl describe`.
#[derive(Clone, Debug)]
pub struct Event {
    /// Whether it needs attention.
    pub event_type: EventType,
    /// A fixed word in upper camel case. Users' alerts match it, so it is a public name.
    pub reason: &'static str,
    /// What happened. Only the first 1,024 bytes are recorded.
    pub message: String,
    /// When it happened, which may be long before it is recorded.
    pub time: Timestamp,
    /// What tells this event from a pod's others with the same reason. `None` means the message.
    pub key: Option<String>,
    /// The annotations of the Event object.
    pub annotations: BTreeMap<String, String>,
}

/// An event's `type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventType {
    /// Things went as they should.
    Normal,
    /// Something needs attention.
    Warning,
}

/// The result of recording an event that is named after its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recorded {
    /// This request created the event.
    Now,
    /// The API server had the event already.
    Earlier,
}

impl Event {
    /// An event of type `Normal` that happens now.
    pub fn normal(reason: &'static str, message: String) -> Self {
        Self {
            event_type: EventType::Normal,
            reason,
            message,
            time: Timestamp::now(),
            key: None,
            annotations: BTreeMap::new(),
        }
    }

    /// An event of type `Warning` that happens now.
    pub fn warning(reason: &'static str, message: String) -> Self {
        Self { event_type: EventType::Warning, ..Self::normal(reason, message) }
    }

    /// Whether its type is `Warning`.
    pub fn is_warning(&self) -> bool {
        self.event_type == EventType::Warning
    }

    /// Records it as the agent of `node`. Each call creates a new Event object.
    pub async fn record_on_node(&self, client: &Client, node: &Owner) -> Result<(), ApiError> {
        let regarding = ObjectReference {
            kind: Some("Node".into()),
            name: Some(node.name.clone()),
            uid: node.uid.clone(),
            ..ObjectReference::default()
        };
        let source = EventSource { component: Some(DRIVER.into()), host: Some(node.name.clone()) };
        let mut object = self.to_object(regarding, source);
        object.metadata.generate_name = Some(format!("{DRIVER}-"));
        create(client, CLUSTER_EVENTS_NAMESPACE, &object).await
    }

    /// Records it as the controller. The object's name is a digest of the pod, the reason and the
    /// key, so that repeating an event changes nothing, even after a change of leader.
    pub async fn record_on_pod(
        &self,
        client: &Client,
        pod: &PodReference,
    ) -> Result<Recorded, ApiError> {
        let source = EventSource { component: Some("polydra-controller".into()), host: None };
        self.record_once(client, pod, source, self.name_on(pod), None).await
    }

    /// As [`record_on_pod`](Self::record_on_pod), for the agent of the pod's node.
    pub async fn record_on_pod_as_agent(
        &self,
        client: &Client,
        pod: &PodReference,
        node: &str,
    ) -> Result<Recorded, ApiError> {
        let source = EventSource { component: Some(DRIVER.into()), host: Some(node.into()) };
        // The admission policy that confines an agent to its node's pods selects by this label.
        let labels = [("polydra.dev/recorded-by".into(), "agent".into())];
        // The policy also requires this prefix, so that an agent cannot take a name of the
        // controller's, and so suppress that event.
        let name = format!("agent.{}", self.name_on(pod));
        self.record_once(client, pod, source, name, Some(labels.into())).await
    }

    async fn record_once(
        &self,
        client: &Client,
        pod: &PodReference,
        source: EventSource,
        name: String,
        labels: Option<BTreeMap<String, String>>,
    ) -> Result<Recorded, ApiError> {
        let regarding = ObjectReference {
            kind: Some("Pod".into()),
            namespace: Some(pod.namespace.clone()),
            name: Some(pod.name.clone()),
            uid: Some(pod.uid.clone()),
            ..ObjectReference::default()
        };
        let mut object = self.to_object(regarding, source);
        (object.metadata.name, object.metadata.labels) = (Some(name), labels);
        match create(client, &pod.namespace, &object).await {
            Err(error) if error.is_conflict() => Ok(Recorded::Earlier),
            created => created.map(|()| Recorded::Now),
        }
    }

    fn name_on(&self, pod: &PodReference) -> String {
        let key = self.key.as_ref().unwrap_or(&self.message);
        format!("{DRIVER}-{}", digest(&format!("{}/{}/{key}", pod.uid, self.reason), 16))
    }

    fn to_object(&self, regarding: ObjectReference, source: EventSource) -> core::Event {
        let (message, _) =
            self.message.split_at(self.message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let annotations = (!self.annotations.is_empty()).then(|| self.annotations.clone());
        core::Event {
            metadata: ObjectMeta { annotations, ..ObjectMeta::default() },
            involved_object: ObjectReference { api_version: Some("v1".into()), ..regarding },
            type_: Some(if self.is_warning() { "Warning" } else { "Normal" }.into()),
            reason: Some(self.reason.into()),
            message: Some(message.into()),
            source: Some(source),
            first_timestamp: Some(Time(self.time)),
            last_timestamp: Some(Time(self.time)),
            count: Some(1),
            ..core::Event::default()
        }
    }
}

async fn create(client: &Client, namespace: &str, event: &core::Event) -> Result<(), ApiError> {
    Api::namespaced(client.clone(), namespace).create(&PostParams::default(), event).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_of_a_pods_event_depends_on_the_key_and_else_on_the_message() {
        let pod = PodReference { uid: "uid".into(), ..PodReference::default() };
        let name = |message: &str, key: Option<&str>| {
            Event { key: key.map(Into::into), ..Event::normal("Reason", message.into()) }
                .name_on(&pod)
        };
        assert_eq!(name("one", Some("key")), name("other", Some("key")));
        assert_ne!(name("one", None), name("other", None));
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let event = Event::warning("Reason", "€".repeat(400));
        let object = event.to_object(ObjectReference::default(), EventSource::default());
        assert_eq!(object.message, Some("€".repeat(341)));
    }
}
