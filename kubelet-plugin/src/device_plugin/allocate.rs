//! Gives a container its devices, through the same ledger and edits as a claim's.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use polydra_api::node_status::Mode;
use polydra_model::Device;
use polydra_proto::device_plugin::{
    CdiDevice, ContainerAllocateResponse, ContainerPreferredAllocationRequest,
};
use tokio::time::{Instant, sleep};

use super::{API_VARIABLE, DEVICES_ANNOTATION, list, plain, prefer};
use crate::holding::Surveyor;
use crate::ledger::Record;
use crate::prepare::Preparer;

/// For a pod that was deleted by force to stop. A refusal fails the new pod for good, but the
/// kubelet admits no other while it waits.
const LINGER: Duration = Duration::from_secs(8);

pub struct Allocator {
    pub preparer: Arc<Preparer>,
    pub surveyor: Arc<Surveyor>,
}

impl Allocator {
    pub async fn prefer(
        &self,
        resource: &str,
        request: &ContainerPreferredAllocationRequest,
    ) -> Vec<String> {
        let in_use = self.in_use().await;
        let mut devices = self.devices(resource);
        let is_among = |ids: &[String], device: &Device| ids.iter().any(|id| id == id_of(device));
        let is_required = |device: &Device| is_among(&request.must_include_device_ids, device);
        devices.retain(|device| {
            is_required(device)
                || (is_among(&request.available_device_ids, device)
                    && !in_use.contains(&device.name))
        });
        let size = usize::try_from(request.allocation_size).unwrap_or(0);
        let is_refused = |set: &[&Device]| self.refuse_set(set).is_some();
        let best = prefer::best_set(&Vec::from_iter(&devices), size, is_required, is_refused);
        best.into_iter().map(|device| id_of(device).to_owned()).collect()
    }

    /// An ID may come again, as for an init container and then a main one.
    pub async fn allocate(
        &self,
        resource: &str,
        ids: &[String],
    ) -> Result<ContainerAllocateResponse> {
        ensure!(!ids.is_empty(), "the kubelet asked for no device");
        let all = self.devices(resource);
        if let Some(id) = ids.iter().find(|id| !all.iter().any(|device| id_of(device) == *id)) {
            bail!("{resource} has no device {id} on this node");
        }
        let devices: Vec<_> =
            all.iter().filter(|device| ids.iter().any(|id| id == id_of(device))).collect();
        self.check_offered(&devices)?;
        if let Some(refusal) = self.refuse_set(&devices) {
            bail!(refusal);
        }
        self.await_unused(&devices).await?;

        let names: Vec<_> = devices.iter().map(|device| device.name.clone()).collect();
        let record = Record::of_answer(&names);
        let inventory = self.preparer.sources.inventory.borrow().clone();
        let (spec, cdi_ids) = self.preparer.build(&record, inventory).await?;
        // A refusal is for good, so if it takes longer, what it last said must do.
        self.preparer.runtime.settle().await;
        let mut answer = if self.preparer.runtime.check().await.is_ok() {
            let cdi_ids = BTreeSet::from_iter(cdi_ids.into_iter().flatten());
            let cdi_devices = cdi_ids.into_iter().map(|name| CdiDevice { name }).collect();
            ContainerAllocateResponse { cdi_devices, ..ContainerAllocateResponse::default() }
        } else {
            plain::answer(&spec.all_edits(), self.preparer.builder.runtime_root())
        };
        answer.annotations.insert(DEVICES_ANNOTATION.into(), names.join(","));
        answer.envs.insert(API_VARIABLE.into(), Mode::DevicePlugin.as_str().into());

        // The waits above may have outlasted the offer.
        self.check_offered(&devices)?;
        self.surveyor.expect(&record.uid);
        self.preparer.commit(record, spec, None).await.context("cannot record the devices")?;
        Ok(answer)
    }

    fn devices(&self, resource: &str) -> Vec<Device> {
        let inventory = self.preparer.sources.inventory.borrow();
        let is_listed =
            |device: &&Device| device.listing.as_ref().is_some_and(|own| own.resource == resource);
        inventory.devices().filter(is_listed).cloned().collect()
    }

    fn check_offered(&self, devices: &[&Device]) -> Result<()> {
        let sources = &self.preparer.sources;
        let serving = sources.serving.borrow().clone();
        for device in devices {
            if let Some(cause) = list::lasting_refusal(device, sources, &serving) {
                bail!("device {} is not offered: {cause}", device.name);
            }
        }
        Ok(())
    }

    fn refuse_set(&self, devices: &[&Device]) -> Option<String> {
        self.preparer.builder.families().of_device(&devices.first()?.name)?.refuse_set(devices)
    }

    /// As of now if the witnesses answer, or else as of the last survey.
    async fn in_use(&self) -> BTreeSet<String> {
        match self.surveyor.glance().await {
            Ok(survey) => survey.in_use().into_iter().cloned().collect(),
            Err(_) => self.preparer.sources.serving.borrow().hidden.clone(),
        }
    }

    async fn await_unused(&self, devices: &[&Device]) -> Result<()> {
        let started = Instant::now();
        loop {
            let in_use = self.in_use().await;
            let Some(device) = devices.iter().find(|device| in_use.contains(&device.name)) else {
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

fn id_of(device: &Device) -> &str {
    device.listing.as_ref().map_or("", |listing| &listing.id)
}
