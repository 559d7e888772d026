//! Inferentia and Trainium hosts on the `neuron` driver.

use anyhow::{Context, Result};

use crate::{Load, Tree, pci};

/// The memory that the driver uses on each core.
const OWN_BYTES: u64 = 8192;

const TRN2_EFAS: [u8; 16] = [
    0xc9, 0xb4, 0xb3, 0xca, 0x6c, 0x57, 0x56, 0x6d, 0x98, 0x83, 0x82, 0x99, 0xf5, 0xe0, 0xdf, 0xf6,
];
/// The bus of each chip. The order of chips is not that of the bus.
const BUSES: [u8; 16] = [
    0xcc, 0xb5, 0xb6, 0xcb, 0x6f, 0x58, 0x59, 0x6e, 0x1b, 0x04, 0x05, 0x1a, 0xf8, 0xe1, 0xe2, 0xf7,
];

/// One EC2 instance.
#[derive(Clone)]
pub struct Instance {
    /// The instance type.
    pub kind: &'static str,
    /// The name that the driver gives its chips.
    pub product: &'static str,
    /// The chips' PCI device ID.
    pub device_id: u16,
    /// How many chips it has, at most 16.
    pub chips: u32,
    /// Whether sysfs has the layout of driver 2.31. Otherwise it has that of 2.24.
    pub new_layout: bool,
}

/// Sixteen Trainium2 chips, on the newer driver.
pub const TRN2: Instance = Instance {
    kind: "trn2.48xlarge",
    product: "Trainium2",
    device_id: 0x7364,
    chips: 16,
    new_layout: true,
};
/// Twelve Inferentia2 chips, on the older driver.
pub const INF2: Instance = Instance {
    kind: "inf2.48xlarge",
    product: "Inferentia2",
    device_id: 0x7264,
    chips: 12,
    new_layout: false,
};

/// A chip's directory in sysfs.
pub fn dir(chip: u32) -> String {
    format!("sys/devices/virtual/neuron_device/neuron{chip}")
}

/// A chip's serial number.
pub fn serial(chip: u32) -> String {
    format!("{:04x}5c0ffee0{chip:04x}", (chip + 1) * 0x9e37 % 0x1_0000)
}

impl Instance {
    /// Adds its chips, their driver and its NICs.
    pub fn install(&self, tree: &Tree) -> Result<()> {
        tree.facts("sys/class/dmi/id", &[("product_name", self.kind)])?;
        tree.facts(
            "sys/module/neuron",
            &[("version", if self.new_layout { "2.31.2.0" } else { "2.24.7.0" })],
        )?;
        pci::Function::at(1, (0x1d0f, 0xec20), 0x020000, "ena").add(tree)?;
        for (chip, bus) in (0..self.chips).zip(BUSES) {
            pci::Function::at(bus, (0x1d0f, self.device_id), 0x088000, "neuron-driver")
                .add(tree)?;
            tree.device_node(format!("dev/neuron{chip}"), (243, chip), None)?;
            tree.answer_ioctl(&format!("dev/neuron{chip}"), &format!("neuron {bus}"))?;
            self.add_files(tree, chip)?;
        }
        for (index, bus) in
            TRN2_EFAS.into_iter().enumerate().filter(|_| self.kind.starts_with("trn2"))
        {
            let dir = pci::Function::at(bus, (0x1d0f, 0xefa3), 0x020000, "efa").add(tree)?;
            pci::add_rdma_device(tree, &dir, &format!("efa_{index}"), index)?;
        }
        Ok(())
    }

    fn add_files(&self, tree: &Tree, chip: u32) -> Result<()> {
        let (row, last) = (chip - chip % 4, self.chips - 1);
        let neighbours = match self.chips {
            1 => vec![],
            16 if self.product.starts_with("Trainium") => {
                vec![(chip + 12) % 16, row + (chip + 1) % 4, row + (chip + 3) % 4, (chip + 4) % 16]
            }
            6 => [chip.checked_sub(1), (chip < last).then_some(chip + 1)]
                .into_iter()
                .flatten()
                .collect(),
            _ => vec![(chip + last) % self.chips, (chip + 1) % self.chips],
        };
        let neighbours = neighbours.iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
        let (dir, (links, reset)) = (
            dir(chip),
            if self.new_layout {
                ("info/connected_devices", "ctrl/reset")
            } else {
                ("connected_devices", "reset")
            },
        );
        tree.facts(
            &dir,
            &[(links, &neighbours), (reset, "1"), ("info/architecture/device_name", self.product)],
        )?;
        if self.product != "Inferentia" {
            tree.facts(&dir, &[("info/serial_number", &serial(chip))])?;
            let counters =
                ["sram_ecc_uncorrected", "mem_ecc_uncorrected", "mem_ecc_repairable_uncorrected"];
            tree.facts(&format!("{dir}/stats/hardware"), &counters.map(|name| (name, "0")))?;
        }
        if self.new_layout {
            tree.facts(
                &format!("{dir}/health_status"),
                &[("unhealthy_components", ""), ("hw_error_event", "0")],
            )?;
        }
        let cores = match self.product {
            "Inferentia" => 4,
            "Inferentia2" | "Trainium1" => 2,
            _ => 8,
        };
        let status = if self.new_layout { "application/status" } else { "status" };
        for core in 0..cores {
            let facts = [
                (&*format!("{status}/hw_error/total"), "0"),
                ("memory_usage/device_mem/driver_memory/total", &OWN_BYTES.to_string()),
            ];
            tree.facts(&format!("{dir}/neuron_core{core}/stats"), &facts)?;
        }
        show_load(tree, &dir, 0..cores, &Load::default())
    }
}

/// `part` is like `core-2of4`. The memory is spread over the physical cores.
pub(crate) fn set_load(tree: &Tree, id: &str, part: Option<&str>, load: &Load) -> Result<()> {
    let has_id =
        |(chip, bus): &(u32, u8)| id == serial(*chip) || id == format!("0000-{bus:02x}-00-0");
    let dir = (0..).zip(BUSES).find(has_id).map(|(chip, _)| dir(chip));
    let dir = dir.filter(|dir| tree.path(dir).is_dir()).context("this host lacks it")?;
    let all = tree.names(&dir).iter().filter(|name| name.starts_with("neuron_core")).count();
    let of_part = |part: &str| {
        let (place, count) = part.strip_prefix("core-")?.split_once("of")?;
        let (place, count): (usize, usize) = (place.parse().ok()?, count.parse().ok()?);
        (place < count && all % count == 0).then(|| place * all / count..(place + 1) * all / count)
    };
    let cores = part.map_or(Some(0..all), of_part).context("it has no such core")?;
    show_load(tree, &dir, cores, load)
}

/// The driver gives power in percent of the chip's maximum, here 500 W, and no utilization.
fn show_load(tree: &Tree, dir: &str, cores: std::ops::Range<usize>, load: &Load) -> Result<()> {
    let mut left = load.memory_bytes;
    for (core, others) in cores.clone().zip((1..=cores.len() as u64).rev()) {
        let bytes = left / others;
        left -= bytes;
        let file = format!("{dir}/neuron_core{core}/stats/memory_usage/device_mem/total");
        tree.write(file, format!("{}\n", OWN_BYTES.saturating_add(bytes)))?;
    }
    let percent = (load.power_watts / 5.0).min(100.0);
    let line = format!("POWER_STATUS_VALID,1767225600,{percent:.2},{percent:.2},{percent:.2}");
    let is_new = tree.path(dir).join("ctrl").is_dir();
    let file = if is_new { "stats/hardware/power/utilization" } else { "stats/power/utilization" };
    tree.facts(dir, &[(file, &line)])
}

/// Makes the host a member of an UltraServer of four, and of one of its pairs.
pub fn join_ultraserver(tree: &Tree, server: u64, node: u8) -> Result<()> {
    let ids = [format!("{server:016x}"), format!("{:016x}", server + 1 + u64::from(node / 2))];
    let [four, two] = &ids;
    tree.facts(
        "sys/class/neuron_device",
        &[
            ("server_id_4", four),
            ("node_id_4", &node.to_string()),
            ("server_id_2", two),
            ("node_id_2", &(node % 2).to_string()),
            ("ultraserver_mode", "1,2,4"),
        ],
    )
}
