//! The `apiVersion` field of the documents that people write.

/// An `apiVersion` that this release reads. Any other fails to deserialize.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
pub enum ApiVersion {
    /// `polydra.dev/v1beta1`.
    #[default]
    #[serde(rename = "polydra.dev/v1beta1")]
    V1beta1,
}
