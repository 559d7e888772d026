//! The checks, which run inside the container and are written to standard output as they end.

use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use anyhow::Result;
use polydra_families::probe::{Outcome, Probe, Step};
use rustix::fs::{self, Access, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::container::Node;
use super::report::Check;

pub const ARGUMENT: &str = "--verify-inspect";

#[derive(Serialize, Deserialize)]
pub struct Inspection {
    pub nodes: Vec<Node>,
    pub neighbours: Vec<Neighbour>,
    /// The host's files are a copy, from another machine or boot, so its drivers are not here.
    pub is_another_kernel: bool,
    /// The error says why there is none.
    pub probe: Result<Probe, String>,
}

#[derive(Serialize, Deserialize)]
pub struct Neighbour {
    pub name: String,
    /// The nodes that must be out of reach. `None` if they could not be found.
    pub forbidden: Option<Vec<Node>>,
}

/// Returns whether the check has not failed.
fn tell(check: Check, outcome: Outcome) -> bool {
    // A vendor's library may have left a line unfinished.
    let line = serde_json::to_string(&(check, &outcome)).unwrap_or_default();
    drop(writeln!(io::stdout(), "\n{line}"));
    !matches!(outcome, Outcome::Failed(_))
}

pub fn run(json: &[u8]) -> Result<()> {
    let Inspection { nodes, neighbours, is_another_kernel, probe } = serde_json::from_slice(json)?;
    tell(Check::Container, Outcome::Passed("it starts, with only what the edits list".into()));
    // In a container that is not isolated, a runtime could start on a device that is in use.
    if !tell(Check::Nodes, permitted(&nodes)) || !tell(Check::Isolation, isolated(&neighbours)) {
        return Ok(());
    }
    let refusal = first_refusal(&nodes);
    let driver = match &refusal {
        None if nodes.is_empty() => Outcome::NotTried("it has no device node".into()),
        None => Outcome::Passed("a driver answers behind each node".into()),
        Some(refusal) if is_another_kernel => Outcome::NotTried(format!(
            "--host-root is not the running kernel's host, and here {refusal}"
        )),
        Some(refusal) => Outcome::Failed(refusal.clone()),
    };
    let has_driver_failed = !tell(Check::Driver, driver);
    let mut on_step = |step, outcome| {
        // A host can have a node of a module that is not loaded, and that the runtime does without.
        if let (Step::Runtime, Outcome::Passed(_), Some(refusal)) = (step, &outcome, &refusal)
            && has_driver_failed
        {
            let proof = format!("the runtime reaches the device, though {refusal}");
            tell(Check::Driver, Outcome::Passed(proof));
        }
        tell(if step == Step::Runtime { Check::Runtime } else { Check::Kernel }, outcome);
    };
    match probe {
        Ok(probe) => probe.run(&mut on_step),
        Err(reason) => on_step(Step::Runtime, Outcome::NotTried(reason)),
    }
    Ok(())
}

fn permitted(nodes: &[Node]) -> Outcome {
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

fn first_refusal(nodes: &[Node]) -> Option<String> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    nodes.iter().find_map(|Node { path, .. }| {
        Some(match fs::open(path, flags, Mode::empty()).err()? {
            Errno::NXIO => format!("no driver answers behind {}", path.display()),
            cause => format!("{} does not open: {cause}", path.display()),
        })
    })
}

fn isolated(neighbours: &[Neighbour]) -> Outcome {
    let (mut apart, mut together, mut unknown) = (0, 0, Vec::new());
    for Neighbour { name, forbidden } in neighbours {
        match forbidden.as_deref() {
            None => unknown.push(name.as_str()),
            Some([]) => together += 1,
            Some(nodes) => {
                if let Err(cause) = nodes.iter().try_for_each(|node| out_of_reach(name, node)) {
                    return Outcome::Failed(cause);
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

/// The device cgroup judges `access` as it judges `open`, and `access` never reaches the driver. So
/// a neighbour that is in use is not disturbed even where the isolation is broken.
fn out_of_reach(owner: &str, node: &Node) -> Result<(), String> {
    let (shown, made) = (node.path.display(), Path::new("/dev/.neighbour"));
    if node.path.metadata().is_ok() {
        return Err(format!("the container has {shown}, which is a node of {owner}"));
    }
    let cannot = |cause| format!("cannot try {shown} of {owner}: {cause}");
    fs::mknodat(CWD, made, FileType::CharacterDevice, Mode::from(0o666), node.number)
        .map_err(cannot)?;
    for access in [Access::READ_OK, Access::WRITE_OK] {
        match fs::access(made, access) {
            Err(Errno::PERM) => {}
            Err(cause) => return Err(cannot(cause)),
            Ok(()) => {
                let (major, minor) = (fs::major(node.number), fs::minor(node.number));
                return Err(format!(
                    "after mknod, the container may open {major}:{minor}, which is {shown} of \
                     {owner}"
                ));
            }
        }
    }
    fs::unlink(made).map_err(cannot)
}
