//! A vendor's own device plugin or DRA driver: how Polydra recognizes it on a node, learns which
//! devices it has given out, and takes its place.

use std::collections::BTreeMap;

use crate::device::Device;
use crate::error::Unsupported;
use crate::host::Host;
use crate::labels::Labels;

/// The part of a family that knows the vendor's own Kubernetes software.
///
/// With it, Polydra keeps away from the family's devices while the vendor's plugin runs on the
/// node, and can take them over while the plugin's pods keep running.
pub trait VendorPlugin {
    /// How to recognize the vendor's software. This is the only required method.
    fn stack(&self) -> &'static VendorStack;

    /// Whether the vendor's plugin gave a container this device by other means than its listed ID
    /// or its device nodes, such as a variable or an annotation.
    ///
    /// `Some(false)` says that it did not, even if the container has the device's nodes. `None`
    /// leaves the decision to the ID and the nodes.
    fn is_given_in(&self, _admission: &Admission, _device: &Device) -> Option<bool> {
        None
    }

    /// Says why Polydra cannot carry on what the vendor's plugin has set up, and what to do about
    /// it. Returns `None` if nothing is in the way.
    ///
    /// `labels` are the Node's. `admission` is one container's, or a resource with all the IDs that
    /// the plugin has registered, or the variables that are `true` in the plugin's own pod.
    fn refuse_takeover(&self, _labels: &Labels, _admission: &Admission) -> Option<Unsupported> {
        None
    }

    /// Whether this node label is the vendor's way to ask that its kernel driver be left alone.
    fn is_pause_label(&self, _key: &str, _value: &str) -> bool {
        false
    }

    /// How the vendor's plugin would give out replicas, so that Polydra's does the same.
    fn replica_policy(&self) -> ReplicaPolicy {
        ReplicaPolicy::default()
    }

    /// The resources that the vendor's plugin replicates, according to the Node's labels.
    fn labelled_replicas(&self, _labels: &Labels) -> Vec<Replicated> {
        Vec::new()
    }

    /// A line of node config with which Polydra would list these replicas. `None` if the family has
    /// no settings for that, in which case the caller suggests a rule under `sharing`.
    fn config_for_replicas(&self, _wanted: &[Replicated]) -> Option<String> {
        None
    }
}

/// How a device plugin gives out the replicas of shared devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReplicaPolicy {
    /// Whether it fills one device before it starts on the next.
    pub packs: bool,
    /// Whether it refuses a container that asks for more than one replica.
    pub one_per_container: bool,
}

/// A resource of which a vendor's plugin lists each device several times.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replicated {
    /// The extended resource, as `domain/name`.
    pub resource: String,
    /// How many times each device is listed.
    pub replicas: u32,
    /// Whether the devices are partitions.
    pub is_of_parts: bool,
}

/// The signs of a vendor's Kubernetes software. In each pattern, a final `*` stands for any text.
#[derive(Debug, Default)]
pub struct VendorStack {
    /// Patterns of its extended resources, shared and retired ones too.
    pub resources: &'static [&'static str],
    /// Patterns of its device plugin's socket files.
    pub sockets: &'static [&'static str],
    /// Patterns of the repositories of its device plugin and DRA driver. Each is tried against the
    /// repository and every tail of it that follows a `/`.
    pub images: &'static [&'static str],
    /// Patterns of the programs in those images that serve no devices, such as a node labeller.
    pub other_programs: &'static [&'static str],
    /// Patterns of the programs that serve devices. They count even in a script that also runs one
    /// of the `other_programs`.
    pub programs: &'static [&'static str],
    /// Patterns of the tags in those repositories that hold other software.
    pub other_tags: &'static [&'static str],
    /// The names of its DRA drivers.
    pub dra_drivers: &'static [&'static str],
    /// The node labels by which its operator runs the plugin on one node or takes it off.
    pub switch_labels: &'static [SwitchLabel],
    /// The platforms that run its plugin outside Kubernetes.
    pub host_services: &'static [HostService],
    /// How its operator replaces the kernel driver, if it evicts pods for that.
    pub upgrades: Option<Upgrades>,
}

/// A node label that turns a vendor's plugin on or off.
#[derive(Clone, Copy, Debug)]
pub struct SwitchLabel {
    /// The label's key.
    pub key: &'static str,
    /// The value with which the plugin runs.
    pub on: &'static str,
    /// The value that takes the plugin off the node.
    pub off: &'static str,
}

/// A platform whose node image runs a vendor's plugin as a service of the host.
#[derive(Debug)]
pub struct HostService {
    /// Whether a node with this OS image and these labels is of the platform.
    pub is_on: fn(&str, &Labels) -> bool,
    /// Instructions for an admin, as the end of a message.
    pub how_to_stop: &'static str,
}

/// Tells when a vendor's operator is about to replace the kernel driver.
///
/// The operator first evicts the pods that use the driver, but it knows only the pods of its own
/// plugin. Polydra has to evict the pods that hold its claims.
#[derive(Clone, Copy, Debug)]
pub struct Upgrades {
    /// Whether a node's labels suggest an upgrade, so that its pods are worth listing.
    pub may_be_underway: fn(&Labels) -> bool,
    /// Whether the operator wants the driver's users gone now. It may block on the host.
    pub is_underway: fn(&Host, &UpgradeSigns) -> bool,
}

/// What the cluster shows of a driver upgrade on one node.
#[derive(Clone, Debug, Default)]
pub struct UpgradeSigns {
    /// The labels of the Node.
    pub labels: Labels,
    /// The privileged init containers on the node that have yet to succeed, each by its name and
    /// with its variables.
    pub installers: Vec<(String, BTreeMap<String, String>)>,
    /// The last answer of [`Upgrades::is_underway`], since some signs last only a moment.
    pub was_underway: bool,
}

impl VendorStack {
    /// A stack with no signs, for constants to build on.
    pub const EMPTY: Self = Self {
        resources: &[],
        sockets: &[],
        images: &[],
        other_programs: &[],
        programs: &[],
        other_tags: &[],
        dra_drivers: &[],
        switch_labels: &[],
        host_services: &[],
        upgrades: None,
    };

    /// Whether the vendor's plugin offers an extended resource of this name.
    pub fn has_resource(&self, name: &str) -> bool {
        any_matches(self.resources, name)
    }

    /// Whether a socket of this name in the kubelet's directory is the vendor's plugin's.
    pub fn has_socket(&self, file_name: &str) -> bool {
        any_matches(self.sockets, file_name)
    }

    /// Whether a container is the vendor's device plugin or DRA driver. `command` is followed by
    /// the arguments. A container of a matching image counts unless it is known to run something
    /// else.
    pub fn is_driver(&self, image: &str, command: &[String]) -> bool {
        let named = image.split('@').next().unwrap_or_default();
        let (repository, tag) =
            named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((named, ""));
        let mut tails =
            std::iter::successors(Some(repository), |tail| Some(tail.split_once('/')?.1));
        let runs = |patterns| programs(command).any(|program| any_matches(patterns, program));
        tails.any(|tail| any_matches(self.images, tail))
            && !any_matches(self.other_tags, tag)
            && (runs(self.programs) || !runs(self.other_programs))
    }
}

/// The file names of what a command may run: its own program, and the first word of each line of a
/// script that it gives to a shell.
fn programs(command: &[String]) -> impl Iterator<Item = &str> {
    let scripts = command.iter().skip_while(|word| *word != "-c").skip(1);
    let lines = command.first().into_iter().chain(scripts).flat_map(|text| text.lines());
    lines
        .filter_map(|line| line.split_whitespace().find(|word| *word != "exec")?.rsplit('/').next())
}

fn any_matches(patterns: &[&str], text: &str) -> bool {
    patterns.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(start) => text.starts_with(start),
        None => text == *pattern,
    })
}

/// What a vendor's plugin gave one container for one resource, apart from device nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Admission {
    /// The extended resource that the container asked for.
    pub resource: String,
    /// The IDs of the devices, as the kubelet knows them.
    pub ids: Vec<String>,
    /// The container's variables.
    pub env: BTreeMap<String, String>,
    /// The paths of its mounts, as the container sees them.
    pub mounts: Vec<String>,
    /// The qualified names of its CDI devices, including those that were given in annotations.
    pub cdi_devices: Vec<String>,
    /// The annotations of its pod.
    pub pod_annotations: BTreeMap<String, String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_driver_is_known_by_its_repository_wherever_it_is_mirrored() {
        let stack = VendorStack {
            images: &["acme/plugin", "acme-dra*"],
            other_programs: &["labeller"],
            other_tags: &["labeller-*"],
            ..VendorStack::default()
        };
        for image in ["acme/plugin", "mirror:5000/a/acme/plugin:v1@sha256:0", "b/acme-dra-gpu:1"] {
            assert!(stack.is_driver(image, &[]), "{image}");
        }
        for image in ["other/plugin:v1", "notacme/plugin", "acme/plugin-tests", "b:acme-dra"] {
            assert!(!stack.is_driver(image, &[]), "{image}");
        }
        assert!(!stack.is_driver("acme/plugin", &["/usr/bin/labeller".into()]));
        assert!(!stack.is_driver("acme/plugin:labeller-1@sha256:0", &[]));
    }
}
