//! The file that tells a container what its devices are, in the format of Kubernetes' device
//! metadata (KEP-5304). There is one for each request.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use polydra_model::{DRIVER, Device, Value};
use serde_json::{Value as Json, json};

use super::selinux;
use crate::state::inventory::Inventory;
use crate::state::node::NodeFacts;
use polydra_ledger::cdi_name;
use polydra_ledger::{Grant, Record};

const CONTAINER_DIR: &str = "/var/run/kubernetes.io/dra-device-attributes";
/// A file has one line for each of these versions, newest first.
const VERSIONS: [FormatVersion; 2] = [
    FormatVersion { name: "v1beta1", max_attributes: 32 },
    FormatVersion { name: "v1alpha1", max_attributes: usize::MAX },
];
/// The attributes that a ResourceSlice has no room for. If a version of the file has no room for
/// all of them either, the last ones are left out.
const EXTRA_ATTRIBUTES: [&str; 6] = [
    "product",
    "driverRelease",
    "firmwareVersion",
    "osImage",
    "kernelVersion",
    "containerRuntimeVersion",
];

struct FormatVersion {
    name: &'static str,
    /// How many attributes the version lets one device have.
    max_attributes: usize,
}

/// The file of one request.
#[derive(Clone, Debug)]
pub struct Metadata {
    pub request: String,
    pub container_path: PathBuf,
    /// The CDI names of the request's devices.
    pub cdi_names: Vec<String>,
    object: Json,
}

impl Metadata {
    /// The files of a claim's requests. A record without requests, such as that of an `Allocate`
    /// response, has none.
    pub fn of_claim(record: &Record, inventory: &Inventory, node: &NodeFacts) -> Vec<Self> {
        let mut grants: Vec<_> = record.grants.iter().collect();
        grants
            .retain(|grant| is_label(&grant.request) && grant.config.metadata_file != Some(false));
        grants.sort_by_key(|grant| &grant.request);
        let requests = grants.chunk_by(|left, right| left.request == right.request);
        requests.filter_map(|grants| Self::of_request(record, grants, inventory, node)).collect()
    }

    fn of_request(
        record: &Record,
        grants: &[&Grant],
        inventory: &Inventory,
        node: &NodeFacts,
    ) -> Option<Self> {
        let Grant { request, subrequest, .. } = grants.first()?;
        let device = |grant: &&Grant| {
            let (_, device) = inventory.usable(&grant.device).ok()?;
            // A share keeps the limits that it was granted with, whatever its device has now.
            let limits = grant.share.as_ref().map(|share| share.limits).unwrap_or_default();
            let attributes = attributes(&Device { limits, ..device.clone() }, node);
            let (pool, name) = (&node.owner.name, grant.allocated_name());
            Some(json!({"driver": DRIVER, "pool": pool, "name": name, "attributes": attributes}))
        };
        let full_request = match subrequest {
            Some(subrequest) => format!("{request}/{subrequest}"),
            None => request.clone(),
        };
        let mut object = json!({
            "kind": "DeviceMetadata",
            "metadata": {"name": record.name, "namespace": record.namespace, "uid": record.uid},
            "requests": [{
                "name": full_request,
                "devices": grants.iter().map(device).collect::<Option<Vec<_>>>()?,
            }],
        });
        // The name becomes part of a path, and comes from an annotation that a tenant can write.
        let claim = match record.pod_claim_name.as_ref().filter(|name| is_label(name)) {
            Some(name) => {
                object.as_object_mut()?.insert("podClaimName".into(), json!(name));
                format!("resourceclaimtemplates/{name}")
            }
            None => format!("resourceclaims/{}", record.name),
        };
        let named = record.grants.iter().zip(cdi_name::of_grants(record));
        let of_request = named.filter(|(grant, _)| grants.contains(grant));
        Some(Self {
            request: request.clone(),
            container_path: format!("{CONTAINER_DIR}/{claim}/{request}/{DRIVER}-metadata.json")
                .into(),
            cdi_names: of_request.map(|(_, name)| name).collect(),
            object,
        })
    }

    /// Writes the file unless it is current. A change makes a new file with the next generation, so
    /// a running container keeps the facts that it started with.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        let current = fs::read(path).unwrap_or_default();
        let first = serde_json::Deserializer::from_slice(&current).into_iter::<Json>().next();
        let generation =
            first.and_then(|first| first.ok()?.pointer("/metadata/generation")?.as_u64());
        let generation = generation.unwrap_or(0);
        if !current.is_empty() && current == self.content(generation).as_bytes() {
            return Ok(());
        }
        // The first version is written in place. Nothing can have mounted it yet, and each rename
        // in this directory makes the runtime read every spec again.
        let is_first = !path.try_exists()?;
        let new = if is_first { path.to_owned() } else { path.with_extension("tmp") };
        fs::write(&new, self.content(generation.saturating_add(1)))?;
        fs::set_permissions(&new, Permissions::from_mode(0o644))?;
        selinux::share_with_containers(&new)?;
        if is_first { Ok(()) } else { fs::rename(new, path) }
    }

    fn content(&self, generation: u64) -> String {
        let line = |FormatVersion { name: version, max_attributes }| {
            let mut object = self.object.clone();
            if let Some(Json::Object(metadata)) = object.get_mut("metadata") {
                metadata.insert("generation".into(), generation.into());
            }
            if let Json::Object(fields) = &mut object {
                fields.insert(
                    "apiVersion".into(),
                    format!("metadata.resource.k8s.io/{version}").into(),
                );
            }
            let devices = object.pointer_mut("/requests/0/devices").and_then(Json::as_array_mut);
            for device in devices.into_iter().flatten() {
                if let Some(Json::Object(attributes)) = device.get_mut("attributes") {
                    let excess = attributes.len().saturating_sub(max_attributes);
                    for name in EXTRA_ATTRIBUTES.iter().rev().take(excess) {
                        attributes.remove(*name);
                    }
                }
            }
            serde_json::to_string(&object).unwrap_or_default() + "\n"
        };
        VERSIONS.map(line).concat()
    }
}

fn is_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// The device's attributes in its ResourceSlice, and the [`EXTRA_ATTRIBUTES`].
fn attributes(device: &Device, node: &NodeFacts) -> Json {
    let extra_values = [
        &device.product,
        &device.driver_version,
        &device.firmware,
        &node.os_image,
        &node.kernel_version,
        &node.runtime_version,
    ];
    let extras = EXTRA_ATTRIBUTES.into_iter().zip(extra_values.map(|text| Value::text(text)));
    let typed = |value| match value {
        Value::Bool(_) => json!({"bool": value}),
        Value::Int(_) => json!({"int": value}),
        Value::String(_) => json!({"string": value}),
        Value::Version(_) => json!({"version": value}),
    };
    let all = device.attributes().into_iter().chain(extras);
    all.map(|(name, value)| (name, typed(value))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::cdi::{Spec, SpecDir};
    use crate::engine::checkpoint::DraCheckpoint;
    use polydra_ledger::{Ledger, SpecStore, WritableSpec};

    fn spec(firmware: &str) -> Spec {
        let mut spec = Spec::naming("gpu".into());
        spec.metadata = vec![Metadata {
            request: "r".into(),
            container_path: "/facts".into(),
            cdi_names: vec!["gpu".into()],
            object: json!({"metadata": {}, "requests": firmware}),
        }];
        spec
    }

    #[test]
    fn the_generation_rises_only_with_a_change_and_the_file_goes_with_its_spec() {
        let dir = tempfile::tempdir().unwrap();
        let specs = SpecDir::new(dir.path().join("cdi"));
        for (firmware, generation) in [("a", 1), ("a", 1), ("b", 2)] {
            spec(firmware).write(&specs.path("uid"), true).unwrap();
            let file = fs::read_to_string(specs.path("uid").with_extension("r.metadata")).unwrap();
            assert_eq!(file.matches(&format!("\"generation\":{generation}")).count(), 2, "{file}");
        }
        assert!(fs::read_to_string(specs.path("uid")).unwrap().contains("/facts"));
        assert_eq!(specs.uids(), ["uid"]);
        specs.remove("uid").unwrap();
        assert_eq!(fs::read_dir(dir.path().join("cdi")).unwrap().count(), 0);
    }

    #[test]
    fn a_device_with_many_attributes_keeps_those_of_its_slice_within_the_limit_of_v1beta1() {
        let of_slice = Vec::from_iter((0..28).map(|index| format!("attribute{index}")));
        let names = of_slice.iter().map(String::as_str).chain(EXTRA_ATTRIBUTES);
        let attributes = Json::from_iter(names.map(|name| (name, json!({"string": ""}))));
        let mut file = spec("").metadata.remove(0);
        file.object["requests"] = json!([{"devices": [{"attributes": attributes}]}]);

        let versions = Vec::from_iter(file.content(1).lines().map(|line| {
            let object: Json = serde_json::from_str(line).unwrap();
            object["requests"][0]["devices"][0]["attributes"].as_object().unwrap().clone()
        }));
        assert_eq!([versions[0].len(), versions[1].len()], [32, 34]);
        assert!(of_slice.iter().all(|name| versions[0].contains_key(name)));
        assert!(versions[0].contains_key("osImage") && !versions[0].contains_key("kernelVersion"));
    }

    #[test]
    fn a_container_keeps_the_file_that_it_has_mounted() {
        let dir = tempfile::tempdir().unwrap();
        let (specs, mounted) = (SpecDir::new(dir.path().into()), dir.path().join("mounted"));
        spec("old").write(&specs.path("uid"), true).unwrap();
        fs::hard_link(specs.path("uid").with_extension("r.metadata"), &mounted).unwrap();
        spec("new").write(&specs.path("uid"), true).unwrap();
        assert!(fs::read_to_string(mounted).unwrap().contains("old"));
    }

    #[test]
    fn a_claim_that_was_first_prepared_without_the_file_never_gains_it() {
        for first in [false, true] {
            let dir = tempfile::tempdir().unwrap();
            let specs = || SpecDir::new(dir.path().join("cdi"));
            let checkpoint =
                DraCheckpoint::new(polydra_model::Host::new(dir.path()), Path::new("/"));
            let ledger = Ledger::new(dir.path().into(), specs(), checkpoint);
            for with_metadata in [first, true, true] {
                let record = Record { with_metadata, ..Record::new("uid", "ns", "c", Vec::new()) };
                let spec = if with_metadata { spec("a") } else { Spec::naming("gpu".into()) };
                let staged = ledger.stage(record).unwrap();
                ledger.lock().unwrap().commit(staged, Some(&spec), &|_| None).unwrap();
                assert_eq!(ledger.lock().unwrap().records()["uid"].with_metadata, first);
                let written = fs::read_to_string(specs().path("uid")).unwrap();
                assert_eq!(written.contains("/facts"), first);
            }
        }
    }

    #[test]
    fn a_file_that_cannot_be_written_is_not_mounted() {
        let dir = tempfile::tempdir().unwrap();
        let specs = SpecDir::new(dir.path().into());
        fs::create_dir(specs.path("uid").with_extension("r.metadata")).unwrap();
        assert!(spec("a").write(&specs.path("uid"), true).unwrap());
        assert!(!fs::read_to_string(specs.path("uid")).unwrap().contains("mounts"));
    }
}
