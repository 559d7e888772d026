//! The kubelet's own record of prepared claims. Its format is private to the kubelet, so it is only
//! ever a second witness against loss in our ledger, and failing to read it is no error.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use polydra_model::{DRIVER, Host};
use serde_json::Value;

use crate::engine::cdi::name;
use crate::ledger::{Grant, Record};

pub struct Checkpoint {
    node_root: Host,
    path: PathBuf,
}

impl Checkpoint {
    pub fn new(node_root: Host, kubelet_dir: &Path) -> Self {
        Self { node_root, path: kubelet_dir.join("dra_manager_state") }
    }

    /// The claims that have devices of ours, by UID.
    pub fn claims(&self) -> BTreeMap<String, Record> {
        let data = self.data().unwrap_or_default();
        list(&data, "/ClaimInfoStateList")
            .filter_map(record)
            .map(|record| (record.uid.clone(), record))
            .collect()
    }

    /// Every driver that has a claim prepared.
    pub fn drivers(&self) -> BTreeSet<String> {
        let data = self.data().unwrap_or_default();
        let states = list(&data, "/ClaimInfoStateList")
            .filter_map(|claim| claim.get("DriverState")?.as_object());
        states.flat_map(|state| state.keys().cloned()).collect()
    }

    fn data(&self) -> Option<Value> {
        let file =
            std::fs::read(self.node_root.path(self.node_root.resolve(&self.path).ok()?)).ok()?;
        serde_json::from_str(serde_json::from_slice::<Value>(&file).ok()?.get("Data")?.as_str()?)
            .ok()
    }
}

fn record(claim: &Value) -> Option<Record> {
    let text = |key| claim.get(key)?.as_str();
    let (mut grants, mut first_grants) = (Vec::new(), Vec::new());
    for device in list(claim.get("DriverState")?.get(DRIVER)?, "/Devices") {
        let request = list(device, "/RequestNames").find_map(Value::as_str);
        for grant in list(device, "/CDIDeviceIDs").filter_map(|id| name::to_grant(id.as_str()?)) {
            let named = request.map(|request| Grant { request: request.into(), ..grant.clone() });
            // The kubelet lists a device again each time that it prepares the claim.
            let named = named.filter(|named| !first_grants.contains(named));
            first_grants.extend(named);
            grants.push(grant);
        }
    }
    let record = Record::new(text("ClaimUID")?, text("Namespace")?, text("ClaimName")?, grants);
    Some(Record { first_grants, ..record }).filter(|record| !record.grants.is_empty())
}

fn list<'a>(value: &'a Value, pointer: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    value.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
}
