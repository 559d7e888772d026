//! Keeps the device plugin of one resource registered with the kubelet.
//!
//! Three habits of the kubelet shape this:
//!
//! - When any plugin's connection for a resource ends, a kubelet up to 1.36 drops its newest
//!   connection for that resource, even if that is another plugin's. So the endpoint starts over
//!   whenever one of its streams ends, and does not close a socket before then.
//! - A newer kubelet ignores the registration of a socket to which it is already connected. So each
//!   re-registration binds a new socket.
//! - A kubelet that starts deletes every socket, listens, and about a second later admits its pods
//!   again. It may then end a running pod whose IDs it has not heard. Registering a socket that it
//!   has deleted costs ten seconds, so the endpoint binds only once the kubelet has answered.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use polydra_model::describe;
use polydra_proto::device_plugin::RegisterRequest;
use polydra_proto::device_plugin::device_plugin_server::DevicePluginServer;
use polydra_proto::device_plugin::registration_client::RegistrationClient;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::{Channel, Server};

use super::allocate::Allocator;
use super::service::{OPTIONS, Offer, Service};
use crate::state::serving::Serving;
use crate::state::sockets::{SocketFile, remove_dead_sockets};
use crate::state::tasks::blocking;

const KUBELET_SOCKET: &str = "kubelet.sock";
const SOCKET_PREFIX: &str = "polydra.dev-";
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
/// How often the endpoint looks for a kubelet while there is none.
const KUBELET_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How often the endpoint checks that the kubelet has not deleted its socket.
const SOCKET_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// The longest wait for each step of a registration.
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(10);
/// Failures are reported only after this long, because a kubelet that restarts is no fault.
const KUBELET_RESTART_TIME: Duration = Duration::from_secs(10);
/// A vendor's plugin that restarts without end must not use up our file descriptors.
const MAX_SOCKETS: usize = 64;
/// How long a new kubelet may take to admit its pods again. This is a heuristic.
const READMISSION_TIME: Duration = Duration::from_secs(10);

/// The resources whose list the kubelet is reading from us, each with the
/// [`Serving::registration_round`] in which it was registered.
pub type Registrations = BTreeMap<String, u64>;

#[derive(Debug, thiserror::Error)]
#[error("no kubelet listens there")]
struct NoKubelet;

/// The device plugin of one extended resource.
pub struct Endpoint {
    pub resource: String,
    pub socket_dir: PathBuf,
    pub offer: watch::Receiver<Offer>,
    pub serving: watch::Receiver<Serving>,
    pub allocator: Arc<Allocator>,
    /// Why each failing endpoint cannot register, by resource. All endpoints share the map.
    pub failures: watch::Sender<BTreeMap<String, String>>,
    pub registrations: watch::Sender<Registrations>,
}

impl Endpoint {
    /// Runs until the sender of `offer` is dropped.
    pub async fn run(self) {
        let mut offer = self.offer.clone();
        tokio::select! {
            () = self.keep_registered() => {}
            () = async { drop(offer.wait_for(|_| false).await) } => {}
        }
        self.set_registration(None);
        self.set_failure(None);
        tracing::info!(resource = self.resource, "stopped the device plugin");
    }

    async fn keep_registered(&self) {
        let mut failing_since = None;
        loop {
            let outcome = self.serve().await;
            self.set_registration(None);
            let mut pause = RETRY_INTERVAL;
            match outcome {
                Ok(()) => failing_since = None,
                Err(error) => {
                    let since = failing_since.get_or_insert_with(Instant::now);
                    if since.elapsed() >= KUBELET_RESTART_TIME {
                        self.set_failure(Some(describe(error.as_ref())));
                    }
                    if error.is::<NoKubelet>() {
                        pause = KUBELET_POLL_INTERVAL;
                    }
                }
            }
            sleep(pause).await;
        }
    }

    /// Registers once for each registration round, until a `ListAndWatch` stream ends.
    async fn serve(&self) -> Result<()> {
        let socket_dir = self.socket_dir.clone();
        blocking(move || remove_dead_sockets(&socket_dir, SOCKET_PREFIX)).await;
        let (_is_open, closed) = watch::channel(());
        let stream_ended = Arc::new(Notify::new());
        let mut socket_files = Vec::new();
        let mut servers = JoinSet::new();
        let mut offer = self.offer.clone();
        let cannot_register =
            || format!("cannot register {} at {}", self.resource, self.kubelet_socket().display());
        while socket_files.len() < MAX_SOCKETS {
            let kubelet = polydra_proto::connect(&self.kubelet_socket()).await;
            let kubelet = kubelet.context(NoKubelet).with_context(cannot_register)?;
            let round = offer.borrow().registration_round;
            let name = format!("{SOCKET_PREFIX}{:08x}.sock", RandomState::new().hash_one(()) >> 32);
            let path = self.socket_dir.join(&name);
            let (socket_file, listener) = SocketFile::bind(&path).await?;
            socket_files.push(socket_file);
            let kubelet_socket = self.kubelet_socket();
            let kubelet_age = blocking(move || age_of(&kubelet_socket)).await;
            let stream_began = Arc::new(Notify::new());
            let service = Service {
                resource: self.resource.clone(),
                offer: self.offer.clone(),
                serving: self.serving.clone(),
                allocator: self.allocator.clone(),
                closed: closed.clone(),
                stream_began: stream_began.clone(),
                stream_ended: stream_ended.clone(),
                readmission_ends: Instant::now() + READMISSION_TIME.saturating_sub(kubelet_age),
            };
            let server = Server::builder().add_service(DevicePluginServer::new(service));
            // Only a server that has a shutdown signal closes its connections when it is dropped.
            servers.spawn(server.serve_with_incoming_shutdown(
                UnixListenerStream::new(listener),
                std::future::pending(),
            ));

            self.register(kubelet, &name, &stream_began).await.with_context(cannot_register)?;
            self.set_registration(Some(round));
            self.set_failure(None);
            tracing::info!(resource = self.resource, "registered the device plugin");
            let next_round =
                async { offer.wait_for(|offer| offer.registration_round != round).await.is_ok() };
            tokio::select! {
                biased;
                () = stream_ended.notified() => break,
                () = wait_until_unlinked(&path) => break,
                Some(outcome) = servers.join_next() => {
                    outcome??;
                    bail!("the server of {} has stopped", self.resource);
                }
                is_wanted = next_round => if !is_wanted {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Returns only once the kubelet has asked for our list, because until then it still uses the
    /// list of the previous plugin.
    async fn register(
        &self,
        kubelet: Channel,
        socket_name: &str,
        stream_began: &Notify,
    ) -> Result<()> {
        let request = RegisterRequest {
            version: "v1beta1".into(),
            endpoint: socket_name.into(),
            resource_name: self.resource.clone(),
            options: Some(OPTIONS),
        };
        timeout(REGISTRATION_TIMEOUT, RegistrationClient::new(kubelet).register(request)).await??;
        let listed = timeout(REGISTRATION_TIMEOUT, stream_began.notified()).await;
        listed.context("it does not ask for the devices")
    }

    fn kubelet_socket(&self) -> PathBuf {
        self.socket_dir.join(KUBELET_SOCKET)
    }

    fn set_registration(&self, round: Option<u64>) {
        self.registrations.send_modify(|registrations| {
            registrations.remove(&self.resource);
            registrations.extend(round.map(|round| (self.resource.clone(), round)));
        });
    }

    fn set_failure(&self, failure: Option<String>) {
        self.failures.send_if_modified(|failures| match failure {
            Some(cause) => failures.insert(self.resource.clone(), cause.clone()) != Some(cause),
            None => failures.remove(&self.resource).is_some(),
        });
    }
}

/// Returns how long ago the socket was made, or zero if that is unknown. It blocks.
fn age_of(socket: &Path) -> Duration {
    let made = socket.metadata().and_then(|metadata| metadata.modified());
    made.map_or(Duration::ZERO, |made| made.elapsed().unwrap_or_default())
}

async fn wait_until_unlinked(socket: &Path) {
    loop {
        let socket = socket.to_owned();
        if !blocking(move || socket.exists()).await {
            return;
        }
        sleep(SOCKET_CHECK_INTERVAL).await;
    }
}
