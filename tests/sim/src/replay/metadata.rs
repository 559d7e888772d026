//! Gives a replayed TPU host what the metadata server said, through the sources that need no
//! server.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Result;
use serde_json::Value;

use crate::Tree;

const TPU_ENV: &str = "etc/tpu/tpu-env";
const ON_COMPUTE_ENGINE: &str = "Google Compute Engine";

/// A machine of this name would make discovery call Google's server.
pub fn disguise(content: Vec<u8>) -> Vec<u8> {
    if String::from_utf8_lossy(&content).contains(ON_COMPUTE_ENGINE) {
        let text = String::from_utf8_lossy(&content);
        return text.replace(ON_COMPUTE_ENGINE, "Replayed cloud instance").into_bytes();
    }
    content
}

/// The host's own file and labels come first, as they do before the server.
pub fn replay(
    tree: &Tree,
    answers: &[(String, Value)],
    labels: &mut BTreeMap<String, String>,
) -> Result<()> {
    let told = |key| {
        let mut values = answers.iter().filter_map(|(_, answer)| answer.get(key)?.as_str());
        values.next().map(str::trim).filter(|value| !value.is_empty())
    };
    if let Some(environment) = told("tpu-env") {
        let path = tree.path(TPU_ENV);
        // A file that hangs is a pipe.
        let existing = if path.is_file() { fs::read(path)? } else { Vec::new() };
        tree.write(TPU_ENV, disguise([&existing, &b"\n"[..], environment.as_bytes()].concat()))?;
    }
    let pairs = told("kube-labels").unwrap_or_default().split(',');
    // Discovery names a slice after the list of its workers when it has no node pool.
    let workers = told("worker-network-endpoints").map(|list| list.replace(',', ";"));
    let pool = workers.as_deref().map(|list| ("cloud.google.com/gke-nodepool", list));
    for (key, value) in pairs.filter_map(|pair| pair.trim().split_once('=')).chain(pool) {
        labels.entry(key.into()).or_insert(value.into());
    }
    Ok(())
}
