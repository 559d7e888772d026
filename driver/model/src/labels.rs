//! Kubernetes labels.

use std::collections::BTreeMap;

/// The labels of an object, by key.
pub type Labels = BTreeMap<String, String>;
