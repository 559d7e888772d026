//! The arguments of `polydra-hook`, which does to a container what CDI edits cannot.
//!
//! A CDI mount stops the container if a read-only volume is in its way, and leaves an empty file in
//! a writable one. The hook sees where the volumes are, so it makes the driver's mounts too.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// One run of the hook, as an OCI `createRuntime` hook.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HookCall {
    /// What follows the program's name: a verb, its JSON, and where the hook sees the host's `/`.
    pub args: Vec<String>,
}

impl HookCall {
    /// The verb that asks the agent about a [`Guard`](crate::guard::Guard).
    pub const CHECK_CLAIM: &str = "check-claim";
    /// The verb that waits for the [service](crate::service) with a given name.
    pub const CHECK_SERVICE: &str = "check-service";
    /// The verb that checks a container against [`Variables`].
    pub const CHECK_VARIABLES: &str = "check-variables";
    /// The verb that creates [`Files`].
    pub const CREATE_FILES: &str = "create-files";
    /// The verb that moves a list of network interfaces into the pod.
    pub const LEND_INTERFACES: &str = "lend-interfaces";
    /// The verb that has the agent set a [`MemoryLimit`](crate::MemoryLimit).
    pub const LIMIT_MEMORY: &str = "limit-memory";
    /// The verb that mounts [`Libraries`] and adds them to the linker's cache.
    pub const LINK_LIBRARIES: &str = "link-libraries";

    /// A run with this verb and its argument. `host_root` is where the hook sees the host's `/`.
    pub fn new(verb: &str, argument: &impl Serialize, host_root: &Path) -> Self {
        // Only a path that is not UTF-8 fails here. The hook then refuses the empty argument.
        let json = serde_json::to_string(argument).unwrap_or_default();
        Self { args: vec![verb.into(), json, host_root.display().to_string()] }
    }
}

/// What the hook creates, each by its path in the container. Except for `run_mounts`, an entry
/// whose place is on a volume is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Files {
    /// Files and directories of the host, to mount read-only.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub mounts: BTreeMap<PathBuf, PathBuf>,
    /// Sockets and files of the host that belong under `/run`. Pods often have an `emptyDir`
    /// there, so these are also mounted on a writable volume. One that has gone is left out.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub run_mounts: BTreeMap<PathBuf, PathBuf>,
    /// Symlinks, each with its target.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// Small files, each with its content.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub texts: BTreeMap<PathBuf, String>,
    /// Small files whose content depends on the container's device nodes.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub node_masks: BTreeMap<PathBuf, NodeMask>,
    /// Files of `/proc` that the container sees with one line changed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub proc_lines: BTreeMap<PathBuf, ChangedLine>,
    /// Directories, each with another that the hook uses instead when a volume is in the way.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub second_choices: BTreeMap<PathBuf, PathBuf>,
}

/// A small file that says which numbered device nodes the container has, from all of its claims.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeMask {
    /// The nodes' path without their number.
    pub nodes: String,
    /// The content. [`NodeMask::PLACEHOLDER`] stands for a hexadecimal mask that has a bit for each
    /// node's number.
    pub text: String,
}

impl NodeMask {
    /// The word in the text that the hook replaces with the mask.
    pub const PLACEHOLDER: &str = "MASK";
}

/// One line of a file, and what the container sees in its place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangedLine {
    /// The line as the host has it.
    pub from: String,
    /// The line as the container sees it.
    pub to: String,
}

/// Libraries of the host, and how to make them loadable.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Libraries {
    /// Where they are mounted. If a volume is in the way, the hook puts them elsewhere.
    pub dir: PathBuf,
    /// Each library by its file name in `dir`.
    pub files: BTreeMap<String, Library>,
    /// Libraries of the image that may win over these.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_override: Option<LibraryOverride>,
}

/// One library of the host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Library {
    /// Its path on the host.
    pub host: PathBuf,
    /// The names by which programs load it, for the linker's cache. Each name but the file's own
    /// becomes a symlink.
    pub names: BTreeSet<String>,
    /// Symlinks to it elsewhere, for programs that load it by a path.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub links: BTreeSet<PathBuf>,
}

/// A directory of the image whose libraries win over the host's, if they are newer and suit it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LibraryOverride {
    /// The directory in the image.
    pub dir: PathBuf,
    /// How the file name starts of the library that decides. Its version follows.
    pub prefix: String,
    /// The ELF section whose note says, in JSON, what that library suits.
    pub note: String,
    /// The host's version, with which the rule compares that library.
    pub host_version: String,
    /// When the image's libraries win.
    pub rule: OverrideRule,
}

/// When an image's library wins over the host's. Each variant names a field of the library's note.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum OverrideRule {
    /// The library's version is above the host's, and this field of its note lists the host's
    /// major version. With no note, its major version is above the host's.
    ListsHostIn(String),
    /// This field of its note is a version above the host's.
    NewerVersionIn(String),
}

/// Variables that one claim sets for some devices. A second claim's would replace them, so the
/// hook refuses a container for which they are not the whole truth.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Variables {
    /// The variables, by name.
    pub values: BTreeMap<String, String>,
    /// The claim's name, for the hook's message.
    pub claim: String,
    /// The name of the devices' family.
    pub family: String,
    /// The names of the devices for which the claim sets the variables.
    pub devices: BTreeSet<String>,
    /// What else the container may have.
    pub scope: Scope,
}

/// What a container must be like for [`Variables`] to be right. Under every scope, they must also
/// still have their values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Scope {
    /// The variables describe only their own device, so the container may have any others.
    Device,
    /// The variables list the devices, so the container must have no other of the family.
    Set,
    /// The variables reach the whole process, so all of the container's devices of the family must
    /// want the same values.
    Process,
}

/// The start of the name of each variable that tells a container that it has a device.
pub const DEVICE_VARIABLE_PREFIX: &str = "POLYDRA_DEVICE_";
