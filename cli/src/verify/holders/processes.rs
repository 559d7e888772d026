//! Finds the processes that have a device's nodes open.

use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use anyhow::{Context, Result};
use polydra_families::probe;
use polydra_model::Host;
use polydra_model::host::{fact, field, link_name, numbered};
use rustix::io::Errno;

use crate::verify::device_node::Node;
use crate::verify::stop::Objection;

/// The kernel gives its first PID namespace this fixed number.
const FIRST_PID_NAMESPACE: &str = "pid:[4026531836]";
const AGENT: &str = "polydra-node";

/// Whether the host's `/proc` is that of the first PID namespace. Any other lists only some of the
/// processes.
pub fn are_all_seen(host: &Host) -> bool {
    link_name(&host.path("/proc/1/ns/pid")).is_some_and(|name| name == FIRST_PID_NAMESPACE)
}

pub fn runs(host: &Host, program: &str) -> bool {
    let name = |id| fact(&host.path(format!("/proc/{id}/comm")));
    numbered(&host.path("/proc"), "").into_iter().filter_map(name).any(|name| name == program)
}

/// Finds a process that has one of the nodes open, other than one that only monitors the device. If
/// there is none, but some process could not be looked at, that is the error.
pub fn with_open(host: &Host, nodes: &[Node]) -> Result<Option<Objection>> {
    let mut otherwise = Ok(None);
    for id in numbered(&host.path("/proc"), "") {
        let process = host.path(format!("/proc/{id}"));
        match open_node(&process, nodes) {
            Ok(Some(node)) => {
                let program = link_name(&process.join("exe")).unwrap_or_default();
                let program = program.trim_end_matches(" (deleted)");
                if program != AGENT
                    && !probe::only_watches(program)
                    && !is_our_child(host, &process)
                {
                    return Ok(Some(Objection::Open {
                        process: id.to_string(),
                        program: program.into(),
                        node: node.path.clone(),
                    }));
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

/// Discovery loads a vendor's library in a child process, which can take a moment to close the
/// devices and end.
fn is_our_child(host: &Host, process: &Path) -> bool {
    let status = fact(&process.join("status")).unwrap_or_default();
    link_name(&host.path("/proc/self")).is_some_and(|id| field(&status, "PPid", ':') == Some(&id))
}

fn has_gone(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound || Errno::from_io_error(error) == Some(Errno::SRCH)
}

fn open_node<'a>(process: &Path, nodes: &'a [Node]) -> io::Result<Option<&'a Node>> {
    let number_of = |descriptor: &Path| -> io::Result<_> {
        // Only a path under `dev` is looked at more closely, because a file on a lost server would
        // block.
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
