//! Channels, through which the pods of one job share device memory across the nodes of a fabric.
//!
//! Any two processes in a fabric that have the same channel can reach each other's exported memory.
//! So each job has a channel of its own, which the controller chooses. Each node also needs a
//! daemon, which is either the host's or a [service](crate::service) of ours.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::service::{Peers, Service, Step};
use crate::{DeviceNode, Host, HostError};

/// The name of the service that is the node's daemon, if the host has none.
pub const SERVICE: &str = "channels";

/// One job's channel in one fabric.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Channel {
    /// The channel's number, which is the same on every node.
    pub number: u32,
    /// Tells the job from every other in the cluster, without naming it.
    pub job: String,
    /// The `fabric` attribute of the job's devices.
    pub fabric: String,
}

/// Who runs a node's daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Daemon {
    /// The host runs it, and knows its peers.
    Host,
    /// Our supervisor runs it, for as long as any holder has a channel.
    Supervisor,
}

/// Whether a node gives channels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Support {
    /// It does, with this daemon.
    With(Daemon),
    /// It is not meant to, for this reason. Its pods then start without a channel.
    Absent(String),
}

/// A program that passes only while the host's daemon is ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostProbe {
    /// The directory of the host that the program gets as its `/`.
    pub root: PathBuf,
    /// The program, which runs in the host's network. Its paths are below `root`.
    pub step: Step,
}

/// The part of a family whose fabric has channels. Any method that takes the host may block on it.
pub trait Channels {
    /// The vendor's DRA driver for channels. A node on which it has devices is left to it.
    fn vendor_driver(&self) -> &'static str;

    /// Whether this host gives channels. The answer does not depend on whether our own daemon runs.
    fn support(&self, host: &Host) -> Result<Support, HostError>;

    /// The device node of a channel. It fails if the kernel driver has no such channel.
    fn node(&self, host: &Host, number: u32) -> Result<DeviceNode, HostError>;

    /// How to ask the host's own daemon whether it is ready.
    fn host_probe(&self, host: &Host) -> Result<HostProbe, HostError>;

    /// The most nodes that one fabric has.
    fn most_peers(&self) -> usize;

    /// Describes our own daemon, and makes any device node that it needs. Its purpose must not
    /// depend on the other nodes' addresses, or each change of those would restart it.
    fn service(&self, host: &Host, peers: Peers) -> Result<Service, HostError>;
}
