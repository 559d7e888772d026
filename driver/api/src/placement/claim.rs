//! The devices that a ResourceClaim asks for in order to meet a request.

use polydra_kubernetes::ApiVersion;
use polydra_model::DRIVER;
use serde_json::{Map, Value, json};

use super::request::{Request, Wiring};
use crate::classes::Check;
use crate::enforcement::enforcing_config;

/// The name of the one request in such a claim.
pub const REQUEST_NAME: &str = "accelerator";

/// A request, and everything that has been decided about how to ask for it.
pub struct Claim<'a> {
    /// What the user asked for.
    pub request: &'a Request,
    /// The request's wiring, or the one that was chosen for it.
    pub wiring: Wiring,
    /// Whether to take all of a node's matching devices, and not a number of them.
    pub is_whole_node: bool,
    /// CEL for the devices of which their runtime accepts any set of the request's count. `None`
    /// if that is so for all that the claim can get.
    pub any_set: Option<String>,
    /// Further CEL that every device must meet.
    pub narrowing: Vec<String>,
}

impl Claim<'_> {
    /// The claim's `devices`: one request, the constraints that keep its devices alike and
    /// connected, and the config that holds the agent to what must be enforced.
    pub fn devices(&self, version: ApiVersion) -> Map<String, Value> {
        let (count, group) = (self.request.count, format!("group{}", self.request.count));
        let same = |attribute: &str, within: Option<&str>| {
            let requests = within.map(|name| [format!("{REQUEST_NAME}/{name}")]);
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
            Wiring::Either => json!({"name": REQUEST_NAME, "firstAvailable": [
                self.fields(Some("group"), Wiring::Group),
                self.fields(Some("island"), Wiring::Island),
            ]}),
            wiring => version.exact_request(REQUEST_NAME, self.fields(None, wiring)),
        };
        let constraints = (count > 1).then_some(constraints);
        object([
            ("requests", json!([request])),
            ("constraints", json!(constraints)),
            ("config", json!(enforcing_config(&self.request.capabilities.enforced))),
        ])
    }

    /// The fields of a request, or of the alternative with this `name`.
    fn fields(&self, name: Option<&str>, wiring: Wiring) -> Map<String, Value> {
        let request = self.request;
        let mut expressions: Vec<_> = request.checks().iter().map(Check::cel).collect();
        expressions.extend_from_slice(&self.narrowing);
        if wiring != Wiring::Group {
            expressions.extend(self.any_set.clone());
        }
        if self.is_whole_node && wiring == Wiring::Island {
            // With `All`, a device that fails a constraint is an error for the pod, where it should
            // only rule out the node. So devices without an island are not selected at all.
            expressions.push(Check::IsSet("island").cel());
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
