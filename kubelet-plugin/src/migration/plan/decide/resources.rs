//! Decides which extended resources have an endpoint of ours.

use polydra_api::node_status::Mode;

use super::decision::Decision;
use crate::migration::plan::view::{FamilyView, View};
use crate::state::serving::{Role, Stored};

/// Updates the family's listed resources and endpoints. `is_contested` says that our endpoints must
/// take their names back from the vendor's plugin.
pub fn update(
    next: &mut Decision,
    family: &FamilyView,
    role: Role,
    is_contested: bool,
    view: &View,
) {
    for resource in &family.resources {
        let was_listed = next.stored.listed.contains(resource);
        let is_counted = view.is_allocatable(resource)
            || view.healthy.get(resource).is_some_and(|count| *count > 0);
        let is_listed = match role {
            // Until the vendor's plugin has registered, the kubelet refuses pods that were
            // scheduled on our count. The resource stays listed without an endpoint, which keeps
            // the taint.
            Role::Off => {
                let evidence = &family.evidence;
                let is_vendor_here = !evidence.sockets.is_empty() || !evidence.pods.is_empty();
                was_listed
                    && is_counted
                    && (!is_vendor_here || view.lately_listed.contains(resource))
            }
            // A kubelet that restarts reports a leftover capacity as allocatable for a moment,
            // which would pass for a vendor's count. So an endpoint first lists nothing, and then
            // stops.
            Role::Serving | Role::Releasing => {
                let is_shown = is_counted || view.with_capacity.contains(resource);
                is_needed(resource, &next.stored, family, role, is_contested, view)
                    || (was_listed && (is_shown || view.doubt.is_some()))
            }
        };
        if !is_listed {
            next.stored.listed.remove(resource);
        } else if role != Role::Off {
            next.stored.listed.insert(resource.clone());
            next.stored.ever_listed.insert(resource.clone());
            next.endpoints.insert(resource.clone());
        }
    }
}

/// Returns whether the resource has IDs to list, or a name to defend.
fn is_needed(
    resource: &String,
    stored: &Stored,
    family: &FamilyView,
    role: Role,
    is_contested: bool,
    view: &View,
) -> bool {
    // The socket of a vendor's plugin shows before its resource does.
    let wants_name = (role == Role::Serving && stored.mode == Mode::DevicePlugin)
        || (is_contested && !family.evidence.sockets.is_empty());
    let is_still_on_plugin = |device: &String| {
        stored.listed.contains(resource)
            && stored.device_apis.get(device) == Some(&Mode::DevicePlugin)
    };
    let mut devices =
        family.devices.iter().filter(|device| device.resource.as_ref() == Some(resource));
    family.assigned.contains(resource)
        || (is_contested && view.allocatable.contains_key(resource))
        || devices.any(|device| wants_name || is_still_on_plugin(&device.name))
}
