//! What the agent's ledger says is held. Its format is stable, and each record appears by a rename,
//! so it can be read without the agent's lock.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use polydra_model::{Share, bounded, checksum};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Holding;

const VERSION: u64 = 1;
const MOST_MIB: usize = 16;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    version: u64,
    uid: String,
    namespace: String,
    name: String,
    pod_claim_name: Option<String>,
    grants: Vec<Grant>,
    #[serde(default)]
    also_held: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Grant {
    device: String,
    admin_access: bool,
    share: Option<Share>,
}

/// `None` if there is no such file. A checksum, if it has one, must match.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let read = || match bounded::read(path, MOST_MIB) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => {
            let bytes = bytes?;
            checksum::check(&bytes)?;
            anyhow::Ok(Some(serde_json::from_slice(&bytes)?))
        }
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub fn read(dir: &Path) -> Result<Vec<Record>> {
    let entries = match dir.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot read {}", dir.display()))?,
    };
    let mut records = Vec::new();
    for entry in entries {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "json")
            && let Some(record) = read_json::<Record>(&path)?
        {
            ensure!(record.version <= VERSION, "{} is from a newer Polydra", path.display());
            records.push(record);
        }
    }
    Ok(records)
}

impl Record {
    fn holding(&self) -> impl Iterator<Item = &Grant> {
        self.grants.iter().filter(|grant| !grant.admin_access)
    }

    pub fn held(&self) -> impl Iterator<Item = &String> {
        self.holding().map(|grant| &grant.device).chain(&self.also_held)
    }

    pub fn holdings(&self) -> impl Iterator<Item = Holding> {
        let holder = match self.name.as_str() {
            "" => format!("the ledger's record {}", self.uid),
            name => format!("{}/{name}", self.namespace),
        };
        self.held()
            .map(move |device| Holding { holder: holder.clone(), device: Some(device.clone()) })
    }

    /// Many pods may call their claims by one name. Only this container's own has set a variable in
    /// it for each of its devices.
    pub fn is_ours(&self, namespace: &str, name: &str) -> bool {
        let is_given = |grant: &Grant| {
            let device = grant.device.to_uppercase().replace('-', "_");
            std::env::var_os(format!("POLYDRA_DEVICE_{device}")).is_some()
        };
        self.namespace == namespace
            && (self.name == name || self.pod_claim_name.as_deref() == Some(name))
            && self.holding().all(is_given)
    }

    /// Whether it leaves no share of the device for a pod that arrives later.
    pub fn has_all_of(&self, device: &str) -> bool {
        let mut amount = 0_u64;
        self.holding().filter(|grant| grant.device == device).any(|grant| {
            grant.share.as_ref().is_none_or(|share| {
                amount = amount.saturating_add(share.amount);
                amount >= share.total
            })
        })
    }
}
