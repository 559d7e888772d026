//! What the kubelet's two checkpoints say is held, whichever driver or plugin gave it out.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};
use polydra_model::{DRIVER, Device, Family, bounded};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::holding::Holding;

const MAX_MIB: usize = 16;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Checkpoint<T> {
    data: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Claims {
    claim_info_state_list: Option<Vec<Claim>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Claim {
    namespace: String,
    claim_name: String,
    driver_state: BTreeMap<String, DriverState>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DriverState {
    devices: Option<Vec<Prepared>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Prepared {
    device_name: String,
    #[serde(rename = "CDIDeviceIDs")]
    cdi_names: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Assignments {
    pod_device_entries: Option<Vec<Assignment>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Assignment {
    #[serde(rename = "PodUID")]
    pod_uid: String,
    resource_name: String,
    /// The IDs that the plugin listed, by NUMA node.
    #[serde(rename = "DeviceIDs")]
    device_ids: BTreeMap<String, Vec<String>>,
}

/// The devices of the claims that the kubelet has prepared. A vendor's DRA driver has its own names
/// for devices, so one of its claims may hold any device of the family.
pub fn claims(kubelet_dir: &Path, family: &dyn Family) -> Result<Vec<Holding>> {
    let path = kubelet_dir.join("dra_manager_state");
    let Some(Checkpoint::<String> { data }) = read_json(&path)? else { return Ok(Vec::new()) };
    let claims: Claims =
        serde_json::from_str(&data).with_context(|| format!("cannot read {}", path.display()))?;
    let vendors = family.vendor_stack().map_or(&[][..], |stack| stack.dra_drivers);
    let mut held = Vec::new();
    for claim in claims.claim_info_state_list.into_iter().flatten() {
        let holder = format!("{}/{}", claim.namespace, claim.claim_name);
        for (driver, state) in claim.driver_state {
            if vendors.contains(&driver.as_str()) {
                held.push(Holding { holder: format!("{holder}, through {driver},"), device: None });
            } else if driver == DRIVER {
                let devices = state.devices.into_iter().flatten().filter(|device| {
                    !device.cdi_names.iter().flatten().any(|name| name.ends_with("_admin"))
                });
                held.extend(devices.map(|device| Holding {
                    holder: holder.clone(),
                    device: Some(device.device_name),
                }));
            }
        }
    }
    Ok(held)
}

/// The devices that the kubelet has assigned through device plugins. An ID that names none of the
/// family's devices may stand for any of them.
pub fn assignments(dir: &Path, family: &dyn Family, members: &[&Device]) -> Result<Vec<Holding>> {
    let file = read_json::<Checkpoint<Assignments>>(&dir.join("kubelet_internal_checkpoint"))?;
    let listings = || members.iter().filter_map(|device| Some((device, device.listing.as_ref()?)));
    let mut held = Vec::new();
    for entry in file.and_then(|file| file.data.pod_device_entries).into_iter().flatten() {
        let resource = &entry.resource_name;
        if !family.vendor_stack().is_some_and(|stack| stack.has_resource(resource))
            && !listings().any(|(_, listing)| listing.resource == *resource)
        {
            continue;
        }
        for id in entry.device_ids.values().flatten() {
            // A replica's ID is its device's, with a number after two colons.
            let id = id.split("::").next().unwrap_or_default();
            let device = listings().find(|(_, listing)| listing.id == id);
            held.push(Holding {
                holder: format!("pod {}, through {resource},", entry.pod_uid),
                device: device.map(|(device, _)| device.name.clone()),
            });
        }
    }
    Ok(held)
}

/// Returns `None` if there is no such file.
fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let read = || match bounded::read(path, MAX_MIB) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => anyhow::Ok(Some(serde_json::from_slice(&bytes?)?)),
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
