//! How far an implementation is trusted.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantNames};

/// How far an implementation is trusted. The default gives out no device.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    /// Only a claim that names the implementation gets its devices.
    Canary,
    /// Any claim for the class may get its devices.
    Validated,
    /// No claim for the class gets its devices.
    #[default]
    Retired,
}

impl Stage {
    /// The stage as it is written in a class.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// A derived schema would be a `oneOf` with a description for each stage, which a CRD cannot have.
impl JsonSchema for Stage {
    fn schema_name() -> Cow<'static, str> {
        "Stage".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "enum": Self::VARIANTS})
    }
}
