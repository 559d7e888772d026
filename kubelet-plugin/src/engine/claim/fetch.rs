//! Reads a claim from the API server.

use std::time::Duration;

use polydra_kubernetes::objects::{ResourceClaim, Skipped};
use polydra_kubernetes::{ApiError, ResourceApi};
use polydra_ledger::{HolderKind, Record, is_uid};
use serde_json::Value;
use tokio::time::error::Elapsed;
use tokio::time::timeout;

use super::allocation::Allocation;
use crate::state::dra_api::{DraApi, DraUnavailable};

const DEADLINE: Duration = Duration::from_secs(10);

/// A claim as the kubelet names it. The fields have not been validated.
#[derive(Clone, Copy, Debug)]
pub struct ClaimRef<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
}

impl<'a> From<&'a Record> for ClaimRef<'a> {
    fn from(record: &'a Record) -> Self {
        Self { namespace: &record.namespace, name: &record.name, uid: &record.uid }
    }
}

pub struct AllocatedClaim<'a> {
    pub reference: ClaimRef<'a>,
    pub allocation: Allocation,
    /// The UIDs of the pods that the claim is reserved for.
    pub pods: Vec<String>,
    /// What its pod calls the claim, if the claim was made from a template.
    pub pod_claim_name: Option<String>,
    /// The whole claim.
    pub object: ResourceClaim<Skipped, Value>,
    /// The API that it was read from.
    pub api: ResourceApi,
}

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("{0:?} is not a claim UID")]
    BadUid(String),
    #[error("{namespace:?} and {name:?} do not name a claim")]
    BadName { namespace: String, name: String },
    #[error(transparent)]
    NoDra(#[from] DraUnavailable),
    #[error("the API server did not answer: {0}")]
    Timeout(Elapsed),
    #[error("cannot read the claim: {0}")]
    Api(ApiError),
    /// The API server has answered, and the claim certainly has no devices.
    #[error("claim {namespace}/{name} {why}")]
    NoDevices { namespace: String, name: String, why: NoDevices },
}

#[derive(Debug, thiserror::Error)]
pub enum NoDevices {
    #[error("no longer exists")]
    Deleted,
    #[error("has been replaced: its UID is {found}, not {expected}")]
    Replaced { found: String, expected: String },
    #[error("is not allocated")]
    NotAllocated,
}

pub async fn fetch<'a>(
    dra: &DraApi,
    reference: ClaimRef<'a>,
) -> Result<AllocatedClaim<'a>, FetchError> {
    let ClaimRef { namespace, name, uid } = reference;
    if !is_uid(uid) || HolderKind::of(uid) != HolderKind::Claim {
        return Err(FetchError::BadUid(uid.into()));
    }
    if !is_name(namespace) || !is_name(name) {
        return Err(FetchError::BadName { namespace: namespace.into(), name: name.into() });
    }
    let api = dra.borrow().clone()?.api;
    let answer = timeout(DEADLINE, api.get_claim::<Skipped, Value>(namespace, name)).await;
    let claim = answer.map_err(FetchError::Timeout)?.map_err(FetchError::Api)?;

    let no_devices =
        |why| FetchError::NoDevices { namespace: namespace.into(), name: name.into(), why };
    let claim = claim.ok_or_else(|| no_devices(NoDevices::Deleted))?;
    if claim.metadata.uid != uid {
        let (found, expected) = (claim.metadata.uid, uid.into());
        return Err(no_devices(NoDevices::Replaced { found, expected }));
    }
    Ok(AllocatedClaim {
        reference,
        pods: claim.pod_uids(),
        pod_claim_name: claim.pod_claim_name().map(str::to_owned),
        allocation: (claim.status.allocation.clone())
            .ok_or_else(|| no_devices(NoDevices::NotAllocated))?,
        object: claim,
        api,
    })
}

/// A name becomes part of a URL's path, so it may contain nothing that has a meaning there.
fn is_name(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'.')
}
