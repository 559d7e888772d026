//! Writes Polydra's entries of one ResourceClaim's `status.devices`, as protobuf.
//!
//! A claim holds other people's JSON as raw bytes: opaque configs, and other drivers' `data`. On
//! any patch, and any JSON request, the API server encodes those again without their spaces. It
//! then refuses the write for having changed them. Only protobuf sends them back byte for byte.

use std::collections::BTreeMap;

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request};
use kube::Client;
use kube::client::Body;
use polydra_kubernetes::{ApiError, ResourceApi};
use polydra_model::DRIVER;
use polydra_proto::wire::{Fields, MAGIC, MEDIA_TYPE, OBJECT};
use serde_json::Value;

use polydra_ledger::{Grant, Record};

const MAX_ATTEMPTS: usize = 3;

// The numbers of the fields, which are the same in each version of resource.k8s.io.
const CLAIM_METADATA: u64 = 1;
const CLAIM_STATUS: u64 = 3;
const METADATA_UID: u64 = 5;
const STATUS_ALLOCATION: u64 = 1;
const STATUS_DEVICES: u64 = 4;
const ALLOCATION_DEVICES: u64 = 1;
const DEVICES_RESULTS: u64 = 1;
const ENTRY_DATA: u64 = 5;
const DATA_RAW: u64 = 1;
const FAILURE_MESSAGE: u64 = 3;
/// The fields driver, pool, device and share ID of one result of the allocation.
const RESULT_ID: [u64; 4] = [2, 3, 4, 9];
/// The fields driver, pool, device and share ID of one entry of `status.devices`.
const ENTRY_ID: [u64; 4] = [1, 2, 3, 7];

/// Identifies one result of a claim's allocation, within this node's pool.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceId {
    pub device: String,
    /// `None` unless the claim has a share of the device.
    pub share_id: Option<String>,
}

impl DeviceId {
    pub fn of_grant(grant: &Grant) -> Self {
        Self { device: grant.allocated_name(), share_id: grant.share_id.clone() }
    }
}

/// The `data` of each device's entry.
pub type Entries = BTreeMap<DeviceId, Value>;

/// Gives a device's changed entry, or `None` if the entry is as it should be.
pub type Edit<'a> = &'a (dyn Fn(&DeviceId, Fields) -> Option<Fields> + Sync);

/// Returns the entry with the wanted `data`, or `None` if it has that already. Its conditions stay,
/// since the scheduler reads them again for the claim's next pod.
pub fn with_data(entry: Fields, wanted: &Value) -> Option<Fields> {
    let raw = || Fields::default().with(DATA_RAW, [wanted.to_string()]);
    (data(&entry).as_ref() != Some(wanted)).then(|| entry.with(ENTRY_DATA, [raw()]))
}

/// Reads the claim, and writes it if `edit` changes the entry of any of these devices. A conflict
/// is retried a few times.
pub async fn write(
    api: &ResourceApi,
    record: &Record,
    pool: &str,
    devices: &[DeviceId],
    edit: Edit<'_>,
) -> Result<(), ApiError> {
    let claims = api.claims(&record.namespace);
    let path = format!("{}/{}", claims.resource_url(), record.name);
    let (client, status_path) =
        (claims.into_client(), format!("{path}/status?fieldManager={DRIVER}"));
    let mut attempt = 1;
    loop {
        let envelope = send(&client, Method::GET, &path, Vec::new()).await?;
        let claim = envelope.message(OBJECT).ok_or_else(not_protobuf)?;
        let Some(claim) = with_entries(claim, &record.uid, pool, devices, edit) else {
            return Ok(());
        };
        let body = [MAGIC, &Vec::from(envelope.with(OBJECT, [claim]))].concat();
        match send(&client, Method::PUT, &status_path, body).await {
            Err(error) if error.is_conflict() && attempt < MAX_ATTEMPTS => attempt += 1,
            outcome => return outcome.map(drop),
        }
    }
}

/// Sends one request, and returns the envelope around the response's object.
async fn send(
    client: &Client,
    method: Method,
    path: &str,
    body: Vec<u8>,
) -> Result<Fields, ApiError> {
    let request = Request::builder().method(method).uri(path);
    let request = request.header(ACCEPT, MEDIA_TYPE).header(CONTENT_TYPE, MEDIA_TYPE);
    let request = request.body(Body::from(body)).map_err(kube::Error::HttpError)?;
    let (head, body) = client.send(request).await?.into_parts();
    let body = body.collect_bytes().await?;
    let envelope = body.strip_prefix(MAGIC).and_then(Fields::parse);
    if head.status.is_success() {
        return envelope.ok_or_else(not_protobuf);
    }
    let failure = envelope.and_then(|envelope| envelope.message(OBJECT));
    let message = failure.as_ref().and_then(|failure| failure.text(FAILURE_MESSAGE));
    let message = message.map_or_else(|| head.status.to_string(), str::to_owned);
    Err(ApiError::Refused { code: head.status.as_u16(), message })
}

fn not_protobuf() -> ApiError {
    ApiError::Unreachable("its answer is not a protobuf message".into())
}

/// Returns the claim with the edited entries of those devices that it is still allocated.
///
/// Returns `None` if there is nothing to change, or if this is a later claim of the same name.
fn with_entries(
    claim: Fields,
    uid: &str,
    pool: &str,
    devices: &[DeviceId],
    edit: Edit,
) -> Option<Fields> {
    let is_same_claim = claim.message(CLAIM_METADATA)?.text(METADATA_UID) == Some(uid);
    let status = claim.message(CLAIM_STATUS).filter(|_| is_same_claim)?;
    let list = |message: &Fields, number| -> Option<Vec<Fields>> {
        message.all(number).map(Fields::parse).collect()
    };
    let allocated = status.message(STATUS_ALLOCATION)?.message(ALLOCATION_DEVICES)?;
    let (results, mut entries) =
        (list(&allocated, DEVICES_RESULTS)?, list(&status, STATUS_DEVICES)?);

    let mut is_changed = false;
    for device in devices {
        let id = [Some(DRIVER), Some(pool), Some(&*device.device), device.share_id.as_deref()];
        let is_ours = |entry: &Fields| ENTRY_ID.map(|number| entry.text(number)) == id;
        let is_allocated = |result: &Fields| RESULT_ID.map(|number| result.text(number)) == id;
        let entry = entries.iter().find(|entry| is_ours(entry)).cloned().unwrap_or_default();
        let Some(entry) = edit(device, entry).filter(|_| results.iter().any(is_allocated)) else {
            continue;
        };
        entries.retain(|entry| !is_ours(entry));
        let named = ENTRY_ID.into_iter().zip(id);
        entries.push(named.fold(entry, |entry, (number, text)| entry.with(number, text)));
        is_changed = true;
    }
    is_changed.then(|| claim.with(CLAIM_STATUS, [status.with(STATUS_DEVICES, entries)]))
}

fn data(entry: &Fields) -> Option<Value> {
    serde_json::from_str(entry.message(ENTRY_DATA)?.text(DATA_RAW)?).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn field(number: u64, value: impl Into<Vec<u8>>) -> Fields {
        Fields::default().with(number, [value])
    }

    fn entry(driver: &str, data: &str) -> Fields {
        field(5, field(1, data)).with(1, [driver]).with(2, ["node"]).with(3, ["a"])
    }

    fn claim(uid: &str, entries: Vec<Fields>) -> Fields {
        let result = field(2, DRIVER).with(3, ["node"]).with(4, ["a"]);
        let allocation = field(1, field(1, result).with(2, [r#"{"with": "spaces"}"#]));
        let status = field(1, allocation).with(99, ["a later field"]).with(4, entries);
        field(1, field(5, uid)).with(3, [status])
    }

    #[test]
    fn only_our_allocated_devices_are_written_only_on_change_and_no_other_byte_changes() {
        let ids = ["a", "taken-back"].map(|name| DeviceId { device: name.into(), share_id: None });
        let written =
            |claim| with_entries(claim, "uid", "node", &ids, &|_, old| with_data(old, &json!(2)));
        let theirs = || entry("other", r#"{"z": 1, "a": 2}"#);
        assert_eq!(
            written(claim("uid", vec![entry(DRIVER, "1"), theirs()])),
            Some(claim("uid", vec![theirs(), entry(DRIVER, "2")]))
        );
        assert_eq!(written(claim("uid", vec![entry(DRIVER, " 2")])), None);
        assert_eq!(written(claim("successor", vec![])), None);
    }
}
