//! GPUs on the `i915` and `xe` drivers.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::tree::STATE;
use crate::{Load, Tree, pci};

/// One GPU to install.
#[derive(Clone)]
pub struct Gpu {
    /// Its PCI function, which also names its driver.
    pub function: pci::Function,
    /// The memory of each tile in MiB. An integrated GPU has none.
    pub tiles: &'static [u64],
    /// Whether it has Xe Link.
    pub xe_link: bool,
}

impl Gpu {
    fn new(bus: u8, device: u16, driver: &'static str, tiles: &'static [u64]) -> Self {
        Self {
            function: pci::Function::at(bus, (0x8086, device), 0x030000, driver),
            tiles,
            xe_link: false,
        }
    }

    /// A Data Center GPU Max 1550 on `i915`.
    pub fn max1550(bus: u8) -> Self {
        let mut gpu = Self::new(bus, 0x0bd5, "i915", &[65536, 65536]);
        (gpu.function.class, gpu.xe_link) = (0x038000, true);
        gpu
    }

    /// An Arc A770 on `i915`.
    pub fn a770(bus: u8) -> Self {
        Self::new(bus, 0x56a0, "i915", &[16288])
    }

    /// An Arc Pro B60 on `xe`.
    pub fn b60(bus: u8) -> Self {
        Self::new(bus, 0xe211, "xe", &[24480])
    }

    /// An integrated GPU with this PCI device ID, at its usual address.
    pub fn integrated(device: u16) -> Self {
        let mut gpu = Self::new(0, device, "i915", &[]);
        gpu.function.slot = 2;
        gpu
    }

    /// Adds it as the host's DRM device number `drm`, counted from 0. Returns its directory.
    pub fn add(&self, tree: &Tree, drm: u32) -> Result<String> {
        let (dir, driver) = (self.function.add(tree)?, self.function.driver);
        pci::add_drm(tree, &dir, drm + 1, 128 + drm)?;
        let sizes: Vec<_> = self.tiles.iter().map(|mib| (mib << 20).to_string()).collect();
        for node in [format!("card{}", drm + 1), format!("renderD{}", 128 + drm)] {
            tree.answer_ioctl(
                &format!("dev/dri/{node}"),
                &format!("{driver} {}", sizes.join(" ")),
            )?;
        }
        tree.facts(&dir, &[("power/runtime_status", "active")])?;
        if driver == "i915" {
            tree.facts(
                &format!("{dir}/drm/card{}", drm + 1),
                &[("error", "No error state collected")],
            )?;
        }
        if !self.tiles.is_empty() {
            let versions = "0:203.0.0.1519\n0:0.0.0.0\n0:203.0.0.1558";
            tree.facts(
                &format!("{dir}/{driver}.mei-gscfi.2304/mei/mei{drm}"),
                &[("fw_ver", versions)],
            )?;
        }
        if self.xe_link {
            tree.facts(
                &format!("{dir}/i915.iaf.{drm}"),
                &[("iaf_fabric_id", &format!("{:#x}", 0x1_0000 + drm))],
            )?;
        }
        if self.function.function == 0 {
            self.add_engines(tree, &dir, drm + 1)?;
            set_load(tree, &dir, None, &Load::default())?;
        }
        Ok(dir)
    }

    /// On `xe`, a tile has a second GT for media. Only a card has sensors.
    fn add_engines(&self, tree: &Tree, dir: &str, card: u32) -> Result<()> {
        let (driver, hwmon) = (self.function.driver, format!("{dir}/hwmon/hwmon2"));
        if driver == "xe" {
            for (gt, name) in [("gt0", "gt0-rc"), ("gt1", "gt1-mc")] {
                let facts = [("gtidle/name", name), ("freq0/throttle/status", "0")];
                tree.facts(&format!("{dir}/tile0/{gt}"), &facts)?;
            }
            let labels = [
                ("energy1_label", "card"),
                ("energy2_label", "pkg"),
                ("temp2_label", "pkg"),
                ("temp3_label", "vram"),
            ];
            tree.facts(&hwmon, &labels)?;
        }
        for gt in (0..self.tiles.len().max(1)).filter(|_| driver == "i915") {
            let facts = [("rc6_enable", "1"), ("throttle_reason_status", "0")];
            tree.facts(&format!("{dir}/drm/card{card}/gt/gt{gt}"), &facts)?;
        }
        if self.tiles.is_empty() { Ok(()) } else { tree.facts(&hwmon, &[("name", driver)]) }
    }

    /// Splits it into two virtual functions of 8 GiB, which take the DRM places from `drm` on.
    pub fn add_vfs(&self, tree: &Tree, drm: u32) -> Result<()> {
        self.add_functions(tree, drm, 2, 8192)?;
        tree.facts(&self.function.dir(), &[("sriov_totalvfs", "7"), ("sriov_numvfs", "2")])
    }

    /// Lets a write to `sriov_numvfs` enable up to `most` virtual functions, which divide the
    /// memory and take the DRM places from `drm` on. As in Linux 6.19, their turns have no limit.
    pub fn allow_vfs(&self, tree: &Tree, drm: u32, most: u8) -> Result<()> {
        let dir = self.function.dir();
        for count in 1..=most {
            let overlay = tree.path(format!("{STATE}/sriov/{}/{count}", self.function.address()));
            fs::create_dir_all(overlay.join(STATE))?;
            let mib = self.tiles.iter().sum::<u64>() / u64::from(count);
            self.add_functions(&Tree::open(&overlay), drm, count, mib)?;
            let limits = [("exec_quantum_ms", "0"), ("preempt_timeout_us", "0")];
            tree.facts(&format!("{dir}/sriov_admin/vf{count}/profile"), &limits)?;
        }
        let most = most.to_string();
        let facts = [("sriov_numvfs", "0"), ("sriov_drivers_autoprobe", "1")];
        tree.facts(&dir, &[("sriov_totalvfs", &most)]).and_then(|()| tree.facts(&dir, &facts))
    }

    /// How many virtual functions are enabled.
    pub fn vf_count(&self, tree: &Tree) -> Result<u8> {
        Ok(tree.text(&format!("{}/sriov_numvfs", self.function.dir()))?.parse()?)
    }

    /// Gives the host a new boot ID, and ends the functions that [`allow_vfs`](Self::allow_vfs) let
    /// someone enable.
    pub fn reboot(&self, tree: &Tree) -> Result<()> {
        tree.write("proc/sys/kernel/random/boot_id", fs::read("/proc/sys/kernel/random/uuid")?)?;
        let (dir, address) = (self.function.dir(), self.function.address());
        for vf in tree.names(&format!("{dir}/sriov_admin")) {
            let count = vf.trim_start_matches("vf");
            remove_overlay(&tree.path(format!("{STATE}/sriov/{address}/{count}")), tree.root())?;
            let limits = [("exec_quantum_ms", "0"), ("preempt_timeout_us", "0")];
            tree.facts(&format!("{dir}/sriov_admin/{vf}/profile"), &limits)?;
        }
        tree.facts(&dir, &[("sriov_numvfs", "0")])
    }

    fn add_functions(&self, tree: &Tree, drm: u32, count: u8, mib: u64) -> Result<()> {
        let (parent, tiles) = (self.function.dir(), &*vec![mib].leak());
        for index in 0..count {
            let function = pci::Function { function: index + 1, ..self.function };
            let dir = Self { function, tiles, xe_link: false }.add(tree, drm + u32::from(index))?;
            tree.sysfs_link(&format!("{dir}/physfn"), &parent)?;
            tree.sysfs_link(&format!("{parent}/virtfn{index}"), &dir)?;
        }
        Ok(())
    }
}

/// Removes the overlay's files from `host`, and the directories that this empties.
fn remove_overlay(overlay: &Path, host: &Path) -> Result<()> {
    for entry in fs::read_dir(overlay)? {
        let entry = entry?;
        let target = host.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            remove_overlay(&entry.path(), &target)?;
            drop(fs::remove_dir(target));
        } else {
            drop(fs::remove_file(target));
        }
    }
    Ok(())
}

/// A virtual function shows its memory alone; its work shows on its card.
pub(crate) fn set_load(tree: &Tree, dir: &str, vf: Option<u32>, load: &Load) -> Result<()> {
    let drm = vf.map_or(format!("{dir}/drm"), |index| format!("{dir}/virtfn{index}/drm"));
    ensure!(tree.path(&drm).is_dir(), "it has no such virtual function");
    tree.names(&drm)
        .iter()
        .try_for_each(|node| load.answer_at(tree, &format!("dev/dri/{node}")))?;
    let idle = (1.0 - load.utilization) * 1e3;
    let is_xe = tree.path(dir).join("tile0").is_dir();
    if is_xe {
        tree.counter(&format!("{dir}/tile0/gt0/gtidle/idle_residency_ms"), idle)?;
        tree.counter(&format!("{dir}/tile0/gt1/gtidle/idle_residency_ms"), 1e3)?;
    }
    for node in tree.names(&format!("{dir}/drm")) {
        for gt in tree.names(&format!("{dir}/drm/{node}/gt")) {
            tree.counter(&format!("{dir}/drm/{node}/gt/{gt}/rc6_residency_ms"), idle)?;
        }
    }
    let hwmon = format!("{dir}/hwmon/hwmon2");
    if !tree.path(&hwmon).is_dir() {
        return Ok(());
    }
    tree.counter(&format!("{hwmon}/energy1_input"), load.power_watts * 1e6)?;
    if !is_xe {
        return tree.facts(&hwmon, &[("temp1_input", &load.millidegrees())]);
    }
    tree.counter(&format!("{hwmon}/energy2_input"), load.power_watts * 0.7e6)?;
    let memory = Load { temperature_celsius: load.temperature_celsius + 2.0, ..*load };
    tree.facts(
        &hwmon,
        &[("temp2_input", &load.millidegrees()), ("temp3_input", &memory.millidegrees())],
    )
}
