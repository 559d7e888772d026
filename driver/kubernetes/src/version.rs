//! The versions of `resource.k8s.io`, and how an object that we write differs between them.

use std::fmt;

use kube::api::{ApiResource, GroupVersionKind};
use serde_json::{Map, Value, json};

const GROUP: &str = "resource.k8s.io";

/// A version of `resource.k8s.io`. It displays as its name alone, such as `v1beta2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiVersion {
    /// Served from Kubernetes 1.34.
    V1,
    /// Served from Kubernetes 1.33. Its objects have the same shape as those of v1.
    V1beta2,
    /// Served from Kubernetes 1.32. It nests a device's fields under `basic`, and has a request's
    /// fields beside its name and not under `exactly`.
    V1beta1,
}

impl ApiVersion {
    /// Every version that Polydra supports, in the order in which it prefers them.
    pub const NEWEST_FIRST: [Self; 3] = [Self::V1, Self::V1beta2, Self::V1beta1];

    /// The version without its group, such as `v1`.
    pub fn name(self) -> &'static str {
        match self {
            Self::V1 => "v1",
            Self::V1beta2 => "v1beta2",
            Self::V1beta1 => "v1beta1",
        }
    }

    /// An object's `apiVersion`, such as `resource.k8s.io/v1`.
    pub fn with_group(self) -> &'static str {
        match self {
            Self::V1 => "resource.k8s.io/v1",
            Self::V1beta2 => "resource.k8s.io/v1beta2",
            Self::V1beta1 => "resource.k8s.io/v1beta1",
        }
    }

    /// Describes a kind of this version, such as `DeviceClass`, to [`kube::Api`].
    pub fn resource(self, kind: &str) -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, self.name(), kind))
    }

    /// The key under which a slice's device has every field but its name, if this version has one.
    pub fn device_fields_key(self) -> Option<&'static str> {
        (self == Self::V1beta1).then_some("basic")
    }

    /// The key under which a request with no alternatives has every field but its name, if this
    /// version has one.
    pub fn request_fields_key(self) -> Option<&'static str> {
        (self != Self::V1beta1).then_some("exactly")
    }

    /// A claim's request that has no alternatives. `fields` is what v1 has under `exactly`.
    pub fn exact_request(self, name: &str, mut fields: Map<String, Value>) -> Value {
        match self.request_fields_key() {
            Some(key) => json!({"name": name, key: fields}),
            None => {
                fields.insert("name".into(), name.into());
                fields.into()
            }
        }
    }
}

impl fmt::Display for ApiVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
