//! Which gated fields the cluster keeps. With a gate off the server drops the field and stores the
//! rest. Only a new object shows that, and a gate can change, so each pass asks for what it needs.

use k8s_openapi::api::resource::v1 as api;
use polydra_model::{Device, Reason, SharingPolicy};

use crate::plan::untimed;
use crate::{ApiError, Fault, Release, ResourceApi, render};
use crate::{Owner, pool};

const UNUSED_INDEX: usize = 0xfffff;

/// What was not asked about counts as missing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Features {
    pub taints: bool,
    pub consumable_capacity: bool,
    pub counters: Option<Counters>,
    /// The API server's, which stands for the scheduler's.
    pub release: Option<Release>,
}

impl Features {
    /// A release that is not known may have any fault.
    pub fn has(self, fault: Fault) -> bool {
        self.release.is_none_or(|release| release.has(fault))
    }

    /// Whether a request's nth device crashes the scheduler if its slice has fewer than n. A shared
    /// device can be the nth for any n, and so can any device of a pool of several slices.
    pub fn crashes_on_short_slice(self) -> bool {
        self.consumable_capacity && self.has(Fault::CrashesOnSharedCount)
    }
}

/// Where the cluster wants counter sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Counters {
    /// In the slice of their devices, until Kubernetes 1.34.
    Beside,
    Apart,
}

pub(crate) struct Probe<'a> {
    pub api: &'a ResourceApi,
    pub owner: &'a Owner,
}

impl Probe<'_> {
    /// A failure counts as no, since an unhealthy device must be withdrawn at once.
    pub async fn taints(&self) -> bool {
        let device = render::tainted(render::device(&specimen()), Reason::Lost);
        self.keeps(device, None).await.unwrap_or(false)
    }

    /// A failure here is no answer: falling back would rename what claims hold.
    pub async fn consumable_capacity(&self) -> Result<bool, ApiError> {
        self.keeps(render::consumable(&specimen(), SharingPolicy::ByShares(2)), None).await
    }

    pub async fn counters(&self) -> Result<Option<Counters>, ApiError> {
        let device = render::with_counters(&Device { slots: ["slot".into()].into(), ..specimen() });
        for place in [Counters::Beside, Counters::Apart] {
            match self.keeps(device.clone(), Some(place)).await {
                Err(ApiError::Refused { code: 422, .. }) if place == Counters::Beside => {}
                is_kept => return Ok(is_kept?.then_some(place)),
            }
        }
        Ok(None)
    }

    async fn keeps(
        &self,
        device: api::Device,
        counters: Option<Counters>,
    ) -> Result<bool, ApiError> {
        for mut slice in pool::slices(self.owner, &[vec![device]], counters, 1) {
            slice.metadata.name = Some(pool::slice_name(self.owner, UNUSED_INDEX));
            if untimed(&self.api.write_slice(&slice, true).await?.spec) != slice.spec {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn specimen() -> Device {
    Device::new("probe", "0")
}
