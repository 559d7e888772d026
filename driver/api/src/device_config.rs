//! The opaque parameters of a claim or a class.

use std::collections::BTreeMap;

use polydra_families::Families;
use polydra_model::{ClaimSettings, bounded};
use serde::{Deserialize, Serialize};

use crate::ApiVersion;

/// The API server takes 10 KiB.
const MOST_KIB: usize = 64;

/// The settings alone, as the ledger stores them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceConfig {
    /// Variables for the containers that use the request.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Whether they get the file of device facts. Unset means yes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata_file: Option<bool>,
    /// By family. A device follows those of its own.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, ClaimSettings>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(rename = "apiVersion")]
    _api_version: ApiVersion,
    #[serde(rename = "kind")]
    _kind: Kind,
    env: Option<BTreeMap<String, String>>,
    #[serde(rename = "metadataFile")]
    metadata_file: Option<bool>,
    settings: Option<BTreeMap<String, BTreeMap<String, serde_json::Value>>>,
}

#[derive(Deserialize)]
enum Kind {
    DeviceConfig,
}

/// A tenant chooses the text that these quote, and they reach events and logs.
#[derive(Debug, thiserror::Error)]
pub enum DeviceConfigError {
    #[error("{}", bounded::message(.0))]
    Shape(serde_path_to_error::Error<serde_json::Error>),
    #[error("expected an object with apiVersion and kind")]
    NoObject,
    #[error("it is larger than {MOST_KIB} KiB")]
    TooLarge,
    #[error("env{}", bounded::message(.0))]
    Env(String),
    #[error("settings.{}", bounded::message(.0))]
    Settings(String),
}

impl DeviceConfig {
    /// Reads parameters that may come from any tenant. `reserved` are variables they may not set.
    pub fn parse(
        parameters: &serde_json::Value,
        reserved: &[&str],
    ) -> Result<Self, DeviceConfigError> {
        // Serde would take a list for the fields in their order.
        if !parameters.is_object() {
            return Err(DeviceConfigError::NoObject);
        }
        if parameters.to_string().len() > MOST_KIB << 10 {
            return Err(DeviceConfigError::TooLarge);
        }
        let document: Document =
            serde_path_to_error::deserialize(parameters).map_err(DeviceConfigError::Shape)?;
        let env = document.env.unwrap_or_default();
        for (name, value) in &env {
            polydra_model::check_variable(name, value, reserved).map_err(DeviceConfigError::Env)?;
        }
        let text = |(name, value): (String, serde_json::Value)| {
            (name, value.as_str().map_or_else(|| value.to_string(), str::to_owned))
        };
        let settings = document.settings.into_iter().flatten();
        let settings = settings.map(|(family, own)| (family, own.into_iter().map(text).collect()));
        Ok(Self { env, metadata_file: document.metadata_file, settings: settings.collect() })
    }

    /// Those of every family, since a mistake for other hardware is still a mistake.
    pub fn check_settings(&self, families: &Families) -> Result<(), DeviceConfigError> {
        let wrong = |path: &str, expected: Vec<&str>| {
            DeviceConfigError::Settings(format!("{path}; expected one of {}", expected.join(", ")))
        };
        let tunable = || families.iter().filter(|family| family.tuning().is_some());
        for (family, settings) in &self.settings {
            let Some(known) = tunable()
                .find(|own| own.name() == family)
                .and_then(|own| Some(own.tuning()?.claim_settings()))
            else {
                return Err(wrong(
                    &format!("{family}: no such family has settings"),
                    tunable().map(|own| own.name()).collect(),
                ));
            };
            for (name, value) in settings {
                let Some(setting) = known.iter().find(|own| own.name == name) else {
                    return Err(wrong(
                        &format!("{family}.{name}: unknown setting"),
                        known.iter().map(|own| own.name).collect(),
                    ));
                };
                if !setting.values.contains(&value.as_str()) {
                    return Err(wrong(
                        &format!("{family}.{name}: found {value:?}"),
                        setting.values.to_vec(),
                    ));
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn with_env(env: Value) -> Value {
        json!({"apiVersion": "polydra.dev/v1beta1", "kind": "DeviceConfig", "env": env})
    }

    #[test]
    fn values_stay_text() {
        let config = DeviceConfig::parse(&with_env(json!({"A": "$(x) \"y\"=z\n"})), &[]).unwrap();
        assert_eq!(config.env["A"], "$(x) \"y\"=z\n");
    }

    #[test]
    fn errors_name_the_field() {
        for (parameters, expected) in [
            (json!("text"), "expected an object with apiVersion and kind"),
            (json!({"kind": "DeviceConfig"}), "missing field `apiVersion`"),
            (
                json!({"apiVersion": "v2"}),
                "apiVersion: unknown variant `v2`, expected `polydra.dev/v1beta1`",
            ),
            (
                json!({"kind": "GpuConfig"}),
                "kind: unknown variant `GpuConfig`, expected `DeviceConfig`",
            ),
            (json!({"sharing": {}}), "unknown field `sharing`"),
            (with_env(json!({"A": 1})), "env.A: invalid type: integer `1`, expected a string"),
            (with_env(json!({"A=B": ""})), "\"A=B\" is not a variable name"),
            (with_env(json!({"": ""})), "\"\" is not a variable name"),
            (with_env(json!({"A": "\0"})), "env.A: the value contains a NUL"),
            (with_env(json!({"GUARD": "all"})), "env.GUARD: the driver sets"),
            (with_env(json!({"POLYDRA_DEVICE_X": ""})), "env.POLYDRA_DEVICE_X: the driver sets"),
        ] {
            let error = DeviceConfig::parse(&parameters, &["GUARD"]).unwrap_err().to_string();
            assert!(error.contains(expected), "{parameters}: {error}");
        }
    }
}
