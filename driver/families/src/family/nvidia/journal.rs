//! A GPU's journal entry: what we have done to it, or are about to.
//!
//! NVML does not record who made an instance, and one that is made again at the same placement has
//! the same IDs and UUID. So an instance is ours only if the entry says so, and only within one
//! epoch: until the host boots or the driver loads again.
//!
//! The field names are a stored format.

use std::os::unix::fs::MetadataExt;

use polydra_model::{Host, Journal, versioned};
use serde::{Deserialize, Serialize};

use crate::common::changes::boot_id;
use crate::family::nvidia::nvml::{GpuInstance, MigState, Placement};

const VERSION: u64 = 1;
/// A distribution may rename the module, and the PCI driver links to it under any name.
const MODULE_DIRS: &[&str] =
    &["/sys/module/nvidia", "/sys/module/nvidia_current", "/sys/bus/pci/drivers/nvidia/module"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// The GPU's UUID.
    gpu: String,
    /// The fixed layout. It outlasts the epoch.
    pub layout: Vec<Fixed>,
    epoch: String,
    /// Whether we turned MIG mode on.
    pub set_mode: bool,
    pub made: Vec<Made>,
    pub time_slice: Option<TimeSlice>,
    /// Whether the compute mode and an MPS daemon are ours to undo. This outlasts the epoch too,
    /// since the file that asks for the daemon does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_mps: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fixed {
    pub spot: Placement,
    /// The instance's UUID, once it has been made.
    pub uuid: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Made {
    pub spot: Placement,
    /// The UID of the holder that it was made for, or `None` for a part of the layout.
    pub holder: Option<String>,
    /// The GPU instance's ID. It is set before the instance gets a compute instance, and cleared
    /// once it has none. While it is `None` we may have died before making the instance, so one
    /// that has a compute instance is someone else's.
    pub gpu_instance: Option<u32>,
    pub compute: Option<Compute>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Compute {
    pub id: u32,
    uuid: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TimeSlice {
    pub length: String,
    pub is_set: bool,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u64,
    #[serde(flatten)]
    entry: T,
}

/// The present epoch. It changes with each boot, and with each load of the kernel module, whose
/// directory then has a new inode.
pub fn epoch(host: &Host) -> Result<String, String> {
    let module = MODULE_DIRS.iter().find_map(|dir| host.path(dir).metadata().ok());
    Ok(format!("{}/{}", boot_id(host)?, module.map_or(0, |dir| dir.ino())))
}

impl Made {
    fn is(&self, instance: &GpuInstance) -> bool {
        let has = |ours: &Compute| instance.compute.iter().any(|compute| compute.uuid == ours.uuid);
        instance.spot == self.spot
            && self.gpu_instance.is_none_or(|id| id == instance.id)
            && (instance.compute.is_empty()
                || (self.gpu_instance.is_some() && self.compute.as_ref().is_none_or(has)))
    }
}

impl Entry {
    /// Reads a whole GPU's entry. A GPU that has none gets an empty one.
    pub fn read(journal: &Journal, device: &str) -> Result<Self, String> {
        let file = versioned::File::new(journal.path(device), VERSION);
        let stored = file
            .read::<Stored<Self>>()
            .map_err(|cause| format!("cannot read {}: {cause}", file.path().display()))?;
        Ok(stored.map(|stored| stored.entry).unwrap_or_default())
    }

    pub fn save(&self, journal: &Journal, device: &str) -> Result<(), String> {
        let file = versioned::File::new(journal.path(device), VERSION);
        let saved = if self.has_mig() || self.time_slice.is_some() || self.has_mps {
            file.write(&serde_json::json!(Stored { version: VERSION, entry: self }))
        } else {
            file.remove()
        };
        saved.map_err(|cause| format!("cannot write {}: {cause}", file.path().display()))
    }

    /// Whether the entry was written in this epoch. Release 0.1.0 wrote the inode 0 for a module
    /// with another name, and then only the boot can be compared.
    pub fn is_of(&self, epoch: &str) -> bool {
        let boot = epoch.split_once('/').map(|(boot, _)| boot);
        self.epoch == epoch
            || self.epoch.strip_suffix("/0").is_some_and(|recorded| Some(recorded) == boot)
    }

    pub fn has_mig(&self) -> bool {
        self.set_mode || !self.made.is_empty() || !self.layout.is_empty()
    }

    pub fn lays_out(&self, spot: &Placement) -> bool {
        self.layout.iter().any(|part| part.spot == *spot)
    }

    pub fn made_at(&self, spot: &Placement) -> Option<&Made> {
        self.made.iter().find(|made| made.spot == *spot)
    }

    pub fn foreign<'a>(&self, state: &'a MigState) -> Vec<&'a GpuInstance> {
        state.instances.iter().filter(|instance| self.made_at(&instance.spot).is_none()).collect()
    }

    pub fn lay_out(&mut self, spots: Vec<Placement>) {
        let fixed = |spot| {
            let old = self.layout.iter().find(|part| part.spot == spot);
            old.cloned().unwrap_or(Fixed { spot, uuid: None })
        };
        self.layout = spots.into_iter().map(fixed).collect();
    }

    /// Forgets what is no longer there or no longer ours, and learns the IDs of the rest.
    pub fn settle(&mut self, state: &MigState, epoch: &str) {
        if self.gpu != state.uuid || !self.is_of(epoch) {
            let layout = if self.gpu == state.uuid { self.layout.clone() } else { Vec::new() };
            *self =
                Self { gpu: state.uuid.clone(), layout, has_mps: self.has_mps, ..Self::default() };
        }
        self.epoch = epoch.into();
        self.set_mode &= state.is_enabled || state.is_pending;
        self.made.retain_mut(|made| {
            let instance = state.instances.iter().find(|instance| made.is(instance));
            let compute = instance.and_then(|instance| instance.compute.first());
            made.compute = compute.map(|compute| Compute {
                id: compute.ids.compute_instance,
                uuid: compute.uuid.clone(),
            });
            instance.is_some()
        });
        for part in &mut self.layout {
            let made =
                self.made.iter().find(|made| made.spot == part.spot && made.holder.is_none());
            if let Some(compute) = made.and_then(|made| made.compute.as_ref()) {
                part.uuid = Some(compute.uuid.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::family::nvidia::mig::testing::{h100_with, instance};

    /// An entry as release 0.1.0 writes it.
    const FIRST: &str = r#"{
        "version": 1, "gpu": "GPU-a", "epoch": "boot/1", "setMode": true, "timeSlice": null,
        "layout": [{"spot": {"profile": "3g.40gb", "start": 4}, "uuid": null}],
        "made": [{"spot": {"profile": "3g.40gb", "start": 4}, "holder": null,
                  "gpuInstance": 4, "compute": null}]}"#;

    fn settled(entry: &str, instance: GpuInstance, epoch: &str) -> Entry {
        let mut entry = serde_json::from_str::<Stored<Entry>>(entry).unwrap().entry;
        entry.settle(&h100_with(&[instance]), epoch);
        entry
    }

    #[test]
    fn an_instance_is_ours_only_in_its_epoch_and_on_its_gpu() {
        let entry = settled(FIRST, instance("3g.40gb", 4), "boot/1");
        assert_eq!((entry.made.len(), entry.layout[0].uuid.as_deref()), (1, Some("MIG-4")));
        let entry = settled(FIRST, instance("3g.40gb", 4), "boot/2");
        assert_eq!((entry.made.len(), entry.set_mode, entry.layout.len()), (0, false, 1));
        assert!(
            !settled(&FIRST.replace("GPU-a", "GPU-b"), instance("3g.40gb", 4), "boot/1").has_mig()
        );
    }

    #[test]
    fn a_reload_of_a_renamed_module_ends_the_epoch_and_an_upgrade_does_not() {
        let root = tempfile::tempdir().unwrap();
        let host = Host::new(root.path());
        let module = host.path("/sys/module/nvidia_current");
        std::fs::create_dir_all(&module).unwrap();
        let first = epoch(&host).unwrap();
        let entry = settled(&FIRST.replace("boot/1", "/0"), instance("3g.40gb", 4), &first);
        assert_eq!(entry.made.len(), 1);
        // The old directory stays, so that the new one cannot get its inode.
        std::fs::rename(&module, host.path("/unloaded")).unwrap();
        std::fs::create_dir(&module).unwrap();
        assert!(entry.is_of(&first) && !entry.is_of(&epoch(&host).unwrap()));
    }

    #[test]
    fn the_entries_of_each_release_open_whole() {
        for path in polydra_compatibility::files("plugin/hardware") {
            let journal = Journal::new(path.parent().unwrap().into());
            let entry = Entry::read(&journal, path.file_stem().unwrap().to_str().unwrap()).unwrap();
            let version = polydra_compatibility::json(&path)["version"].as_u64().unwrap();
            polydra_compatibility::assert_whole(
                &path,
                &serde_json::json!(Stored { version, entry }),
            );
        }
    }

    #[test]
    fn an_intent_claims_only_an_instance_that_is_still_empty() {
        let intent = FIRST.replace(r#""gpuInstance": 4"#, r#""gpuInstance": null"#);
        let empty = GpuInstance { compute: Vec::new(), ..instance("3g.40gb", 4) };
        assert_eq!(settled(&intent, empty, "boot/1").made.len(), 1);
        assert_eq!(settled(&intent, instance("3g.40gb", 4), "boot/1").made.len(), 0);
    }
}
