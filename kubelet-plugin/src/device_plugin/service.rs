//! The `DevicePlugin` gRPC service that the kubelet calls on one socket.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;

use futures::{Stream, stream};
use polydra_model::describe;
use polydra_proto::device_plugin::device_plugin_server::DevicePlugin;
use polydra_proto::device_plugin::{
    AllocateRequest, AllocateResponse, ContainerPreferredAllocationResponse, Device,
    DevicePluginOptions, Empty, ListAndWatchResponse, PreferredAllocationRequest,
    PreferredAllocationResponse,
};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};
use tonic::{Request, Response, Status};

use super::allocate::Allocator;
use super::list;
use crate::state::operations::Operation;
use crate::state::serving::Serving;

/// The optional calls that the plugin asks the kubelet to make.
pub const OPTIONS: DevicePluginOptions =
    DevicePluginOptions { pre_start_required: false, get_preferred_allocation_available: true };

/// What one resource's endpoint should tell the kubelet.
#[derive(Clone, PartialEq)]
pub struct Offer {
    pub devices: Vec<Device>,
    /// See [`Serving::registration_round`].
    pub registration_round: u64,
}

/// The service of one resource.
pub struct Service {
    pub resource: String,
    pub offer: watch::Receiver<Offer>,
    pub serving: watch::Receiver<Serving>,
    pub allocator: Arc<Allocator>,
    /// Every `ListAndWatch` stream ends when this channel's sender is dropped.
    pub closed: watch::Receiver<()>,
    pub stream_began: Arc<Notify>,
    pub stream_ended: Arc<Notify>,
    /// Until this time, a kubelet that has just started may be admitting its pods again.
    pub readmission_ends: Instant,
}

/// The state of one `ListAndWatch` stream.
struct ListStream {
    offer: watch::Receiver<Offer>,
    closed: watch::Receiver<()>,
    /// The assigned IDs, which are listed as healthy until `readmission_ends`.
    ///
    /// A new kubelet may take a container that has ever restarted for a stopped one, and then ends
    /// its pod unless its IDs are healthy. `Allocate` still refuses these IDs to another pod.
    readmitted_ids: Option<BTreeSet<String>>,
    readmission_ends: Instant,
    ended: Arc<Notify>,
}

impl ListStream {
    /// Waits for the next list. Returns `None` when the stream should end.
    async fn next(&mut self) -> Option<ListAndWatchResponse> {
        tokio::select! {
            _ = self.closed.changed() => return None,
            changed = self.offer.changed() => changed.ok()?,
            () = sleep_until(self.readmission_ends), if self.readmitted_ids.is_some() => {
                self.readmitted_ids = None;
            }
        }
        let mut devices = self.offer.borrow().devices.clone();
        for device in &mut devices {
            if self.readmitted_ids.as_ref().is_some_and(|ids| ids.contains(&device.id)) {
                device.health = list::HEALTHY.into();
            }
        }
        Some(ListAndWatchResponse { devices })
    }
}

impl Drop for ListStream {
    fn drop(&mut self) {
        self.ended.notify_one();
    }
}

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl DevicePlugin for Service {
    type ListAndWatchStream =
        Pin<Box<dyn Stream<Item = Result<ListAndWatchResponse, Status>> + Send>>;

    async fn get_device_plugin_options(&self, _: Request<Empty>) -> Reply<DevicePluginOptions> {
        Ok(Response::new(OPTIONS))
    }

    async fn list_and_watch(&self, _: Request<Empty>) -> Reply<Self::ListAndWatchStream> {
        self.stream_began.notify_one();
        let mut offer = self.offer.clone();
        offer.mark_changed();
        let assigned = self.serving.borrow().assigned.get(&self.resource).cloned();
        let lists = ListStream {
            offer,
            closed: self.closed.clone(),
            readmitted_ids: assigned.filter(|_| Instant::now() < self.readmission_ends),
            readmission_ends: self.readmission_ends,
            ended: self.stream_ended.clone(),
        };
        let lists =
            stream::unfold(lists, |mut lists| async { Some((Ok(lists.next().await?), lists)) });
        Ok(Response::new(Box::pin(lists)))
    }

    /// An error would fail the pod, so this returns no IDs when it has no preference.
    async fn get_preferred_allocation(
        &self,
        request: Request<PreferredAllocationRequest>,
    ) -> Reply<PreferredAllocationResponse> {
        let mut container_responses = Vec::new();
        for container in request.into_inner().container_requests {
            let device_ids = self.allocator.prefer(&self.resource, &container).await;
            container_responses.push(ContainerPreferredAllocationResponse { device_ids });
        }
        Ok(Response::new(PreferredAllocationResponse { container_responses }))
    }

    async fn allocate(&self, request: Request<AllocateRequest>) -> Reply<AllocateResponse> {
        let (resource, mut container_responses) = (&self.resource, Vec::new());
        for container in request.into_inner().container_requests {
            let ids = container.device_ids;
            let outcome = Operation::Allocate.time(self.allocator.allocate(resource, &ids)).await;
            let response = outcome.map_err(|error| {
                let error = describe(&error);
                tracing::warn!(resource, ?ids, error, "cannot allocate");
                Status::failed_precondition(error)
            })?;
            tracing::info!(resource, ?ids, "allocated");
            container_responses.push(response);
        }
        Ok(Response::new(AllocateResponse { container_responses }))
    }
}
