//! Finds out which gated fields the cluster keeps.
//!
//! With a feature gate off, the API server drops the gate's fields and stores the rest. Only a new
//! object shows that, so each probe creates a slice as a dry run and compares the answer.

use k8s_openapi::api::resource::v1 as api;
use polydra_kubernetes::{ApiError, Owner, ResourceApi};
use polydra_model::{Device, Reason, SharingPolicy};

use crate::features::Counters;
use crate::plan::without_taint_times;
use crate::{pool, render};

/// The index in the name of a probe's slice. No pool has so many slices.
const UNUSED_INDEX: usize = 0xfffff;

pub(crate) struct Probe<'a> {
    pub api: &'a ResourceApi,
    pub owner: &'a Owner,
}

impl Probe<'_> {
    /// Whether devices can have taints. A failed request counts as no, so that an unhealthy device
    /// is withdrawn at once.
    pub async fn taints(&self) -> bool {
        let device =
            render::tainted(render::exclusive(&sample_device()), Some(Reason::Lost), false);
        self.keeps(device, None).await.unwrap_or(false)
    }

    /// Whether claims can share a device's capacity. A failed request is an error, since falling
    /// back to replicas would rename the devices that claims hold.
    pub async fn consumable_capacity(&self) -> Result<bool, ApiError> {
        self.keeps(render::consumable(&sample_device(), SharingPolicy::ByShares(2)), None).await
    }

    /// Whether devices can have binding conditions.
    pub async fn binding_conditions(&self) -> Result<bool, ApiError> {
        let mut device = render::exclusive(&sample_device());
        render::set_binding_conditions(&mut device, true);
        self.keeps(device, None).await
    }

    /// Where counter sets go, or `None` if the cluster drops them.
    pub async fn counters(&self) -> Result<Option<Counters>, ApiError> {
        let device =
            render::with_counters(&Device { slots: ["slot".into()].into(), ..sample_device() });
        for place in [Counters::Beside, Counters::Apart] {
            match self.keeps(device.clone(), Some(place)).await {
                Err(ApiError::Refused { code: 422, .. }) if place == Counters::Beside => {}
                is_kept => return Ok(is_kept?.then_some(place)),
            }
        }
        Ok(None)
    }

    /// Whether the API server would store a pool of this one device unchanged.
    async fn keeps(
        &self,
        device: api::Device,
        counters: Option<Counters>,
    ) -> Result<bool, ApiError> {
        for mut slice in pool::slices(self.owner, &[vec![device]], counters, 1) {
            slice.metadata.name = Some(pool::slice_name(self.owner, UNUSED_INDEX));
            if without_taint_times(&self.api.write_slice(&slice, true).await?.spec) != slice.spec {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn sample_device() -> Device {
    Device::new("probe", "0")
}
