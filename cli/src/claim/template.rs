//! The ResourceClaimTemplate of a plan.

use polydra_api::placement::Claim;
use polydra_families::conversion::AnySet;
use polydra_kubernetes::ApiVersion;
use polydra_kubernetes::names::{digest, to_label};
use serde_json::{Map, Value, json};

use super::plan::Plan;

/// The name of the claim in the pod.
pub const NAME: &str = "accelerator";

impl Plan {
    /// The template's default name. A template cannot be changed, so the name changes with the
    /// request.
    pub fn name(&self) -> String {
        let hash = digest(&self.devices(ApiVersion::V1).to_string(), 3);
        format!("{}-x{}-{hash}", to_label(&self.request.accelerator_class, 50), self.request.count)
    }

    pub fn template(&self, name: &str, namespace: Option<&str>) -> Value {
        let mut metadata = Map::from_iter([("name".into(), name.into())]);
        metadata.extend(namespace.map(|namespace| ("namespace".into(), namespace.into())));
        json!({
            "apiVersion": self.version.with_group(),
            "kind": "ResourceClaimTemplate",
            "metadata": metadata,
            "spec": {"spec": {"devices": self.devices(self.version)}},
        })
    }

    fn devices(&self, version: ApiVersion) -> Value {
        let claim = Claim {
            request: &self.request,
            wiring: self.wiring,
            is_whole_node: self.is_whole_node,
            any_set: Some(AnySet::of(self.request.count).cel()),
            narrowing: Vec::new(),
        };
        claim.devices(version).into()
    }
}
