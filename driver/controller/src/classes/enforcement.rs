//! Whether the cluster keeps canaries from namespaces that may not use them.

/// What is known of the admission policy that guards the canaries' DeviceClasses.
#[derive(Clone, Debug, PartialEq)]
pub enum Enforcement {
    /// The API server enforces the policy, with the current grants.
    On,
    /// The policy has just changed or has not been read yet, so it could not be tested.
    Unknown,
    /// The API server does not enforce the policy. The text says why, for a class's condition.
    Off(String),
}
