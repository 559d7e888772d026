//! References to the objects that own our slices or receive our events.

use std::fmt;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;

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
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodReference {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub name: String,
    /// The pod's UID.
    pub uid: String,
}

impl fmt::Display for PodReference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl From<&Pod> for PodReference {
    fn from(pod: &Pod) -> Self {
        let (namespace, uid) = (pod.namespace().unwrap_or_default(), pod.uid().unwrap_or_default());
        Self { namespace, name: pod.name_any(), uid }
    }
}
