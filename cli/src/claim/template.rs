//! The ResourceClaimTemplate of a plan.

use polydra_api::classes::Check;
use polydra_families::conversion::AnySet;
use polydra_kubernetes::ApiVersion;
use polydra_model::DRIVER;
use serde_json::{Map, Value, json};

use super::plan::Plan;
use super::request::Wiring;
use crate::names::{digest, to_label};

/// The name of the request in the claim, and of the claim in the pod.
pub const NAME: &str = "accelerator";

impl Plan {
    /// The template's default name. A template cannot be changed, so the name changes with the
    /// request.
    pub fn name(&self) -> String {
        let hash = digest(&self.devices(ApiVersion::V1).to_string(), 3);
        format!("{}-x{}-{hash}", to_label(&self.request.accelerator_class, 50), self.request.count)
    }

    pub fn template(&self, name: &str, namespace: Option<&str>) -> Value {
        json!({
            "apiVersion": self.version.with_group(),
            "kind": "ResourceClaimTemplate",
            "metadata": object([("name", json!(name)), ("namespace", json!(namespace))]),
            "spec": {"spec": {"devices": self.devices(self.version)}},
        })
    }

    /// The claim's `devices`: one request, and the constraints that keep its devices alike and
    /// connected.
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
        let request = match self.wiring {
            Wiring::Either => json!({"name": NAME, "firstAvailable": [
                self.fields(Some("group"), Wiring::Group),
                self.fields(Some("island"), Wiring::Island),
            ]}),
            wiring => version.exact_request(NAME, self.fields(None, wiring)),
        };
        let constraints = (count > 1).then_some(constraints);
        object([("requests", json!([request])), ("constraints", json!(constraints))]).into()
    }

    /// The fields of a request, or of the alternative with this `name`.
    fn fields(&self, name: Option<&str>, wiring: Wiring) -> Map<String, Value> {
        let request = &self.request;
        let mut expressions: Vec<_> = request.checks().iter().map(Check::cel).collect();
        if wiring != Wiring::Group {
            expressions.push(AnySet::of(request.count).cel());
        }
        if self.is_whole_node && wiring == Wiring::Island {
            // With `All`, a device that fails a constraint is an error for the pod, where it should
            // only rule out the node. So devices without an island are not selected at all.
            expressions.push(format!(r#"device.attributes["{DRIVER}"].?island.orValue("") != """#));
        }
        let selectors: Vec<_> =
            expressions.iter().map(|cel| json!({"cel": {"expression": cel}})).collect();
        object([
            ("name", json!(name)),
            ("deviceClassName", json!(request.variant().name(&request.accelerator_class))),
            ("allocationMode", json!(if self.is_whole_node { "All" } else { "ExactCount" })),
            ("count", json!((!self.is_whole_node).then_some(request.count))),
            ("selectors", json!((!selectors.is_empty()).then_some(selectors))),
        ])
    }
}

/// An object with these fields, without those that are null.
fn object<const N: usize>(fields: [(&str, Value); N]) -> Map<String, Value> {
    let present = fields.into_iter().filter(|(_, value)| !value.is_null());
    present.map(|(name, value)| (name.to_owned(), value)).collect()
}
