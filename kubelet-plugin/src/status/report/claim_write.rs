//! Writes our entries of one claim's `status.devices`, as protobuf.
//!
//! A claim holds others' JSON as raw bytes: opaque configs, and other drivers' `data`. Any patch, and
//! any JSON request, makes the API server write those anew without their spaces, and it then refuses
//! the write for having changed them. Only protobuf carries them back as they were.

use std::collections::BTreeMap;

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request};
use kube::Client;
use kube::client::Body;
use polydra_model::DRIVER;
use polydra_proto::wire::{Fields, MAGIC, MEDIA_TYPE, OBJECT};
use polydra_slices::{ApiError, ResourceApi};
use serde_json::Value;

use polydra_ledger::Record;

const ATTEMPTS: usize = 3;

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
/// The driver, pool, device and share ID of an allocation's result, and of an entry of the status.
const RESULT_ID: [u64; 4] = [2, 3, 4, 9];
const ENTRY_ID: [u64; 4] = [1, 2, 3, 7];

/// Each device's facts, by its name and share ID in the allocation.
pub type Described = BTreeMap<(String, Option<String>), Value>;

pub async fn write(
    api: &ResourceApi,
    record: &Record,
    pool: &str,
    described: &Described,
) -> Result<(), ApiError> {
    let claims = api.claims(&record.namespace);
    let path = format!("{}/{}", claims.resource_url(), record.name);
    let (client, status_path) =
        (claims.into_client(), format!("{path}/status?fieldManager={DRIVER}"));
    let mut attempt = 1;
    loop {
        let envelope = send(&client, Method::GET, &path, Vec::new()).await?;
        let claim = envelope.message(OBJECT).ok_or_else(not_protobuf)?;
        let Some(claim) = with_entries(claim, &record.uid, pool, described) else { return Ok(()) };
        let body = [MAGIC, &Vec::from(envelope.with(OBJECT, [claim]))].concat();
        match send(&client, Method::PUT, &status_path, body).await {
            Err(ApiError::Refused { code: 409, .. }) if attempt < ATTEMPTS => attempt += 1,
            outcome => return outcome.map(drop),
        }
    }
}

/// Returns the envelope of the answer.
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

/// `None` if there is nothing to change.
fn with_entries(claim: Fields, uid: &str, pool: &str, described: &Described) -> Option<Fields> {
    let is_same_claim = claim.message(CLAIM_METADATA)?.text(METADATA_UID) == Some(uid);
    let status = claim.message(CLAIM_STATUS).filter(|_| is_same_claim)?;
    let list = |message: &Fields, number| -> Option<Vec<Fields>> {
        message.all(number).map(Fields::parse).collect()
    };
    let allocated = status.message(STATUS_ALLOCATION)?.message(ALLOCATION_DEVICES)?;
    let (results, mut entries) =
        (list(&allocated, DEVICES_RESULTS)?, list(&status, STATUS_DEVICES)?);

    let mut is_changed = false;
    for ((device, share_id), facts) in described {
        let id = [Some(DRIVER), Some(pool), Some(device.as_str()), share_id.as_deref()];
        let is_ours = |entry: &Fields| ENTRY_ID.map(|number| entry.text(number)) == id;
        let is_current = |entry: &Fields| is_ours(entry) && data(entry).as_ref() == Some(facts);
        let is_allocated = |result: &Fields| RESULT_ID.map(|number| result.text(number)) == id;
        if !results.iter().any(is_allocated) || entries.iter().any(is_current) {
            continue;
        }
        entries.retain(|entry| !is_ours(entry));
        let entry = Fields::default()
            .with(ENTRY_DATA, [Fields::default().with(DATA_RAW, [facts.to_string()])]);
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

    fn one(number: u64, value: impl Into<Vec<u8>>) -> Fields {
        Fields::default().with(number, [value])
    }

    fn entry(driver: &str, data: &str) -> Fields {
        one(5, one(1, data)).with(1, [driver]).with(2, ["node"]).with(3, ["a"])
    }

    fn claim(uid: &str, entries: Vec<Fields>) -> Fields {
        let result = one(2, DRIVER).with(3, ["node"]).with(4, ["a"]);
        let allocation = one(1, one(1, result).with(2, [r#"{"with": "spaces"}"#]));
        let status = one(1, allocation).with(99, ["a later field"]).with(4, entries);
        one(1, one(5, uid)).with(3, [status])
    }

    #[test]
    fn only_our_allocated_devices_are_written_only_on_change_and_no_other_byte_changes() {
        let described = ["a", "taken-back"].map(|name| ((name.into(), None), json!(2))).into();
        let written = |claim| with_entries(claim, "uid", "node", &described);
        let theirs = || entry("other", r#"{"z": 1, "a": 2}"#);
        assert_eq!(
            written(claim("uid", vec![entry(DRIVER, "1"), theirs()])),
            Some(claim("uid", vec![theirs(), entry(DRIVER, "2")]))
        );
        assert_eq!(written(claim("uid", vec![entry(DRIVER, " 2")])), None);
        assert_eq!(written(claim("successor", vec![])), None);
    }
}
