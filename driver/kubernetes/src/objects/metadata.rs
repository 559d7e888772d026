//! What objects of every kind have.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::reference::PodReference;
use crate::slim;

slim! {
    /// An object's `metadata`, without `managedFields`, which is often most of the object.
    struct Metadata {
        /// The object's name.
        name: String,
        /// Empty for a kind that has no namespaces.
        namespace: String,
        /// Tells the object from earlier and later ones of the same name.
        uid: String,
        /// Changes with every write.
        resource_version: String,
        /// When the object was created, in whole seconds.
        creation_timestamp: Option<Time>,
        /// Set once the object is being deleted.
        deletion_timestamp: Option<Time>,
        /// The object's labels.
        labels: BTreeMap<String, String>,
        /// The object's annotations.
        annotations: BTreeMap<String, String>,
        /// The objects that this one is deleted with.
        owner_references: Vec<OwnerReference>,
    }

    /// An entry of `metadata.ownerReferences`.
    struct OwnerReference {
        /// Such as `apps/v1`.
        api_version: String,
        /// Such as `DaemonSet`.
        kind: String,
        /// The owner's name, in the namespace of the object that it owns.
        name: String,
        /// The owner's UID.
        uid: String,
        /// Whether the owner manages the object. At most one does.
        controller: bool,
    }

    /// An entry of a Pod's or a Node's `status.conditions`.
    struct Condition {
        /// Such as `Ready`.
        r#type: String,
        /// `True`, `False` or `Unknown`.
        status: String,
        /// A fixed word, such as `Unschedulable`.
        reason: String,
    }
}

impl Metadata {
    /// The owner that manages the object, if it has one.
    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller)
    }
}

/// Whether the `Ready` condition is true, or `None` if there is no such condition.
pub(super) fn readiness(conditions: &[Condition]) -> Option<bool> {
    let ready = conditions.iter().find(|condition| condition.r#type == "Ready")?;
    Some(ready.status == "True")
}

/// A slim type that stands for a whole object, and so can be watched.
pub trait HasMetadata {
    /// The object's `metadata`.
    fn metadata(&self) -> &Metadata;
}

impl From<&Metadata> for PodReference {
    fn from(Metadata { namespace, name, uid, .. }: &Metadata) -> Self {
        Self { namespace: namespace.clone(), name: name.clone(), uid: uid.clone() }
    }
}
