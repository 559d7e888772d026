//! GPUs on the `i915` and `xe` drivers.

use anyhow::Result;

use crate::{Tree, pci};

#[derive(Clone)]
pub struct Gpu {
    pub function: pci::Function,
    /// MiB of each tile; none for an integrated GPU.
    pub tiles: &'static [u64],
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

    pub fn max1550(bus: u8) -> Self {
        let mut gpu = Self::new(bus, 0x0bd5, "i915", &[65536, 65536]);
        (gpu.function.class, gpu.xe_link) = (0x038000, true);
        gpu
    }

    pub fn a770(bus: u8) -> Self {
        Self::new(bus, 0x56a0, "i915", &[16288])
    }

    pub fn b60(bus: u8) -> Self {
        Self::new(bus, 0xe211, "xe", &[24480])
    }

    pub fn integrated(device: u16) -> Self {
        let mut gpu = Self::new(0, device, "i915", &[]);
        gpu.function.slot = 2;
        gpu
    }

    /// It is the `drm`th of the host's DRM devices, from 0. Returns its directory.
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
        Ok(dir)
    }

    /// Splits it into two virtual functions of 8 GiB, which take the DRM places from `drm` on.
    pub fn add_vfs(&self, tree: &Tree, drm: u32) -> Result<()> {
        let parent = self.function.dir();
        for index in 0..2 {
            let function = pci::Function { function: index + 1, ..self.function };
            let dir = Self { function, tiles: &[8192], xe_link: false }
                .add(tree, drm + u32::from(index))?;
            tree.sysfs_link(&format!("{dir}/physfn"), &parent)?;
            tree.sysfs_link(&format!("{parent}/virtfn{index}"), &dir)?;
        }
        tree.facts(&parent, &[("sriov_totalvfs", "7"), ("sriov_numvfs", "2")])
    }
}
