//! What it takes to stand in for a vendor's own device plugin, and to know it when it is there.

use std::collections::BTreeMap;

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
    /// Where those repositories hold other software too: patterns of the tags that are no rival.
    pub other_tags: &'static [&'static str],
    /// The names of its DRA drivers.
    pub dra_drivers: &'static [&'static str],
    /// Node labels by which its operator runs its plugin on one node or takes it off: the key, the
    /// value for on, and the value for off.
    pub switch_labels: &'static [(&'static str, &'static str, &'static str)],
}

impl VendorStack {
    /// The default, for constants to build on.
    pub const EMPTY: Self = Self {
        resources: &[],
        sockets: &[],
        images: &[],
        other_programs: &[],
        other_tags: &[],
        dra_drivers: &[],
        switch_labels: &[],
    };

    pub fn has_resource(&self, name: &str) -> bool {
        any_matches(self.resources, name)
    }

    pub fn has_socket(&self, file_name: &str) -> bool {
        any_matches(self.sockets, file_name)
    }

    /// Whether a container with this image and command is its device plugin or DRA driver.
    pub fn is_driver(&self, image: &str, command: &[String]) -> bool {
        let named = image.split('@').next().unwrap_or_default();
        let (repository, tag) =
            named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((named, ""));
        let mut tails =
            std::iter::successors(Some(repository), |tail| Some(tail.split_once('/')?.1));
        let program = command.first().and_then(|path| path.rsplit('/').next());
        tails.any(|tail| any_matches(self.images, tail))
            && !any_matches(self.other_tags, tag)
            && !program.is_some_and(|program| any_matches(self.other_programs, program))
    }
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
