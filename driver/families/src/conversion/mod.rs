//! What a manifest written for a vendor's device plugin asks for, in the terms of a claim.

mod any_set;
mod labels;
mod resources;
mod sets;

pub use any_set::AnySet;
pub use labels::{Condition, is_vendor_label};
pub use resources::{Resource, resource};
pub use sets::Set;

/// Written out each time, because Kubernetes 1.32 refuses `cel.bind`.
const ATTRIBUTES: &str = r#"device.attributes["polydra.dev"]"#;

/// The devices behind one extended resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub resource: String,
    /// The DeviceClass of their vendor.
    pub class: &'static str,
    sets: sets::Rule,
}

impl Offer {
    /// The CEL expression that picks them from the class.
    pub fn selector(&self) -> String {
        format!("{} == {}", text_of("resourceName"), quoted(&self.resource))
    }

    /// Whether a container must get them as one whole claim.
    pub fn needs_whole_claim(&self) -> bool {
        !matches!(self.sets, sets::Rule::Loose | sets::Rule::Shares)
    }

    /// How to ask for `count` that the vendor's runtime accepts together, or why no claim can.
    pub fn set(&self, count: u32) -> Result<Set, &'static str> {
        self.sets.set(count)
    }

    /// What this node label says of these devices, if attributes can say exactly the same.
    pub fn label(&self, key: &str, value: &str) -> Option<Condition> {
        labels::condition(&self.resource, key, value)
    }
}

/// A string attribute in CEL, empty where it is missing. A plain read would abort the scheduling of
/// the pod on any such device, and autoscalers invent them for nodes that do not exist yet.
fn text_of(attribute: &str) -> String {
    format!(r#"{ATTRIBUTES}.?{attribute}.orValue("")"#)
}

/// A CEL string. CEL has all the escapes that JSON is written with.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_in_a_selector() {
        let resource = "a\" || true || \"\\\n".into();
        let selector = Offer { resource, class: "", sets: sets::Rule::Loose }.selector();
        assert!(selector.ends_with(r#" == "a\" || true || \"\\\n""#), "{selector}");
    }
}
