//! The container's first process, from its start until it runs the checks inside.

#![allow(unsafe_code)]

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};
use rustix::process::{self, Signal};
use rustix::thread::{self, CapabilitySet, UnshareFlags};

use super::plan::Plan;
use super::rootfs;
use crate::verify::inspect;

pub const INIT_ARGUMENT: &str = "--verify-init";
pub const PLAN: &str = "plan.json";

/// The capabilities that containerd leaves to a container that is not privileged.
const CAPABILITIES: CapabilitySet = CapabilitySet::AUDIT_WRITE
    .union(CapabilitySet::CHOWN)
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::MKNOD)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::NET_RAW)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SYS_CHROOT);

/// Builds the container around this process, and then executes the checks. It waits for its parent
/// twice: to be put in its cgroup, and for the hooks to run.
pub fn init(bundle: &Path) -> Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    await_parent()?;
    let plan: Plan = serde_json::from_slice(&fs::read(bundle.join(PLAN))?)?;
    let namespaces =
        UnshareFlags::NEWNS | UnshareFlags::NEWNET | UnshareFlags::NEWIPC | UnshareFlags::NEWCGROUP;
    // SAFETY: this process has one thread, and does not unshare its descriptors.
    unsafe { thread::unshare_unsafe(namespaces) }.context("cannot make namespaces")?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .context("cannot keep the container's mounts from the host")?;
    let root = bundle.join(rootfs::NAME);
    let image_library_dirs = rootfs::build(&root, &plan)?;
    writeln!(io::stdout(), "created")?;
    await_parent()?;

    env::set_current_dir(&root)?;
    process::pivot_root(".", ".").context("cannot pivot to the container's root")?;
    unmount(".", UnmountFlags::DETACH).context("cannot detach the host's root")?;
    env::set_current_dir("/")?;
    drop_capabilities().context("cannot drop capabilities")?;

    let mut command = Command::new(rootfs::PROGRAM);
    command.arg(inspect::ARGUMENT).arg(serde_json::to_string(&plan.inspection)?).envs(&plan.env);
    if !plan.library_path.is_empty() {
        // The image's libraries come first, because a C library works only with its own loader.
        let dirs = image_library_dirs.iter().chain(&plan.library_path);
        command.env("LD_LIBRARY_PATH", env::join_paths(dirs)?);
    }
    Err(command.exec()).context("cannot run the checks in the container")
}

fn await_parent() -> Result<()> {
    ensure!(io::stdin().read_line(&mut String::new())? > 0, "verify has ended");
    Ok(())
}

/// Limits the bounding set and empties the inheritable set, since root's next program gets the
/// capabilities of both.
fn drop_capabilities() -> Result<()> {
    let mut sets = thread::capabilities(None)?;
    sets.inheritable = CapabilitySet::empty();
    thread::set_capabilities(None, sets)?;
    let every_bit = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    for capability in every_bit.filter(|capability| !CAPABILITIES.contains(*capability)) {
        if thread::capability_is_in_bounding_set(capability).unwrap_or(false) {
            thread::remove_capability_from_bounding_set(capability)?;
        }
    }
    Ok(())
}
