//! The agent's `/telemetry` endpoint, which `polydra top` reads through the API server's proxy.

use polydra_model::Reading;
use serde::{Deserialize, Serialize};

/// The name of the Secret, in the agents' namespace, that holds the token for `/telemetry`, and the
/// key of the token in it. Where there is no such Secret, no token is needed.
pub const TOKEN_SECRET: (&str, &str) = ("polydra-telemetry", "token");
/// The header that carries the token. The API server's proxy keeps `Authorization` for itself.
pub const TOKEN_HEADER: &str = "x-polydra-token";

/// The body of the response from `/telemetry`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Telemetry {
    /// The node's name.
    pub node: String,
    /// The devices that have a recent reading.
    pub devices: Vec<DeviceTelemetry>,
}

/// The latest reading of one device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceTelemetry {
    /// The device's name.
    pub name: String,
    /// How long ago the reading was taken.
    pub age_seconds: f64,
    /// The measurements.
    #[serde(flatten)]
    pub reading: Reading,
    /// The holders that have a running container with a limit on the device's memory.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shares: Vec<ShareTelemetry>,
}

/// How much of a device's memory one holder's running containers may use, and how much they do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ShareTelemetry {
    /// The UID of the claim or of the device plugin's pod, as in the AcceleratorNode's holders.
    pub uid: String,
    /// The sum of their limits, as the driver has them. `None` if any is not known.
    pub memory_limit_bytes: Option<u64>,
    /// The sum of what they use. `None` if that is not known of any one of them.
    pub memory_used_bytes: Option<u64>,
}
