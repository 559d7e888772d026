//! One resource's socket, kept registered.
//!
//! When any connection for a resource ends, the kubelet drops the newest one, whoever's that is. So
//! the end of a stream is always a reason to start over, and never too soon.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{Stream, stream};
use polydra_model::describe;
use polydra_proto::device_plugin::device_plugin_server::{DevicePlugin, DevicePluginServer};
use polydra_proto::device_plugin::registration_client::RegistrationClient;
use polydra_proto::device_plugin::*;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use super::{Allocator, list};
use crate::kubelet::{SocketFile, remove_dead_sockets};

const SOCKET_PREFIX: &str = "polydra.dev-";
const RETRY: Duration = Duration::from_millis(200);
const DEADLINE: Duration = Duration::from_secs(10);
/// How long a new kubelet may take to admit its pods again.
const READMISSION: Duration = Duration::from_secs(10);
const OPTIONS: DevicePluginOptions =
    DevicePluginOptions { pre_start_required: false, get_preferred_allocation_available: true };

#[derive(Clone, PartialEq)]
pub struct Wanted {
    pub devices: Vec<Device>,
    /// Rises whenever another plugin may have registered the name.
    pub retakes: u64,
}

pub struct Endpoint {
    pub resource: String,
    pub dir: PathBuf,
    pub wanted: watch::Receiver<Wanted>,
    pub allocator: Arc<Allocator>,
    /// By resource.
    pub failures: watch::Sender<BTreeMap<String, String>>,
}

impl Endpoint {
    /// Until nothing is wanted of it.
    pub async fn run(self) {
        let keep_registered = async {
            let mut failing_since = None;
            loop {
                match self.serve().await {
                    Ok(()) => failing_since = None,
                    // A kubelet that restarts is no fault.
                    Err(_)
                        if failing_since.get_or_insert_with(Instant::now).elapsed() < DEADLINE => {}
                    Err(error) => self.report(Some(describe(error.as_ref()))),
                }
                sleep(RETRY).await;
            }
        };
        let mut wanted = self.wanted.clone();
        tokio::select! {
            () = keep_registered => {}
            () = async { drop(wanted.wait_for(|_| false).await) } => {}
        }
        self.report(None);
        tracing::info!(resource = self.resource, "stopped the device plugin");
    }

    /// One registration, from start to end.
    async fn serve(&self) -> Result<()> {
        remove_dead_sockets(&self.dir, SOCKET_PREFIX);
        let name = format!("{SOCKET_PREFIX}{:08x}.sock", RandomState::new().hash_one(()) >> 32);
        let path = self.dir.join(&name);
        let (_file, listener) = SocketFile::bind(&path)?;
        let (_open, closed) = watch::channel(());
        let ended = Arc::new(Notify::new());
        let service = Service {
            resource: self.resource.clone(),
            wanted: self.wanted.clone(),
            allocator: self.allocator.clone(),
            closed: closed.clone(),
            ended: ended.clone(),
            readmits_until: Instant::now() + READMISSION.saturating_sub(self.kubelet_age()),
        };
        let mut closed = closed;
        let server = Server::builder().add_service(DevicePluginServer::new(service));
        tokio::spawn(
            server.serve_with_incoming_shutdown(UnixListenerStream::new(listener), async move {
                drop(closed.changed().await)
            }),
        );

        let mut wanted = self.wanted.clone();
        loop {
            let retakes = wanted.borrow().retakes;
            self.register(&name).await.with_context(|| {
                let socket = self.dir.join("kubelet.sock");
                format!("cannot register {} at {}", self.resource, socket.display())
            })?;
            self.report(None);
            tracing::info!(resource = self.resource, "registered the device plugin");
            tokio::select! {
                () = ended.notified() => return Ok(()),
                () = unlinked(&path) => return Ok(()),
                is_open = async { wanted.wait_for(|now| now.retakes != retakes).await.is_ok() } => if !is_open {
                    return Ok(());
                }
            }
        }
    }

    fn kubelet_age(&self) -> Duration {
        let made = self.dir.join("kubelet.sock").metadata().and_then(|socket| socket.modified());
        made.map_or(Duration::ZERO, |made| made.elapsed().unwrap_or_default())
    }

    async fn register(&self, endpoint: &str) -> Result<()> {
        let request = RegisterRequest {
            version: "v1beta1".into(),
            endpoint: endpoint.into(),
            resource_name: self.resource.clone(),
            options: Some(OPTIONS),
        };
        let channel = polydra_proto::connect(&self.dir.join("kubelet.sock")).await?;
        timeout(DEADLINE, RegistrationClient::new(channel).register(request)).await??;
        Ok(())
    }

    fn report(&self, failure: Option<String>) {
        self.failures.send_if_modified(|all| match failure {
            Some(failure) => all.insert(self.resource.clone(), failure.clone()) != Some(failure),
            None => all.remove(&self.resource).is_some(),
        });
    }
}

async fn unlinked(path: &Path) {
    while path.exists() {
        sleep(Duration::from_secs(5)).await;
    }
}

struct Service {
    resource: String,
    wanted: watch::Receiver<Wanted>,
    allocator: Arc<Allocator>,
    closed: watch::Receiver<()>,
    ended: Arc<Notify>,
    readmits_until: Instant,
}

struct NotifyOnDrop(Arc<Notify>);

impl Drop for NotifyOnDrop {
    fn drop(&mut self) {
        self.0.notify_one();
    }
}

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl DevicePlugin for Service {
    type ListAndWatchStream =
        Pin<Box<dyn Stream<Item = Result<ListAndWatchResponse, Status>> + Send>>;

    async fn get_device_plugin_options(&self, _: Request<Empty>) -> Answer<DevicePluginOptions> {
        Ok(Response::new(OPTIONS))
    }

    async fn list_and_watch(&self, _: Request<Empty>) -> Answer<Self::ListAndWatchStream> {
        let mut wanted = self.wanted.clone();
        wanted.mark_changed();
        let assigned =
            self.allocator.preparer.sources.serving.borrow().assigned.get(&self.resource).cloned();
        // A new kubelet may take a container that has ever restarted for a stopped one, and then
        // ends its pod unless its IDs are healthy. Allocate still refuses them.
        let until = self.readmits_until;
        let vouched = assigned.filter(|_| Instant::now() < until);
        let start = (wanted, self.closed.clone(), vouched, NotifyOnDrop(self.ended.clone()));
        let lists =
            stream::unfold(start, move |(mut wanted, mut closed, mut vouched, end)| async move {
                tokio::select! {
                    _ = closed.changed() => return None,
                    changed = wanted.changed() => changed.ok()?,
                    () = sleep_until(until), if vouched.is_some() => vouched = None,
                }
                let mut devices = wanted.borrow().devices.clone();
                for device in &mut devices {
                    if vouched.as_ref().is_some_and(|ids| ids.contains(&device.id)) {
                        device.health = list::HEALTHY.into();
                    }
                }
                Some((Ok(ListAndWatchResponse { devices }), (wanted, closed, vouched, end)))
            });
        Ok(Response::new(Box::pin(lists)))
    }

    /// An error would fail the pod, so with no advice this gives none.
    async fn get_preferred_allocation(
        &self,
        request: Request<PreferredAllocationRequest>,
    ) -> Answer<PreferredAllocationResponse> {
        let mut container_responses = Vec::new();
        for request in request.into_inner().container_requests {
            let device_ids = self.allocator.prefer(&self.resource, &request).await;
            container_responses.push(ContainerPreferredAllocationResponse { device_ids });
        }
        Ok(Response::new(PreferredAllocationResponse { container_responses }))
    }

    async fn allocate(&self, request: Request<AllocateRequest>) -> Answer<AllocateResponse> {
        let (resource, mut container_responses) = (&self.resource, Vec::new());
        for ContainerAllocateRequest { device_ids: ids } in request.into_inner().container_requests
        {
            let answer = self.allocator.allocate(resource, &ids);
            let answer =
                crate::metrics::Operation::Allocate.time(answer).await.map_err(|error| {
                    let error = describe(error.as_ref());
                    tracing::warn!(resource, ?ids, error, "cannot allocate");
                    Status::failed_precondition(error)
                })?;
            tracing::info!(resource, ?ids, "allocated");
            container_responses.push(answer);
        }
        Ok(Response::new(AllocateResponse { container_responses }))
    }
}
