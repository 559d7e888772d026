//! The ResourceClaimTemplate of a plan.

use polydra_api::classes::Check;
use polydra_families::conversion::AnySet;
use polydra_model::DRIVER;
use serde_json::{Value, json};

use super::{Plan, Wiring};
use crate::convert::{ApiVersion, label};
use crate::files::digest;

/// Of the request in the claim, and of the claim in the pod.
pub const NAME: &str = "accelerator";

impl Plan {
    /// A template cannot be changed, so another request must mean another name.
    pub fn name(&self) -> String {
        let hash = digest(&self.devices(ApiVersion::V1).to_string(), 3);
        format!("{}-x{}-{hash}", label(&self.request.accelerator_class, 50), self.request.count)
    }

    pub fn template(&self, name: &str, namespace: Option<&str>) -> Value {
        json!({
            "apiVersion": self.version.as_str(),
            "kind": "ResourceClaimTemplate",
            "metadata": object([("name", json!(name)), ("namespace", json!(namespace))]),
            "spec": {"spec": {"devices": self.devices(self.version)}},
        })
    }

    fn devices(&self, version: ApiVersion) -> Value {
        let (count, group) = (self.request.count, format!("group{}", self.request.count));
        let same = |attribute: &str, within: Option<&str>| {
            let requests = within.map(|name| [format!("{NAME}/{name}")]);
            let attribute = format!("{DRIVER}/{attribute}");
            object([("matchAttribute", json!(attribute)), ("requests", json!(requests))])
        };
        let mut constraints = vec![same("model", None), same("partition", None)];
        match self.wiring {
            Wiring::None => {}
            Wiring::Island => constraints.push(same("island", None)),
            Wiring::Group => constraints.push(same(&group, None)),
            Wiring::Either => {
                constraints.extend([same(&group, Some("group")), same("island", Some("island"))]);
            }
        }
        let request = match (self.wiring, version) {
            (Wiring::Either, _) => json!({"name": NAME, "firstAvailable": [
                self.fields(Some("group"), Wiring::Group),
                self.fields(Some("island"), Wiring::Island),
            ]}),
            (wiring, ApiVersion::V1beta1) => self.fields(Some(NAME), wiring),
            (wiring, _) => json!({"name": NAME, "exactly": self.fields(None, wiring)}),
        };
        let constraints = (count > 1).then_some(constraints);
        object([("requests", json!([request])), ("constraints", json!(constraints))])
    }

    fn fields(&self, name: Option<&str>, wiring: Wiring) -> Value {
        let request = &self.request;
        let mut all: Vec<_> = request.checks().iter().map(Check::cel).collect();
        if wiring != Wiring::Group {
            all.push(AnySet::of(request.count).cel());
        }
        if self.is_whole_node && wiring == Wiring::Island {
            // With `All`, a device that fails a constraint is an error for the pod, not the node.
            all.push(format!(r#"device.attributes["{DRIVER}"].?island.orValue("") != """#));
        }
        let selectors: Vec<_> = all.iter().map(|cel| json!({"cel": {"expression": cel}})).collect();
        object([
            ("name", json!(name)),
            ("deviceClassName", json!(request.variant().name(&request.accelerator_class))),
            ("allocationMode", json!(if self.is_whole_node { "All" } else { "ExactCount" })),
            ("count", json!((!self.is_whole_node).then_some(request.count))),
            ("selectors", json!((!selectors.is_empty()).then_some(selectors))),
        ])
    }
}

/// Without the fields that are null.
fn object<const N: usize>(fields: [(&str, Value); N]) -> Value {
    fields.into_iter().filter(|(_, value)| !value.is_null()).collect()
}
