//! The container that the runtime is creating: its configuration, and the way into its mounts.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitiesSecureBits, LinkNameSpaceType};
use serde::Deserialize;

use crate::rootfs::Rootfs;

/// The annotations in which containerd and CRI-O put the UID of a container's pod.
const POD_UID_ANNOTATIONS: [&str; 2] = ["io.kubernetes.cri.sandbox-uid", "io.kubernetes.pod.uid"];

/// What the runtime tells the hook about the container.
pub struct Container {
    /// The ID of the container's first process, as the host sees it.
    pub pid: u32,
    /// The runtime's ID for the container.
    pub id: Option<String>,
    bundle: PathBuf,
    config: Config,
}

/// What the runtime writes to a hook's standard input.
#[derive(Deserialize)]
struct State {
    id: Option<String>,
    bundle: PathBuf,
    pid: u32,
}

/// The part of the bundle's `config.json` that the hook reads.
#[derive(Deserialize)]
struct Config {
    root: HasPath,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
    #[serde(default)]
    mounts: Vec<Mount>,
    #[serde(default)]
    process: Process,
    #[serde(default)]
    hooks: Hooks,
    #[serde(default)]
    linux: Linux,
}

#[derive(Deserialize)]
struct HasPath {
    path: PathBuf,
}

#[derive(Deserialize)]
struct Mount {
    destination: PathBuf,
    r#type: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Process {
    env: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Hooks {
    create_runtime: Vec<Hook>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Hook {
    args: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Linux {
    devices: Vec<HasPath>,
}

impl Container {
    /// Reads the OCI state from standard input, and then the config of the bundle that it names.
    pub fn from_standard_input() -> Result<Self> {
        let State { id, bundle, pid } = serde_json::from_reader(io::stdin().lock())
            .context("cannot read the container's state")?;
        let config =
            fs::read(bundle.join("config.json")).context("cannot read the bundle's config.json")?;
        let config =
            serde_json::from_slice(&config).context("cannot parse the bundle's config.json")?;
        Ok(Self { pid, id, bundle, config })
    }

    /// Returns the UID of the container's pod, or `None` if it is unknown.
    ///
    /// A runtime may pass on the pod's annotations, so a pod could forge the other runtime's key.
    /// If the two keys disagree, neither is trusted.
    pub fn pod_uid(&self) -> Option<&str> {
        let mut uids =
            POD_UID_ANNOTATIONS.iter().filter_map(|key| self.config.annotations.get(*key));
        uids.next().filter(|first| uids.all(|other| other == *first)).map(String::as_str)
    }

    /// Returns the container's environment variables, after every CDI edit.
    pub fn env(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        self.config.process.env.iter().filter_map(|entry| entry.split_once('='))
    }

    /// Returns the paths of the container's device nodes, from every claim.
    pub fn nodes(&self) -> impl Iterator<Item = &Path> {
        self.config.linux.devices.iter().map(|device| device.path.as_path())
    }

    /// Returns the JSON argument of each call of the hook with this verb, from every claim.
    pub fn arguments_of<'a>(&'a self, verb: &'a str) -> impl Iterator<Item = &'a str> {
        self.config.hooks.create_runtime.iter().filter_map(move |hook| match &hook.args[..] {
            [_, called, json, _] if called == verb => Some(json.as_str()),
            _ => None,
        })
    }

    /// Whether the container has a different user namespace from the host, as with
    /// `hostUsers: false`.
    pub fn has_user_namespace(&self) -> bool {
        let namespace = |process: &str| {
            fs::metadata(format!("/proc/{process}/ns/user")).map(|file| file.ino()).ok()
        };
        namespace(&self.pid.to_string()) != namespace("self")
    }

    /// Moves this process into the container's mount namespace. The runtime has made the
    /// container's mounts there, and has not yet hidden the host's files.
    pub fn enter(&self) -> Result<Rootfs> {
        let process = PathBuf::from(format!("/proc/{}", self.pid));
        let join = || {
            let namespace = File::open(process.join("ns/mnt"))?;
            let kind = Some(LinkNameSpaceType::Mount);
            anyhow::Ok(thread::move_into_link_name_space(namespace.as_fd(), kind)?)
        };
        if self.has_user_namespace() {
            act_as_root_of(&process).context("cannot act as the container's root")?;
        }
        join().context("cannot enter the container's mount namespace")?;
        let dev = self.config.mounts.iter().rfind(|mount| mount.destination == Path::new("/dev"));
        let has_private_dev = dev.is_some_and(|mount| mount.r#type.as_deref() == Some("tmpfs"));
        Rootfs::open(&self.bundle.join(&self.config.root.path), has_private_dev)
    }
}

/// Makes the files that the hook creates belong to the root user of this process's namespace.
///
/// With `hostUsers: false`, the container could not change a file that the host's root owns, and
/// its `/dev` cannot even hold one. The hook keeps its capabilities, to reach the host's files.
fn act_as_root_of(process: &Path) -> Result<()> {
    let root_in = |map: &str| {
        let ranges = fs::read_to_string(process.join(map))?;
        let root = ranges.lines().find_map(|range| {
            let mut numbers = range.split_whitespace();
            numbers.next().filter(|inside| *inside == "0").and(numbers.next())?.parse().ok()
        });
        root.with_context(|| format!("its {map} has no root"))
    };
    let (user, group) = (Uid::from_raw(root_in("uid_map")?), Gid::from_raw(root_in("gid_map")?));
    thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)?;
    thread::set_thread_res_gid(Gid::ROOT, group, Gid::ROOT)?;
    Ok(thread::set_thread_res_uid(Uid::ROOT, user, Uid::ROOT)?)
}
