//! A host with the GPUs of a real `nvidia-smi -q -x`.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::board::{Board, State};
use super::smi_log::{self, Log};
use super::{Layout, mig, user_space};
use crate::Tree;

/// Eight GPUs take a quarter of a MiB.
const MOST_MIB: u64 = 16;

/// Builds in `dir` a host with the GPUs of `file`. It leaves `dir` as it was unless the whole file
/// is good.
pub fn build(file: &Path, dir: &Path) -> Result<Tree> {
    let load = || {
        let log = smi_log::parse(&read(file)?)?;
        anyhow::Ok((State::of(&log.boards)?, log))
    };
    let (state, Log { version, boards }) = load().with_context(|| {
        format!("cannot use {} as the output of `nvidia-smi -q -x`", file.display())
    })?;
    let tree = Tree::create(dir)?;
    user_space::install(&tree, Layout::Host, &version)?;
    super::load_module(&tree, "dev", &version)?;
    state.write(&tree)?;
    boards.iter().try_for_each(|board| add(&tree, board))?;
    super::announce_module(&tree, &version)?;
    Ok(tree)
}

fn read(file: &Path) -> Result<String> {
    let mut text = String::new();
    File::open(file)?.take((MOST_MIB << 20) + 1).read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= MOST_MIB << 20, "it is larger than {MOST_MIB} MiB");
    Ok(text)
}

/// The file says nothing of bridges or NUMA nodes, so each bus is a root with no node.
fn add(tree: &Tree, board: &Board) -> Result<()> {
    let Board { bus_id, minor, device_id, product, uuid, .. } = board;
    let address = bus_id.in_sysfs();
    super::add_to_module(tree, "dev", &address, *minor, product, uuid)?;
    fs::create_dir_all(tree.path(format!("{}/gpu{minor}/mig", mig::CAPABILITIES)))?;
    for instance in board.mig.iter().flat_map(|mig| &mig.instances) {
        for compute in instance.compute.keys() {
            mig::add_capabilities(tree, *minor, instance.id, *compute)?;
        }
    }
    let dir = format!("sys/devices/pci{:04x}:{:02x}/{address}", bus_id.domain, bus_id.bus);
    let uevent = format!(
        "DRIVER=nvidia\nPCI_CLASS=30200\nPCI_ID=10DE:{device_id:04X}\nPCI_SLOT_NAME={address}"
    );
    let device = format!("{device_id:#06x}");
    tree.facts(
        &dir,
        &[
            ("uevent", &uevent),
            ("vendor", "0x10de"),
            ("device", &device),
            ("class", "0x030200"),
            ("numa_node", "-1"),
        ],
    )?;
    tree.sysfs_link(&format!("sys/bus/pci/drivers/nvidia/{address}"), &dir)?;
    tree.sysfs_link(&format!("{dir}/driver"), "sys/bus/pci/drivers/nvidia")?;
    tree.sysfs_link(&format!("sys/bus/pci/devices/{address}"), &dir)
}
