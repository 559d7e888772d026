//! Who may name each `CLASS.impl.NAME`. The chart's policy refuses every such name that is not
//! granted here, so a new canary is guarded before we have heard of it.

use std::collections::{BTreeMap, BTreeSet};

use polydra_api::classes::{AcceleratorClass, CLASS_LABEL, Stage, Variant, quoted};

use super::plan::{DeviceClass, is_going};

/// Each is a DeviceClass that anyone may name, or `DEVICECLASS/NAMESPACE`.
#[derive(Debug, PartialEq)]
pub struct Grants(pub BTreeSet<String>);

impl Grants {
    pub fn new(
        classes: &BTreeMap<String, AcceleratorClass>,
        existing: &BTreeMap<String, DeviceClass>,
    ) -> Self {
        let foreign = existing.iter().filter(|(name, old)| {
            let is_labelled = old.metadata.labels.iter().any(|all| all.contains_key(CLASS_LABEL));
            matches!(Variant::parse(name), Some((_, Variant::Implementation(_))))
                && old.owner().is_none()
                && !is_labelled
        });
        let mut grants: BTreeSet<_> = foreign.map(|(name, _)| name.clone()).collect();
        for (class_name, class) in classes {
            for own in &class.spec.implementations {
                let name = Variant::Implementation(&own.name).name(class_name);
                grants.remove(&name);
                match own.stage {
                    _ if is_going(class) => {}
                    Stage::Validated => grants.extend([name]),
                    // A retired one matches nothing, and its pilots' fallbacks go on working.
                    Stage::Canary | Stage::Retired => {
                        grants.extend(own.namespaces.iter().map(|space| format!("{name}/{space}")));
                    }
                }
            }
        }
        Self(grants)
    }

    /// A match condition: whether a claim or template, in any API version, names what its namespace
    /// is not granted. The chart's own condition finds the names in the same way.
    pub fn cel(&self) -> String {
        let grants: Vec<_> = self.0.iter().map(|grant| quoted(grant)).collect();
        format!(
            r#"object.spec.?spec.orValue(object.spec).?devices.?requests.orValue([]).exists(r,
([r.?exactly.orValue(r)] + r.?firstAvailable.orValue([])).map(s, s.?deviceClassName.orValue("")).exists(name,
name.matches("^[^.]+[.]impl[.][^.]+$") && ![string(name), string(name) + "/" + request.namespace].exists(grant, grant in [
{}
])))"#,
            grants.join(",\n")
        )
    }
}
