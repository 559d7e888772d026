//! Gaudi 3 cards on the `habanalabs` driver.

use anyhow::Result;

use crate::{Load, Tree, pci};

/// Each card's bus and module ID, in the order of probing. As on real boards, none of the three
/// follows from another.
pub const CARDS: [(u8, u8); 8] =
    [(0x4e, 2), (0x19, 6), (0x3b, 0), (0x5d, 3), (0x9b, 7), (0xbb, 4), (0xcb, 1), (0xdb, 5)];
const SCALE_OUT_PORTS: [u8; 3] = [8, 22, 23];

/// Adds eight cards. With `old_layout`, the driver's files are under a virtual device.
pub fn install(tree: &Tree, old_layout: bool) -> Result<()> {
    tree.facts("sys/module/habanalabs", &[("version", "1.21.0-ca59b5a")])?;
    // The admin has turned this on. Habana's module, which Gaudi 3 needs, makes it a boolean.
    tree.facts("sys/module/habanalabs/parameters", &[("memory_scrub", "Y")])?;
    for (number, (bus, module)) in (0..).zip(CARDS) {
        let dir = pci::Function::at(bus, (0x1da3, 0x1060), 0x120000, "habanalabs").add(tree)?;
        let driver_dir = if old_layout {
            format!("sys/devices/virtual/accel/accel{number}/device")
        } else {
            dir.clone()
        };
        tree.facts(
            &driver_dir,
            &[
                ("module_id", &module.to_string()),
                ("device_type", "GAUDI3"),
                ("status", "Operational"),
                ("hard_reset", ""),
                ("hard_reset_cnt", "0"),
                ("pci_addr", &pci::address(bus)),
            ],
        )?;
        tree.write(format!("{driver_dir}/cpucp_ver"), "hl-gaudi3-1.21.0-fw-59.2.1-sec-2")?;
        for (name, major) in
            [(format!("accel{number}"), 261), (format!("accel_controlD{number}"), 509)]
        {
            tree.device_node(format!("dev/accel/{name}"), (major, number), None)?;
            let class_dir = if old_layout {
                let class_dir = format!("sys/devices/virtual/accel/{name}");
                tree.facts(&format!("{class_dir}/device"), &[("pci_addr", &pci::address(bus))])?;
                tree.sysfs_link(&format!("sys/class/accel/{name}"), &class_dir)?;
                class_dir
            } else {
                pci::add_class_device(tree, &dir, "accel", &name)?;
                format!("{dir}/accel/{name}")
            };
            tree.index_node(&format!("dev/accel/{name}"), &class_dir)?;
        }
        tree.answer_ioctl(
            &format!("dev/accel/accel_controlD{number}"),
            &format!("habanalabs {}", (131_072_u64 - 672) << 20),
        )?;
        set_load(tree, &dir, &Load::default())?;
        let verbs = 7 - number;
        pci::add_class_device(tree, &dir, "infiniband", &format!("hbl_{number}"))?;
        pci::add_class_device(tree, &dir, "infiniband_verbs", &format!("uverbs{verbs}"))?;
        let node = format!("dev/infiniband/uverbs{verbs}");
        tree.device_node(&node, (231, 192 + verbs), None)?;
        tree.index_node(&node, &format!("{dir}/infiniband_verbs/uverbs{verbs}"))?;
        for port in SCALE_OUT_PORTS {
            let address = format!("b0:fd:0b:d0:{bus:02x}:{port:02x}");
            tree.facts(
                &format!("{dir}/net/enp{bus}s0d{port}"),
                &[("dev_port", &port.to_string()), ("address", &address)],
            )?;
        }
    }
    Ok(())
}

/// A card's firmware defines its sensors, which have no labels.
pub(crate) fn set_load(tree: &Tree, dir: &str, load: &Load) -> Result<()> {
    for (number, _) in (0..).zip(CARDS).filter(|(_, (bus, _))| dir.ends_with(&pci::address(*bus))) {
        load.answer_at(tree, &format!("dev/accel/accel_controlD{number}"))?;
    }
    let board = Load { temperature_celsius: load.temperature_celsius - 6.0, ..*load };
    tree.facts(
        &format!("{dir}/hwmon/hwmon4"),
        &[
            ("name", "HL325"),
            ("temp1_input", &board.millidegrees()),
            ("temp2_input", &load.millidegrees()),
        ],
    )
}
