//! Events on a pod. Each is named after what it says, so that saying it again changes nothing.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
use polydra_model::DRIVER;
use polydra_slices::ApiError;
use sha2::{Digest, Sha256};

use super::Pod;

const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Default)]
pub struct Notice {
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
    /// What tells it from the pod's others of that reason, if not the message.
    pub key: Option<String>,
    pub annotations: BTreeMap<String, String>,
}

impl Notice {
    /// Returns whether it is new.
    pub async fn send(&self, client: &Client, pod: &Pod) -> Result<bool, ApiError> {
        let key = self.key.as_ref().unwrap_or(&self.message);
        let digest = Sha256::digest(format!("{}/{}/{key}", pod.uid, self.reason));
        let digest: String = digest.iter().take(16).map(|byte| format!("{byte:02x}")).collect();
        let (message, _) =
            self.message.split_at(self.message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let now = Some(Time(Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta {
                name: Some(format!("{DRIVER}-{digest}")),
                annotations: Some(self.annotations.clone()),
                ..ObjectMeta::default()
            },
            involved_object: ObjectReference {
                api_version: Some("v1".into()),
                kind: Some("Pod".into()),
                namespace: Some(pod.namespace.clone()),
                name: Some(pod.name.clone()),
                uid: Some(pod.uid.clone()),
                ..ObjectReference::default()
            },
            type_: Some(if self.is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(self.reason.into()),
            message: Some(message.into()),
            source: Some(EventSource { component: Some("polydra-controller".into()), host: None }),
            first_timestamp: now.clone(),
            last_timestamp: now,
            count: Some(1),
            ..Event::default()
        };
        let events = Api::namespaced(client.clone(), &pod.namespace);
        match events.create(&PostParams::default(), &event).await.map_err(ApiError::from) {
            Err(ApiError::Refused { code: 409, .. }) => Ok(false),
            outcome => outcome.map(|_: Event| true),
        }
    }
}
