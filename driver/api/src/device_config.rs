//! The opaque parameters of a claim or a DeviceClass.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use polydra_model::{ClaimSettings, Family, bounded};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api_version::ApiVersion;
use crate::enforcement::Enforceable;

/// The API server itself takes no more than 10 KiB of parameters.
const MAX_KIB: usize = 64;

/// What a `DeviceConfig` document sets, without its `apiVersion` and `kind`. The ledger stores it
/// in this form.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceConfig {
    /// Environment variables for the containers that use the request.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Whether those containers get the file that describes their devices. `None` means yes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata_file: Option<bool>,
    /// Hardware settings, by the name of a family. A device follows those of its own family.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, ClaimSettings>,
    /// If the device is shared, every share of it must have an enforced limit on these.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub enforced: BTreeSet<Enforceable>,
    /// The containers must get the RDMA NICs that are nearest to their devices.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rdma: bool,
    /// The devices are bound to VFIO, for a virtual machine. Only a DeviceClass can set this.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub passthrough: bool,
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
    settings: Option<BTreeMap<String, BTreeMap<String, Value>>>,
    // Null is an error in these, so that a template's unset variable cannot drop a requirement.
    #[serde(default)]
    enforced: BTreeSet<Enforceable>,
    #[serde(default)]
    rdma: bool,
    #[serde(default)]
    passthrough: bool,
}

#[derive(Deserialize)]
enum Kind {
    DeviceConfig,
}

/// Why parameters are refused. A tenant chooses the text that these errors quote, and they reach
/// events and logs, so each message has a bounded length.
#[derive(Debug, thiserror::Error)]
pub enum DeviceConfigError {
    /// A field is unknown, missing or of the wrong type.
    #[error("{}", bounded::message(.0))]
    Shape(serde_path_to_error::Error<serde_json::Error>),
    /// The parameters are not a JSON object.
    #[error("expected an object with apiVersion and kind")]
    NoObject,
    /// The parameters are larger than any that the API server stores.
    #[error("it is larger than {MAX_KIB} KiB")]
    TooLarge,
    /// A variable is malformed, or is one that the driver sets.
    #[error("env{}", bounded::message(.0))]
    Env(polydra_model::VariableError),
    /// A family, a setting or a value under `settings` does not exist.
    #[error(
        "settings.{}",
        bounded::message(format!("{problem}; expected one of {}", expected.join(", ")))
    )]
    Settings {
        /// The path below `settings`, and what was found there.
        problem: String,
        /// What could be written there instead.
        expected: Vec<&'static str>,
    },
}

impl DeviceConfig {
    /// Reads parameters that may come from any tenant, who may not set the `reserved` variables.
    /// It leaves `settings` to [`Self::check_settings`].
    pub fn parse(parameters: &Value, reserved: &[&str]) -> Result<Self, DeviceConfigError> {
        // Serde would also read a list, as the fields in their order.
        if !parameters.is_object() {
            return Err(DeviceConfigError::NoObject);
        }
        if parameters.to_string().len() > MAX_KIB << 10 {
            return Err(DeviceConfigError::TooLarge);
        }
        let document: Document =
            serde_path_to_error::deserialize(parameters).map_err(DeviceConfigError::Shape)?;
        let env = document.env.unwrap_or_default();
        for (name, value) in &env {
            polydra_model::check_variable(name, value, reserved).map_err(DeviceConfigError::Env)?;
        }
        let as_text = |(name, value): (String, Value)| {
            (name, value.as_str().map_or_else(|| value.to_string(), str::to_owned))
        };
        let settings = (document.settings.into_iter().flatten())
            .map(|(family, settings)| (family, settings.into_iter().map(as_text).collect()));
        let Document { metadata_file, enforced, rdma, passthrough, .. } = document;
        Ok(Self { env, metadata_file, settings: settings.collect(), enforced, rdma, passthrough })
    }

    /// Checks the settings against what each of `families` declares. Pass every family, because a
    /// mistake in the settings for other hardware is still a mistake.
    pub fn check_settings<'a>(
        &self,
        families: impl IntoIterator<Item = &'a Arc<dyn Family>>,
    ) -> Result<(), DeviceConfigError> {
        let tunable: Vec<_> = (families.into_iter())
            .filter_map(|family| Some((family.name(), family.tuning()?.claim_settings())))
            .collect();
        for (family, settings) in &self.settings {
            let Some((_, known)) = tunable.iter().find(|(name, _)| name == family) else {
                return Err(DeviceConfigError::Settings {
                    problem: format!("{family}: no such family has settings"),
                    expected: tunable.iter().map(|(name, _)| *name).collect(),
                });
            };
            for (name, value) in settings {
                let Some(setting) = known.iter().find(|setting| setting.name == name) else {
                    return Err(DeviceConfigError::Settings {
                        problem: format!("{family}.{name}: unknown setting"),
                        expected: known.iter().map(|setting| setting.name).collect(),
                    });
                };
                if !setting.values.contains(&value.as_str()) {
                    return Err(DeviceConfigError::Settings {
                        problem: format!("{family}.{name}: found {value:?}"),
                        expected: setting.values.to_vec(),
                    });
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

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
            (json!({"enforced": ["mem"]}), "unknown variant `mem`, expected `memory`"),
            (json!({"enforced": "memory"}), "enforced: invalid type: string"),
            (json!({"enforced": null}), "enforced: invalid type: null"),
            (json!({"rdma": null}), "rdma: invalid type: null"),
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
