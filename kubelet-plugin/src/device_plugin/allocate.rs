//! Gives a container its devices, through the same ledger and container edits as a claim's.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use polydra_families::Families;
use polydra_ledger::replicas::{self, Replicas, Shares};
use polydra_model::{Device, Limit, ReplicaPolicy, Unsupported};
use polydra_proto::device_plugin::{
    ContainerAllocateResponse, ContainerPreferredAllocationRequest,
};
use tokio::time::{Instant, sleep};

use super::allocations::AllocationTracker;
use super::error::AllocateError;
use super::{list, preference, response};
use crate::engine::Engine;
use crate::engine::runtime::Runtime;
use crate::state::sources::Sources;

/// How long a call waits for a pod that was deleted by force to stop.
///
/// This is a compromise, and safety does not depend on it. A refusal fails the new pod for good,
/// but the kubelet admits no other pod while it waits for us.
const FORCED_DELETION_WAIT: Duration = Duration::from_secs(8);
const IN_USE_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Answers the kubelet's `GetPreferredAllocation` and `Allocate` calls, for every resource.
pub struct Allocator {
    pub engine: Arc<Engine>,
    pub runtime: Arc<Runtime>,
    pub tracker: Arc<AllocationTracker>,
    pub sources: Sources,
    pub families: Families,
    /// Where the container runtime sees the host's `/`.
    pub runtime_root: PathBuf,
}

/// What one device ID stands for.
struct Requested<'a> {
    device: &'a Device,
    /// The index of the replica, if the device is shared.
    replica: Option<u32>,
}

impl Allocator {
    /// Returns the IDs that the container should get, or none if there is no preference.
    pub async fn prefer(
        &self,
        resource: &str,
        request: &ContainerPreferredAllocationRequest,
    ) -> Vec<String> {
        let in_use = self.tracker.in_use().await;
        preference::best_ids(
            &self.devices_of(resource),
            request,
            &in_use,
            |device| self.replica_policy(device).packs,
            |set| self.refuse_set(set).is_some(),
        )
    }

    /// Sets up the devices with these IDs, and records them in the ledger before it returns.
    ///
    /// The kubelet may ask for an ID again, as for an init container and then a main one.
    pub async fn allocate(
        &self,
        resource: &str,
        ids: &[String],
    ) -> Result<ContainerAllocateResponse, AllocateError> {
        if ids.is_empty() {
            return Err(AllocateError::NoDevices);
        }
        let call = self.tracker.begin_allocate_call();
        let listed = self.devices_of(resource);
        let requested = resolve_ids(&listed, resource, ids)?;
        let mut devices: Vec<_> = requested.iter().map(|request| request.device).collect();
        devices.dedup_by_key(|device| &device.name);
        let shares = shares_of(&requested);
        self.check_offered(&devices)?;
        if let Some(refusal) = self.refuse_set(&devices) {
            return Err(AllocateError::UnsupportedSet(refusal));
        }
        let allows_one_replica = |device: &&Device| {
            shares.contains_key(&device.name) && self.replica_policy(device).one_per_container
        };
        if requested.len() != 1 && devices.iter().any(allows_one_replica) {
            let (resource, count) = (resource.to_owned(), requested.len());
            return Err(AllocateError::TooManyReplicas { resource, count });
        }
        self.wait_until_unused(&requested).await?;

        let names: Vec<_> = devices.iter().map(|device| device.name.clone()).collect();
        let mut granted = shares.clone();
        let mut record = replicas::response_record(&names, &granted);
        let mut built = self.engine.set_up_response(&record).await.map_err(AllocateError::SetUp)?;
        // The kubelet never retries a failed `Allocate`. If the runtime is still restarting after
        // this wait, use its last known CDI setting rather than fail the pod.
        self.runtime.settle().await;
        let can_use_cdi = self.runtime.check().await.is_ok() && built.hook_check.is_ok();
        if !can_use_cdi && devices.iter().any(|device| device.limits.memory == Limit::Enforced) {
            // Only the hook can have a limit on memory set, and only CDI runs the hook.
            for (device, Replicas { limits, .. }) in &mut granted {
                let sharing = self.families.of_device(device).and_then(|family| family.sharing());
                let sharing = sharing.filter(|_| limits.compute != Limit::None);
                if limits.memory == Limit::Enforced {
                    limits.memory = sharing
                        .map(|sharing| sharing.memory_limit_with_compute())
                        .unwrap_or_default();
                }
            }
            record = replicas::response_record(&names, &granted);
            built = self.engine.set_up_response(&record).await.map_err(AllocateError::SetUp)?;
        }
        let mut response = if can_use_cdi {
            response::with_cdi(built.cdi_ids)
        } else {
            response::without_cdi(&built.spec.all_edits(), &self.runtime_root)
        };
        response::mark_as_ours(&mut response, &names, &granted)?;

        // The offer may have changed during the waits. This second check, and not any timer, is
        // what keeps a slow call from taking a device that has since been withdrawn.
        if shares_of(&resolve_ids(&self.devices_of(resource), resource, ids)?) != shares {
            return Err(AllocateError::SharingChanged);
        }
        self.check_offered(&devices)?;
        call.protect_record(&record.uid);
        let stored = self.engine.grant_response(record.clone(), built.spec);
        stored.await.map_err(AllocateError::Record)?;
        // A limit on compute is set up from the ledger, so only now. If that fails, the hook holds
        // the container back until a later attempt succeeds. Without the hook, the pod has to fail.
        if record.holding().any(|grant| grant.compute_shares().is_some()) {
            match self.engine.set_up_response(&record).await {
                Err(error) if !can_use_cdi => return Err(AllocateError::SetUp(error)),
                Err(error) => tracing::warn!(resource, "a container has to wait: {error}"),
                Ok(_) => {}
            }
        }
        Ok(response)
    }

    fn devices_of(&self, resource: &str) -> Vec<Device> {
        list::devices_of(resource, &self.sources.inventory.borrow()).cloned().collect()
    }

    fn check_offered(&self, devices: &[&Device]) -> Result<(), AllocateError> {
        let (availability, serving) = (self.sources.availability(), self.sources.serving.borrow());
        devices.iter().try_for_each(|device| {
            list::check_offered(device, &availability, &serving)
                .map_err(|cause| AllocateError::NotOffered { device: device.name.clone(), cause })
        })
    }

    fn refuse_set(&self, devices: &[&Device]) -> Option<Unsupported> {
        self.families.of_device(&devices.first()?.name)?.refuse_set(devices)
    }

    fn replica_policy(&self, device: &Device) -> ReplicaPolicy {
        let family = self.families.of_device(&device.name);
        let plugin = family.and_then(|family| family.vendor_plugin());
        plugin.map(|plugin| plugin.replica_policy()).unwrap_or_default()
    }

    async fn wait_until_unused(&self, requested: &[Requested<'_>]) -> Result<(), AllocateError> {
        let started = Instant::now();
        loop {
            let in_use = self.tracker.in_use().await;
            let is_taken =
                |request: &&Requested| list::is_among(&in_use, request.device, request.replica);
            let Some(taken) = requested.iter().find(is_taken) else { return Ok(()) };
            if started.elapsed() >= FORCED_DELETION_WAIT {
                return Err(AllocateError::StillInUse { device: taken.device.name.clone() });
            }
            sleep(IN_USE_POLL_INTERVAL).await;
        }
    }
}

/// Returns what each ID stands for, in the order of `devices`.
fn resolve_ids<'a>(
    devices: &'a [Device],
    resource: &str,
    ids: &[String],
) -> Result<Vec<Requested<'a>>, AllocateError> {
    let (mut unknown, mut requested) = (BTreeSet::from_iter(ids), Vec::new());
    for device in devices {
        let matches = replicas::ids(device).into_iter().filter(|(id, _)| unknown.remove(id));
        requested.extend(matches.map(|(_, replica)| Requested { device, replica }));
    }
    match unknown.first() {
        Some(id) => Err(AllocateError::UnknownId { resource: resource.into(), id: (*id).clone() }),
        None => Ok(requested),
    }
}

fn shares_of(requested: &[Requested]) -> Shares {
    let mut shares = Shares::new();
    for Requested { device, replica } in requested {
        if let Some((index, total)) = replica.zip(replicas::count(device)) {
            let no_replicas =
                || Replicas { total, indices: BTreeSet::new(), limits: device.limits };
            shares.entry(device.name.clone()).or_insert_with(no_replicas).indices.insert(index);
        }
    }
    shares
}
