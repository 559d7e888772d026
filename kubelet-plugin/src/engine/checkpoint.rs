//! Reads the checkpoint of the kubelet's DRA manager, which lists the claims that it has prepared.
//!
//! The format is private to the kubelet, so the agent never depends on it alone. It is a second
//! source from which a lost ledger record is rebuilt, and a sign that another driver is in use.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use polydra_ledger::{Grant, PreparedClaims, Record, cdi_name};
use polydra_model::{DRIVER, Host};
use serde::Deserialize;
use serde_json::Value;

#[derive(Clone)]
pub struct DraCheckpoint {
    node_root: Host,
    path: PathBuf,
}

/// The file wraps its content in a string, beside a checksum of that string.
#[derive(Deserialize)]
struct Envelope {
    #[serde(rename = "Data")]
    data: String,
}

impl DraCheckpoint {
    pub fn new(node_root: Host, kubelet_dir: &Path) -> Self {
        Self { node_root, path: kubelet_dir.join("dra_manager_state") }
    }

    /// Every driver that has a claim prepared. This blocks on the file system.
    pub fn drivers(&self) -> io::Result<BTreeSet<String>> {
        let content = self.read()?;
        let states = items(&content, "ClaimInfoStateList")
            .filter_map(|claim| claim.get("DriverState")?.as_object());
        Ok(states.flat_map(|by_driver| by_driver.keys().cloned()).collect())
    }

    /// Gives `null` if the kubelet has written no checkpoint.
    fn read(&self) -> io::Result<Value> {
        let read = || -> io::Result<Value> {
            let file = fs::read(self.node_root.path(self.node_root.resolve(&self.path)?))?;
            let Envelope { data } = serde_json::from_slice(&file)?;
            Ok(serde_json::from_str(&data)?)
        };
        read().or_else(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Ok(Value::Null),
            kind => {
                Err(io::Error::new(kind, format!("cannot read {}: {cause}", self.path.display())))
            }
        })
    }
}

impl PreparedClaims for DraCheckpoint {
    fn claims(&self) -> io::Result<BTreeMap<String, Record>> {
        let content = self.read()?;
        let records = items(&content, "ClaimInfoStateList").filter_map(to_record);
        Ok(records.map(|record| (record.uid.clone(), record)).collect())
    }
}

/// Returns `None` if the claim has no device of ours.
fn to_record(claim: &Value) -> Option<Record> {
    let text = |key| claim.get(key)?.as_str();
    let (mut grants, mut first_grants) = (Vec::new(), Vec::new());
    for device in items(claim.get("DriverState")?.get(DRIVER)?, "Devices") {
        let request = items(device, "RequestNames").find_map(Value::as_str);
        let names = items(device, "CDIDeviceIDs").filter_map(Value::as_str);
        for grant in names.filter_map(cdi_name::to_grant) {
            let first = request.map(|request| Grant { request: request.into(), ..grant.clone() });
            // The kubelet lists a device again each time that it prepares the claim.
            let first = first.filter(|first| !first_grants.contains(first));
            first_grants.extend(first);
            grants.push(grant);
        }
    }
    let record = Record::new(text("ClaimUID")?, text("Namespace")?, text("ClaimName")?, grants);
    Some(Record { first_grants, ..record }).filter(|record| !record.grants.is_empty())
}

/// The items of an object's list. The kubelet writes an empty list as `null`.
fn items<'a>(object: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    object.get(key).and_then(Value::as_array).into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn grant(device: &str) -> Grant {
        Grant { device: device.into(), ..Grant::default() }
    }

    /// Writes a checkpoint in which one claim has a device of ours, and returns its reader.
    fn checkpoint_with(dir: &Path, uid: &str, device: &str) -> DraCheckpoint {
        let names = [cdi_name::of_family(uid, "f"), cdi_name::of_grant(uid, &grant(device))];
        let ids = names.map(|name| cdi_name::qualified(&name));
        let devices = json!([{"CDIDeviceIDs": ids, "RequestNames": ["r"]}]);
        let claim = json!({
            "ClaimUID": uid, "ClaimName": "claim", "Namespace": "team",
            "DriverState": {"polydra.dev": {"Devices": devices}, "other": {"Devices": null}},
        });
        let data = json!({"ClaimInfoStateList": [claim]}).to_string();
        let file = json!({"Data": data, "Checksum": 1}).to_string();
        fs::write(dir.join("dra_manager_state"), file).unwrap();
        DraCheckpoint::new(Host::new(dir), Path::new("/"))
    }

    #[test]
    fn a_missing_checkpoint_has_no_claims_and_an_unreadable_one_is_an_error() {
        let dir = tempfile::tempdir().unwrap();
        let checkpoint = checkpoint_with(dir.path(), "a", "gpu");
        let expected = Record {
            first_grants: vec![Grant { request: "r".into(), ..grant("gpu") }],
            ..Record::new("a", "team", "claim", vec![grant("gpu")])
        };
        assert_eq!(checkpoint.claims().unwrap(), [("a".into(), expected)].into());
        assert_eq!(Vec::from_iter(checkpoint.drivers().unwrap()), ["other", DRIVER]);

        let path = dir.path().join("dra_manager_state");
        fs::write(&path, "{}").unwrap();
        assert!(checkpoint.claims().is_err() && checkpoint.drivers().is_err());
        fs::remove_file(path).unwrap();
        assert_eq!(checkpoint.claims().unwrap(), BTreeMap::new());
    }

    mod properties {
        use polydra_fuzz::{check, mutate};
        use polydra_ledger::{Ledger, SpecStore, WritableSpec};

        use super::*;
        use crate::engine::cdi::{Spec, SpecDir};

        #[test]
        fn a_lost_record_is_rebuilt_from_the_spec_or_the_checkpoint_if_the_other_is_damaged() {
            check(30, |rng| {
                let dir = tempfile::tempdir().unwrap();
                let specs = SpecDir::new(dir.path().join("cdi"));
                let checkpoint = checkpoint_with(dir.path(), "a", "gpu");
                let spec = Spec::naming(cdi_name::of_grant("a", &grant("gpu")));
                spec.write(&specs.path("a"), false).unwrap();

                let damaged =
                    if rng.bool() { specs.path("a") } else { dir.path().join("dra_manager_state") };
                let mut bytes = fs::read(&damaged).unwrap();
                if rng.bool() {
                    bytes = mutate::bytes(rng, &bytes);
                } else {
                    let mut value = serde_json::from_slice(&bytes).unwrap();
                    mutate::json(rng, &mut value);
                    bytes = value.to_string().into();
                }
                fs::write(&damaged, bytes).unwrap();

                let ledger = Ledger::new(dir.path().into(), specs, checkpoint);
                assert!(ledger.lock().unwrap().records()["a"].holds("gpu"));
            });
        }
    }
}
