//! Gives a container its devices, through the same ledger and edits as a claim's.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use polydra_api::node_status::Mode;
use polydra_model::{Device, ReplicaPolicy};
use polydra_proto::device_plugin::{
    CdiDevice, ContainerAllocateResponse, ContainerPreferredAllocationRequest,
};
use tokio::time::{Instant, sleep};

use super::spread::{self, Choice};
use super::{API_VARIABLE, DEVICES_ANNOTATION, REPLICAS_ANNOTATION, list, plain, prefer};
use crate::device_plugin::holding::Surveyor;
use crate::engine::Engine;
use crate::engine::cdi::BuiltSpec;
use crate::engine::runtime::Runtime;
use crate::state::sources::Sources;
use polydra_ledger::replicas::{self, Replicas, Shares};

/// For a pod that was deleted by force to stop. A refusal fails the new pod for good, but the
/// kubelet admits no other while it waits.
const LINGER: Duration = Duration::from_secs(8);

/// What an ID stands for: a device, or this replica of it.
type Asked<'a> = (&'a Device, Option<u32>);

pub struct Allocator {
    pub engine: Arc<Engine>,
    pub runtime: Arc<Runtime>,
    pub runtime_root: std::path::PathBuf,
    pub sources: Sources,
    pub families: polydra_families::Families,
    pub surveyor: Arc<Surveyor>,
}

impl Allocator {
    pub async fn prefer(
        &self,
        resource: &str,
        request: &ContainerPreferredAllocationRequest,
    ) -> Vec<String> {
        let (in_use, devices) = (self.surveyor.in_use().await, self.devices(resource));
        let available = BTreeSet::from_iter(&request.available_device_ids);
        let choices = devices.iter().map(|device| {
            let ids = replicas::ids(device);
            let mut choice = Choice { device, total: ids.len(), required: vec![], free: vec![] };
            for (id, replica) in ids {
                if request.must_include_device_ids.contains(&id) {
                    choice.required.push(id);
                } else if available.contains(&id) && !list::is_among(&in_use, device, replica) {
                    choice.free.push(id);
                }
            }
            choice
        });
        let choices: Vec<_> =
            choices.filter(|own| !own.required.is_empty() || !own.free.is_empty()).collect();
        let size = usize::try_from(request.allocation_size).unwrap_or(0);
        if let Some(shared) = choices.iter().find(|choice| choice.total > 1) {
            let packs = self.policy(shared.device).packs;
            return spread::best_ids(choices, size, packs);
        }
        let is_required = |device: &Device| {
            choices.iter().any(|own| own.device.name == device.name && !own.required.is_empty())
        };
        let is_refused = |set: &[&Device]| self.refuse_set(set).is_some();
        let devices: Vec<_> = choices.iter().map(|choice| choice.device).collect();
        let best = prefer::best_set(&devices, size, is_required, is_refused);
        best.into_iter().flat_map(replicas::ids).map(|(id, _)| id).collect()
    }

    /// An ID may come again, as for an init container and then a main one.
    pub async fn allocate(
        &self,
        resource: &str,
        ids: &[String],
    ) -> Result<ContainerAllocateResponse> {
        ensure!(!ids.is_empty(), "the kubelet asked for no device");
        let call = self.surveyor.answers.begin_call();
        let all = self.devices(resource);
        let asked = find(&all, resource, ids)?;
        let mut devices: Vec<_> = asked.iter().map(|(device, _)| *device).collect();
        devices.dedup_by_key(|device| &device.name);
        let shares = shares(&asked);
        self.check_offered(&devices)?;
        if let Some(refusal) = self.refuse_set(&devices) {
            bail!(refusal);
        }
        let is_limited =
            |own: &&Device| shares.contains_key(&own.name) && self.policy(own).one_per_container;
        ensure!(
            asked.len() == 1 || !devices.iter().any(is_limited),
            "the node's config lets a container have only 1 of {resource}, which is shared, and \
             not {}",
            asked.len()
        );
        self.await_unused(&asked).await?;

        let names: Vec<_> = devices.iter().map(|device| device.name.clone()).collect();
        let record = replicas::response_record(&names, &shares);
        let BuiltSpec { spec, cdi_ids, hook_check } = self.engine.set_up(&record).await?;
        // A refusal is for good, so if it takes longer, what it last said must do.
        self.runtime.settle().await;
        let mut answer = if self.runtime.check().await.is_ok() && hook_check.is_ok() {
            let cdi_ids = BTreeSet::from_iter(cdi_ids.into_iter().flatten());
            let cdi_devices = cdi_ids.into_iter().map(|name| CdiDevice { name }).collect();
            ContainerAllocateResponse { cdi_devices, ..ContainerAllocateResponse::default() }
        } else {
            plain::answer(&spec.all_edits(), &self.runtime_root)
        };
        answer.annotations.insert(DEVICES_ANNOTATION.into(), names.join(","));
        answer.envs.insert(API_VARIABLE.into(), Mode::DevicePlugin.as_str().into());
        if !shares.is_empty() {
            answer.annotations.insert(REPLICAS_ANNOTATION.into(), serde_json::to_string(&shares)?);
        }

        // The waits above may have outlasted the offer.
        let is_as_listed = self::shares(&find(&self.devices(resource), resource, ids)?) == shares;
        ensure!(is_as_listed, "the node's sharing config has just changed");
        self.check_offered(&devices)?;
        call.expect(&record.uid);
        self.engine.grant_response(record, spec).await.context("cannot record the devices")?;
        Ok(answer)
    }

    fn devices(&self, resource: &str) -> Vec<Device> {
        let inventory = self.sources.inventory.borrow();
        let is_listed =
            |device: &&Device| device.listing.as_ref().is_some_and(|own| own.resource == resource);
        inventory.devices().filter(is_listed).cloned().collect()
    }

    fn check_offered(&self, devices: &[&Device]) -> Result<()> {
        let sources = &self.sources;
        let serving = sources.serving.borrow().clone();
        for device in devices {
            if let Some(cause) = list::lasting_refusal(device, sources, &serving) {
                bail!("device {} is not offered: {cause}", device.name);
            }
        }
        Ok(())
    }

    fn refuse_set(&self, devices: &[&Device]) -> Option<polydra_model::Unsupported> {
        self.families.of_device(&devices.first()?.name)?.refuse_set(devices)
    }

    fn policy(&self, device: &Device) -> ReplicaPolicy {
        let family = self.families.of_device(&device.name);
        family
            .and_then(|family| family.vendor_plugin())
            .map(|plugin| plugin.replica_policy())
            .unwrap_or_default()
    }

    async fn await_unused(&self, asked: &[Asked<'_>]) -> Result<()> {
        let started = Instant::now();
        loop {
            let in_use = self.surveyor.in_use().await;
            let is_taken = |(device, replica): &&Asked| list::is_among(&in_use, device, *replica);
            let Some((device, _)) = asked.iter().find(is_taken) else {
                return Ok(());
            };
            ensure!(
                started.elapsed() < LINGER,
                "device {} is still in another pod, which the kubelet no longer counts",
                device.name
            );
            sleep(Duration::from_millis(250)).await;
        }
    }
}

/// In the order of `devices`.
fn find<'a>(devices: &'a [Device], resource: &str, ids: &[String]) -> Result<Vec<Asked<'a>>> {
    let (mut unknown, mut found) = (BTreeSet::from_iter(ids), Vec::new());
    for device in devices {
        let asked = replicas::ids(device).into_iter().filter(|(id, _)| unknown.remove(id));
        found.extend(asked.map(|(_, replica)| (device, replica)));
    }
    match unknown.first() {
        Some(id) => bail!("{resource} has no device {id} on this node"),
        None => Ok(found),
    }
}

fn shares(asked: &[Asked]) -> Shares {
    let mut shares = Shares::new();
    for (device, replica) in asked {
        if let Some((index, total)) = replica.zip(replicas::count(device)) {
            let none = || Replicas { total, indices: BTreeSet::new() };
            shares.entry(device.name.clone()).or_insert_with(none).indices.insert(index);
        }
    }
    shares
}
