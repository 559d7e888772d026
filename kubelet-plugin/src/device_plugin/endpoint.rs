//! One resource's socket, kept registered.
//!
//! When any connection for a resource ends, a kubelet up to 1.36 drops the newest one, whoever's that
//! is. So the end of a stream is always a reason to start over, and never too soon.
//!
//! A newer kubelet ignores the registration of a socket that it has connected already. So each
//! retake binds a new socket, and the earlier ones stay open for the older kubelet's sake.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{Stream, stream};
use polydra_model::describe;
use polydra_proto::device_plugin::device_plugin_server::{DevicePlugin, DevicePluginServer};
use polydra_proto::device_plugin::registration_client::RegistrationClient;
use polydra_proto::device_plugin::*;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use super::{Allocator, list};
use crate::state::sockets::{SocketFile, remove_dead_sockets};

const SOCKET_PREFIX: &str = "polydra.dev-";
const RETRY: Duration = Duration::from_millis(200);
const DEADLINE: Duration = Duration::from_secs(10);
/// A rival that restarts without end must not use up our file descriptors.
const MOST_SOCKETS: usize = 64;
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
    pub registered: watch::Sender<Registered>,
}

/// For each resource whose list the kubelet is reading, the [`Wanted::retakes`] that it has seen.
pub type Registered = BTreeMap<String, u64>;

impl Endpoint {
    /// Until nothing is wanted of it.
    pub async fn run(self) {
        let keep_registered = async {
            let mut failing_since = None;
            loop {
                let outcome = self.serve().await;
                self.set_registered(None);
                match outcome {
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
        self.set_registered(None);
        self.report(None);
        tracing::info!(resource = self.resource, "stopped the device plugin");
    }

    /// Registers, and again for each retake, until a stream ends.
    async fn serve(&self) -> Result<()> {
        remove_dead_sockets(&self.dir, SOCKET_PREFIX);
        let (_open, closed) = watch::channel(());
        let ended = Arc::new(Notify::new());
        let (mut files, mut servers, mut wanted) =
            (Vec::new(), JoinSet::new(), self.wanted.clone());
        while files.len() < MOST_SOCKETS {
            let retakes = wanted.borrow().retakes;
            let name = format!("{SOCKET_PREFIX}{:08x}.sock", RandomState::new().hash_one(()) >> 32);
            let path = self.dir.join(&name);
            let (file, listener) = SocketFile::bind(&path).await?;
            files.push(file);
            let began = Arc::new(Notify::new());
            let service = Service {
                resource: self.resource.clone(),
                wanted: self.wanted.clone(),
                allocator: self.allocator.clone(),
                closed: closed.clone(),
                began: began.clone(),
                ended: ended.clone(),
                readmits_until: Instant::now() + READMISSION.saturating_sub(self.kubelet_age()),
            };
            let server = Server::builder().add_service(DevicePluginServer::new(service));
            // With a shutdown signal, a server that is dropped also closes its connections.
            servers.spawn(server.serve_with_incoming_shutdown(
                UnixListenerStream::new(listener),
                std::future::pending(),
            ));

            self.register(&name, &began).await.with_context(|| {
                let socket = self.dir.join("kubelet.sock");
                format!("cannot register {} at {}", self.resource, socket.display())
            })?;
            self.set_registered(Some(retakes));
            self.report(None);
            tracing::info!(resource = self.resource, "registered the device plugin");
            tokio::select! {
                biased;
                () = ended.notified() => break,
                () = unlinked(&path) => break,
                Some(outcome) = servers.join_next() => {
                    outcome??;
                    bail!("the server of {} has stopped", self.resource);
                }
                is_open = async { wanted.wait_for(|now| now.retakes != retakes).await.is_ok() } => if !is_open {
                    break;
                }
            }
        }
        Ok(())
    }

    fn set_registered(&self, retakes: Option<u64>) {
        self.registered.send_modify(|all| {
            all.remove(&self.resource);
            all.extend(retakes.map(|retakes| (self.resource.clone(), retakes)));
        });
    }

    fn kubelet_age(&self) -> Duration {
        let made = self.dir.join("kubelet.sock").metadata().and_then(|socket| socket.modified());
        made.map_or(Duration::ZERO, |made| made.elapsed().unwrap_or_default())
    }

    /// Until the kubelet has asked for the list, it still has the last plugin's.
    async fn register(&self, endpoint: &str, list_began: &Notify) -> Result<()> {
        let request = RegisterRequest {
            version: "v1beta1".into(),
            endpoint: endpoint.into(),
            resource_name: self.resource.clone(),
            options: Some(OPTIONS),
        };
        let channel = polydra_proto::connect(&self.dir.join("kubelet.sock")).await?;
        timeout(DEADLINE, RegistrationClient::new(channel).register(request)).await??;
        timeout(DEADLINE, list_began.notified()).await.context("it does not ask for the devices")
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
    began: Arc<Notify>,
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
        self.began.notify_one();
        let mut wanted = self.wanted.clone();
        wanted.mark_changed();
        let assigned =
            self.allocator.sources.serving.borrow().assigned.get(&self.resource).cloned();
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
            let answer = crate::state::operations::Operation::Allocate.time(answer).await.map_err(
                |error| {
                    let error = describe(error.as_ref());
                    tracing::warn!(resource, ?ids, error, "cannot allocate");
                    Status::failed_precondition(error)
                },
            )?;
            tracing::info!(resource, ?ids, "allocated");
            container_responses.push(answer);
        }
        Ok(Response::new(AllocateResponse { container_responses }))
    }
}
