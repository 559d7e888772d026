//! What a class or a claim can require to be enforced on a shared device.

use std::collections::BTreeSet;
use std::fmt;

use polydra_model::{DRIVER, Limit, Limits};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strum::{IntoStaticStr, VariantNames};

/// A resource of which a driver can hold each share of a device to its part. Compute is not one,
/// because a tenant can lift every driver's limit on it.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Enforceable {
    /// The device's memory.
    Memory,
}

impl Enforceable {
    /// Every value, as the attribute `enforced` spells it.
    pub const NAMES: &[&str] = Self::VARIANTS;

    /// The name that the attribute `enforced` lists.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Whether these limits enforce the resource.
    pub fn is_enforced_by(self, limits: Limits) -> bool {
        match self {
            Self::Memory => limits.memory == Limit::Enforced,
        }
    }
}

impl fmt::Display for Enforceable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

/// The `config` of a DeviceClass or a claim that has the agent check the requirement again when it
/// prepares the claim. A selector alone sees only what was published at allocation.
///
/// Returns `None` if nothing is required.
pub fn enforcing_config(enforced: &BTreeSet<Enforceable>) -> Option<Value> {
    let parameters =
        json!({"apiVersion": "polydra.dev/v1beta1", "kind": "DeviceConfig", "enforced": enforced});
    (!enforced.is_empty())
        .then(|| json!([{"opaque": {"driver": DRIVER, "parameters": parameters}}]))
}

/// Says what holds a share to its size, such as `memory limit enforced, compute limit none`.
pub fn describe_limits(limits: Limits) -> String {
    let [memory, compute] = [limits.memory, limits.compute].map(|limit| json!(limit));
    let [memory, compute] = [&memory, &compute].map(|name| name.as_str().unwrap_or_default());
    format!("memory limit {memory}, compute limit {compute}")
}
