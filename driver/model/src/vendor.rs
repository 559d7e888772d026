//! What it takes to stand in for a vendor's own device plugin, and to know it when it is there.

use std::collections::BTreeMap;

use crate::{Host, Labels};

/// How a device plugin offers a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    /// The extended resource, as `domain/name`.
    pub resource: String,
    /// Unique within the resource, and at most 63 bytes. It need not outlast a reboot.
    pub id: String,
}

/// How a device plugin gives out the replicas of shared devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReplicaPolicy {
    /// Whether it fills one device before the next.
    pub packs: bool,
    pub one_per_container: bool,
}

/// A resource of which a vendor's plugin lists each device several times.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replicated {
    pub resource: String,
    pub replicas: u32,
    /// Whether its devices are partitions.
    pub is_of_parts: bool,
}

/// A vendor's own Kubernetes software. In each pattern, a final `*` stands for any text.
#[derive(Debug, Default)]
pub struct VendorStack {
    /// Patterns of its extended resources, shared and retired ones too.
    pub resources: &'static [&'static str],
    /// Patterns of its device plugin's socket files.
    pub sockets: &'static [&'static str],
    /// Patterns of the repositories of its device plugin and DRA driver. Each is tried against the
    /// repository and every tail of it that follows a `/`.
    pub images: &'static [&'static str],
    /// Where those images serve other purposes too: patterns of the programs that are no rival.
    pub other_programs: &'static [&'static str],
    /// Patterns of the programs that are a rival even in a script that also runs one of those.
    pub programs: &'static [&'static str],
    /// Where those repositories hold other software too: patterns of the tags that are no rival.
    pub other_tags: &'static [&'static str],
    /// The names of its DRA drivers.
    pub dra_drivers: &'static [&'static str],
    /// Node labels by which its operator runs its plugin on one node or takes it off: the key, the
    /// value for on, and the value for off.
    pub switch_labels: &'static [(&'static str, &'static str, &'static str)],
    /// The platforms that run its plugin outside Kubernetes.
    pub host_services: &'static [HostService],
    /// How its operator replaces the kernel driver, if it evicts pods for that.
    pub upgrades: Option<Upgrades>,
}

/// A platform whose node image runs a vendor's plugin as a service of the host.
#[derive(Debug)]
pub struct HostService {
    /// Whether a node with this OS image and these labels is of the platform.
    pub is_on: fn(&str, &Labels) -> bool,
    pub how_to_stop: &'static str,
}

/// An operator evicts the pods that use a kernel driver before it replaces that driver, but knows
/// only the pods of its own plugin. These tell when ours must go too.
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
    pub labels: Labels,
    /// The privileged init containers on the node that have yet to succeed, each by its name and
    /// with its variables.
    pub installers: Vec<(String, BTreeMap<String, String>)>,
    /// The last answer of [`Upgrades::is_underway`], since some signs last only a moment.
    pub was_underway: bool,
}

impl VendorStack {
    /// The default, for constants to build on.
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

    pub fn has_resource(&self, name: &str) -> bool {
        any_matches(self.resources, name)
    }

    pub fn has_socket(&self, file_name: &str) -> bool {
        any_matches(self.sockets, file_name)
    }

    /// Whether a container with this image, and this command followed by its arguments, is its
    /// device plugin or DRA driver. One whose program is not known counts as that.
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

/// What a vendor's plugin gave one container, beside device nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Admission {
    pub resource: String,
    /// As the kubelet knows them.
    pub ids: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Paths in the container.
    pub mounts: Vec<String>,
    /// Qualified names, whether they were given as such or in annotations.
    pub cdi_devices: Vec<String>,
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
