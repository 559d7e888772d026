//! Who may name each DeviceClass `CLASS.impl.NAME`.
//!
//! The chart's admission policy refuses every such name that is not granted here. So a new canary
//! is guarded even before the controller has heard of it.

use std::collections::{BTreeMap, BTreeSet};

use polydra_api::classes::{AcceleratorClass, CLASS_LABEL, Stage, Variant, quoted};

use super::plan::is_being_deleted;
use crate::device_class::StoredClass;

/// Each grant is the name of a DeviceClass that anyone may use, or `DEVICECLASS/NAMESPACE` for one
/// namespace.
#[derive(Debug, PartialEq)]
pub struct Grants(pub BTreeSet<String>);

impl Grants {
    /// Grants validated implementations to everyone and canaries to their namespaces. Someone
    /// else's DeviceClass that happens to have such a name is granted to everyone too.
    pub fn new(
        classes: &BTreeMap<String, AcceleratorClass>,
        existing: &BTreeMap<String, StoredClass>,
    ) -> Self {
        let foreign = existing.iter().filter(|(name, old)| {
            let mut labels = old.metadata.labels.iter();
            let is_labelled = labels.any(|labels| labels.contains_key(CLASS_LABEL));
            matches!(Variant::parse(name), Some((_, Variant::Implementation(_))))
                && old.owner().is_none()
                && !is_labelled
        });
        let mut grants: BTreeSet<_> = foreign.map(|(name, _)| name.clone()).collect();
        for (class_name, class) in classes {
            for implementation in &class.spec.implementations {
                let name = Variant::Implementation(&implementation.name).name(class_name);
                grants.remove(&name);
                match implementation.stage {
                    _ if is_being_deleted(class) => {}
                    Stage::Validated => grants.extend([name]),
                    // A retired implementation matches no device. It stays granted, so that claims
                    // which list it before a fallback are still admitted.
                    Stage::Canary | Stage::Retired => {
                        let namespaces = implementation.namespaces.iter();
                        grants.extend(namespaces.map(|namespace| format!("{name}/{namespace}")));
                    }
                }
            }
        }
        Self(grants)
    }

    /// The policy's match condition: whether a claim or a template, in any API version, names a
    /// DeviceClass that its namespace is not granted. The chart's own condition finds the names in
    /// the same way.
    pub fn cel(&self) -> String {
        let grants: Vec<_> = self.0.iter().map(|grant| quoted(grant)).collect();
        [FIND_UNGRANTED, &grants.join(",\n"), "\n])))"].concat()
    }
}

/// The match condition, up to its list of grants.
const FIND_UNGRANTED: &str = concat!(
    "object.spec.?spec.orValue(object.spec).?devices.?requests.orValue([]).exists(r,\n",
    "([r.?exactly.orValue(r)] + r.?firstAvailable.orValue([]))",
    r#".map(s, s.?deviceClassName.orValue("")).exists(name,"#,
    "\n",
    r#"name.matches("^[^.]+[.]impl[.][^.]+$") && "#,
    r#"![string(name), string(name) + "/" + request.namespace].exists(grant, grant in ["#,
    "\n",
);
