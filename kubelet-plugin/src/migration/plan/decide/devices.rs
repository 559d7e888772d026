//! Moves each device from one API to the other, once it is free.

use polydra_api::node_status::Mode;

use crate::migration::plan::view::{DeviceView, FamilyView, View};
use crate::state::serving::Stored;

/// Stores `api` for each of the family's present devices that has none yet.
pub fn pin_apis(stored: &mut Stored, family: &FamilyView, api: Mode) {
    for device in family.devices.iter().filter(|device| !device.is_gone) {
        stored.device_apis.entry(device.name.clone()).or_insert(api);
    }
}

/// Moves each released device to the family's target API, or forgets the device if it has vanished.
pub fn move_released(stored: &mut Stored, family: &FamilyView, view: &View) {
    let target = stored.target_api(family.name);
    let is_free = |device: &&DeviceView| match target {
        Mode::Dra => !device.is_admitted && view.doubt.is_none(),
        Mode::DevicePlugin => !device.is_claimed,
    };
    for device in family.devices.iter().filter(|device| device.is_released).filter(is_free) {
        if device.is_gone {
            stored.device_apis.remove(&device.name);
        } else if let Some(api) = stored.device_apis.get_mut(&device.name) {
            *api = target;
        }
    }
}

/// Returns whether every free device of the family has moved, and the scheduler has the right
/// counts. The taint does not wait for held devices.
pub fn is_settled(stored: &Stored, family: &FamilyView, view: &View) -> bool {
    let target = stored.target_api(family.name);
    let has_moved_or_is_held = |device: &DeviceView| match stored.device_apis.get(&device.name) {
        Some(Mode::Dra) if target != Mode::Dra => device.is_claimed,
        Some(Mode::DevicePlugin) if target != Mode::DevicePlugin => {
            device.is_admitted || view.doubt.is_some()
        }
        _ => true,
    };
    // After a restart, `moving` is all that is left of a fence, so partial evidence must not end
    // it.
    let is_clear = !family.evidence.is_partial && family.devices.iter().all(has_moved_or_is_held);
    let mut listed = family.resources.intersection(&stored.listed);
    (!stored.is_ours(family.name) || is_clear)
        && listed.all(|resource| view.count_is_current(resource))
}
