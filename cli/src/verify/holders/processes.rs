//! Which processes have a device's nodes open.

use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use anyhow::{Context, Result};
use polydra_families::probe;
use polydra_model::Host;
use polydra_model::host::{fact, field, link_name, numbered};
use rustix::io::Errno;

use crate::verify::container::Node;

/// The kernel gives its first PID namespace this fixed number.
const FIRST_PID_NAMESPACE: &str = "pid:[4026531836]";
const AGENT: &str = "polydra-node";

/// A `/proc` of a later PID namespace lists only some of the processes.
pub fn are_all_seen(host: &Host) -> bool {
    link_name(&host.path("/proc/1/ns/pid")).is_some_and(|name| name == FIRST_PID_NAMESPACE)
}

pub fn runs(host: &Host, program: &str) -> bool {
    let name = |id| fact(&host.path(format!("/proc/{id}/comm")));
    numbered(&host.path("/proc"), "").into_iter().filter_map(name).any(|name| name == program)
}

/// Names a process that has one of the nodes open, unless it only watches the device. Failing that,
/// the error is for a process that could not be looked at.
pub fn with_open(host: &Host, nodes: &[Node]) -> Result<Option<String>> {
    let mut otherwise = Ok(None);
    for id in numbered(&host.path("/proc"), "") {
        let process = host.path(format!("/proc/{id}"));
        match open_node(&process, nodes) {
            Ok(Some(node)) => {
                let program = link_name(&process.join("exe")).unwrap_or_default();
                let (program, node) = (program.trim_end_matches(" (deleted)"), node.path.display());
                if program != AGENT && !probe::only_watches(program) && !is_ours(host, &process) {
                    return Ok(Some(format!("process {id} ({program}) has {node} open")));
                }
            }
            Err(error) if !has_gone(&error) => {
                otherwise = Err(error).with_context(|| format!("cannot read process {id}'s files"));
            }
            Ok(None) | Err(_) => {}
        }
    }
    otherwise
}

/// Discovery's process for a vendor's library can take a moment to close the devices and end.
fn is_ours(host: &Host, process: &Path) -> bool {
    let status = fact(&process.join("status")).unwrap_or_default();
    link_name(&host.path("/proc/self")).is_some_and(|id| field(&status, "PPid", ':') == Some(&id))
}

fn has_gone(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound || Errno::from_io_error(error) == Some(Errno::SRCH)
}

fn open_node<'a>(process: &Path, nodes: &'a [Node]) -> io::Result<Option<&'a Node>> {
    let number_of = |descriptor: &Path| -> io::Result<_> {
        // Only these are looked at more closely, since a file on a lost server would block.
        if !descriptor.read_link()?.iter().any(|part| part == "dev") {
            return Ok(None);
        }
        let file = descriptor.metadata()?;
        Ok(file.file_type().is_char_device().then(|| file.rdev()))
    };
    for entry in process.join("fd").read_dir()? {
        let number = match number_of(&entry?.path()) {
            Err(error) if has_gone(&error) => None,
            number => number?,
        };
        if let Some(node) = nodes.iter().find(|node| Some(node.number) == number) {
            return Ok(Some(node));
        }
    }
    Ok(None)
}
