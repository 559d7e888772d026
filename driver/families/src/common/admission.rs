//! Reading what a vendor's plugin gave a container.

use polydra_model::{Admission, Device, Unsupported};

/// The entries of a comma-separated list, which may be absent.
pub fn items(list: Option<&String>) -> impl Iterator<Item = &str> {
    list.into_iter().flat_map(|list| list.split(',')).map(str::trim).filter(|item| !item.is_empty())
}

/// For a plugin whose IDs are `NODE-REPLICA`: whether the container has any replica of the device.
pub fn has_replica_of(admission: &Admission, device: &Device) -> bool {
    device.listing.as_ref().is_some_and(|listing| {
        let device_node = listing.id.rsplit_once('-').map(|(node, _)| node);
        admission.resource == listing.resource
            && admission
                .ids
                .iter()
                .any(|id| id.rsplit_once('-').map(|(node, _)| node) == device_node)
    })
}

/// For a plugin whose IDs are `NODE-REPLICA`: refuses a takeover if it shares its devices.
pub fn refuse_replicas(admission: &Admission) -> Option<Unsupported> {
    let is_replica = |id: &&String| id.rsplit_once('-').is_some_and(|(_, replica)| replica != "0");
    let (id, resource) = (admission.ids.iter().find(is_replica)?, &admission.resource);
    Some(Unsupported::new(format!(
        "{resource} has the replicated ID {id}, which Polydra does not list; run the plugin with \
         -shared-dev-num=1 and let the pods that share a device end first"
    )))
}
