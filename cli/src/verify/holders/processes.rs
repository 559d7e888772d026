//! Finds the processes that have a device's nodes open.

use anyhow::Result;
use polydra_families::probe;
use polydra_model::Host;
use polydra_model::host::{fact, field, link_name, numbered};
use polydra_model::processes::{self, AGENT, User};

use crate::verify::device_node::Node;
use crate::verify::stop::Objection;

/// The kernel gives its first PID namespace this fixed number.
const FIRST_PID_NAMESPACE: &str = "pid:[4026531836]";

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
    let (numbers, mut otherwise) = (Vec::from_iter(nodes.iter().map(|node| node.number)), Ok(None));
    for user in processes::users(host, &numbers) {
        match user {
            Ok(User { process, program, number })
                if program != AGENT
                    && !probe::only_watches(&program)
                    && !is_our_child(host, process) =>
            {
                let node = nodes.iter().find(|node| node.number == number);
                let (process, node) = (process.to_string(), node.map(|node| node.path.clone()));
                return Ok(node.map(|node| Objection::Open { process, program, node }));
            }
            Ok(_) => {}
            Err(error) => otherwise = Err(error.into()),
        }
    }
    otherwise
}

/// Discovery loads a vendor's library in a child process, which can take a moment to close the
/// devices and end.
fn is_our_child(host: &Host, process: u32) -> bool {
    let status = fact(&host.path(format!("/proc/{process}/status"))).unwrap_or_default();
    link_name(&host.path("/proc/self")).is_some_and(|id| field(&status, "PPid", ':') == Some(&id))
}
