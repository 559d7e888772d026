//! The checks that run inside the container. Each outcome is written to standard output as soon as
//! it is known, so that it survives a crash or a hang in a later check.

use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use polydra_families::probe::{Outcome, Probe, Step};
use rustix::fs::{self, Access, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::device_node::Node;
use super::report::Check;

pub const ARGUMENT: &str = "--verify-inspect";

#[derive(Serialize, Deserialize)]
pub struct Inspection {
    /// The device nodes that the container is given.
    pub nodes: Vec<Node>,
    /// The host's other devices.
    pub neighbours: Vec<Neighbour>,
    /// Whether the host's files are a copy from another machine or boot, so that its drivers are
    /// not here.
    pub is_another_kernel: bool,
    /// The test of the vendor's runtime, or the reason why there is none.
    pub probe: Result<Probe, String>,
    /// The sizes to allocate on the device, one after another. If there are any, the container
    /// makes no check of the driver or the runtime.
    pub allocations: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Neighbour {
    pub name: String,
    /// The nodes that must be out of reach, or `None` if they could not be found.
    pub forbidden: Option<Vec<Node>>,
}

/// Writes an outcome for the parent process. Returns false if the check has failed.
fn report(check: Check, outcome: Outcome) -> bool {
    // The line break comes first, because a vendor's library may have left a line unfinished.
    let line = serde_json::to_string(&(check, &outcome)).unwrap_or_default();
    drop(writeln!(io::stdout(), "\n{line}"));
    !matches!(outcome, Outcome::Failed(_))
}

pub fn run(json: &[u8]) -> Result<()> {
    let Inspection { nodes, neighbours, is_another_kernel, probe, allocations } =
        serde_json::from_slice(json)?;
    report(Check::Container, Outcome::Passed("it starts, with only what the edits list".into()));
    // The checks stop if the container is not isolated, because a runtime could then start on a
    // device that is in use.
    if !report(Check::Nodes, check_nodes(&nodes))
        || !report(Check::Isolation, check_isolation(&neighbours))
    {
        return Ok(());
    }
    if !allocations.is_empty() {
        return allocate(&probe.map_err(anyhow::Error::msg)?, &allocations);
    }
    let refusal = first_refusal(&nodes);
    let driver = match &refusal {
        None if nodes.is_empty() => Outcome::NotTried("it has no device node".into()),
        None => Outcome::Passed("a driver answers behind each node".into()),
        Some(refusal) if is_another_kernel => Outcome::NotTried(format!(
            "--host-root is not the running kernel's host, and here {refusal}"
        )),
        Some(refusal) => Outcome::Failed(refusal.to_string()),
    };
    let has_driver_failed = !report(Check::Driver, driver);
    let mut on_step = |step, outcome| {
        // A host can have a node of a module that is not loaded. If the runtime works without that
        // node, the driver check passes after all.
        if let (Step::Runtime, Outcome::Passed(_), Some(refusal)) = (step, &outcome, &refusal)
            && has_driver_failed
        {
            let proof = format!("the runtime reaches the device, though {refusal}");
            report(Check::Driver, Outcome::Passed(proof));
        }
        report(if step == Step::Runtime { Check::Runtime } else { Check::Kernel }, outcome);
    };
    match probe {
        Ok(probe) => probe.run(&mut on_step),
        Err(reason) => on_step(Step::Runtime, Outcome::NotTried(reason)),
    }
    Ok(())
}

/// Writes the result of each allocation, and waits while the parent reads the driver's account.
fn allocate(probe: &Probe, sizes: &[usize]) -> Result<()> {
    for bytes in sizes {
        writeln!(io::stdout(), "\n{}", serde_json::to_string(&probe.allocate(*bytes))?)?;
        io::stdin().read_line(&mut String::new())?;
    }
    Ok(())
}

fn check_nodes(nodes: &[Node]) -> Outcome {
    for Node { path, number } in nodes {
        let shown = path.display();
        let file = path.metadata();
        if !file.is_ok_and(|file| file.file_type().is_char_device() && file.rdev() == *number) {
            return Outcome::Failed(format!("{shown} is not in the container, or is covered"));
        }
        if let Err(cause) = fs::access(path, Access::READ_OK | Access::WRITE_OK) {
            return Outcome::Failed(format!("the container may not open {shown}: {cause}"));
        }
    }
    match nodes.len() {
        0 => Outcome::NotTried("it has no device node".into()),
        count => Outcome::Passed(format!("the container has its {count}, and may open each")),
    }
}

/// Why a device node that the container may open does not open.
#[derive(Debug, thiserror::Error)]
enum OpenError<'a> {
    #[error("no driver answers behind {}", .0.display())]
    NoDriver(&'a Path),
    #[error("{} does not open: {}", .0.display(), .1)]
    Other(&'a Path, Errno),
}

fn first_refusal(nodes: &[Node]) -> Option<OpenError<'_>> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    nodes.iter().find_map(|Node { path, .. }| {
        Some(match fs::open(path, flags, Mode::empty()).err()? {
            Errno::NXIO => OpenError::NoDriver(path),
            cause => OpenError::Other(path, cause),
        })
    })
}

fn check_isolation(neighbours: &[Neighbour]) -> Outcome {
    let (mut apart, mut together, mut unknown) = (0, 0, Vec::new());
    for Neighbour { name, forbidden } in neighbours {
        match forbidden.as_deref() {
            None => unknown.push(name.as_str()),
            Some([]) => together += 1,
            Some(nodes) => {
                if let Err(cause) = nodes.iter().try_for_each(|node| check_out_of_reach(name, node))
                {
                    return Outcome::Failed(cause.to_string());
                }
                apart += 1;
            }
        }
    }
    let mut gaps = String::new();
    if together > 0 {
        gaps += &format!("; no node tells it from {together} more");
    }
    if !unknown.is_empty() {
        gaps += &format!("; the nodes of {} are not known", unknown.join(", "));
    }
    match apart {
        0 => Outcome::NotTried(format!("there is no other device's node to try{gaps}")),
        _ => Outcome::Passed(format!(
            "other devices' nodes are absent, and denied after mknod ({apart} tried){gaps}"
        )),
    }
}

/// Checks that a neighbour's node is absent, and cannot be used after `mknod` either. The device
/// cgroup treats `access` as it treats `open`, but `access` never reaches the driver. So a
/// neighbour that is in use is not disturbed even if the isolation is broken.
fn check_out_of_reach(owner: &str, node: &Node) -> Result<()> {
    let (shown, made) = (node.path.display(), Path::new("/dev/.neighbour"));
    if node.path.metadata().is_ok() {
        bail!("the container has {shown}, which is a node of {owner}");
    }
    let cannot = |cause| anyhow!("cannot try {shown} of {owner}: {cause}");
    fs::mknodat(CWD, made, FileType::CharacterDevice, Mode::from(0o666), node.number)
        .map_err(cannot)?;
    for access in [Access::READ_OK, Access::WRITE_OK] {
        match fs::access(made, access) {
            Err(Errno::PERM) => {}
            Err(cause) => return Err(cannot(cause)),
            Ok(()) => {
                let (major, minor) = (fs::major(node.number), fs::minor(node.number));
                bail!(
                    "after mknod, the container may open {major}:{minor}, which is {shown} of \
                     {owner}"
                );
            }
        }
    }
    fs::unlink(made).map_err(cannot)
}
