//! References to the objects that own our slices or receive our events.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use crate::objects::Metadata;

/// The Node that an agent runs on. It owns the agent's objects, and gives its name to the pool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    /// The Node's name.
    pub name: String,
    /// The Node's UID, or `None` outside a cluster.
    pub uid: Option<String>,
}

impl Owner {
    /// Makes the garbage collector delete an object with its Node. `None` if the UID is unknown.
    pub fn reference(&self) -> Option<OwnerReference> {
        Some(OwnerReference {
            api_version: "v1".into(),
            kind: "Node".into(),
            name: self.name.clone(),
            uid: self.uid.clone()?,
            controller: Some(true),
            block_owner_deletion: None,
        })
    }
}

/// Identifies one pod, and not a later pod of the same name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodReference {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub name: String,
    /// The pod's UID.
    pub uid: String,
}

impl From<&Metadata> for PodReference {
    fn from(Metadata { namespace, name, uid, .. }: &Metadata) -> Self {
        Self { namespace: namespace.clone(), name: name.clone(), uid: uid.clone() }
    }
}
