//! The kubelet's side: sockets, registration, the DRA service and the health stream.

mod health;
pub mod kubelet_gate;
pub mod publish;
mod registration;
mod service;
mod sockets;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use polydra_proto::dra::{v1, v1beta1};
use polydra_proto::health::v1::dra_resource_health_server::DraResourceHealthServer;
use polydra_proto::health::v1alpha1::dra_resource_health_server::DraResourceHealthServer as AlphaHealthServer;
use polydra_proto::registration::registration_server::RegistrationServer;
use tokio::sync::watch;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;
use tonic::transport::server::Router;

pub use sockets::{SocketFile, Sockets, is_listening, remove_dead_sockets};

use crate::engine::prepare::Preparer;
use crate::state::checks::Checks;
use crate::state::tasks::Tasks;

const DRAIN_DEADLINE: Duration = Duration::from_secs(5);

pub struct Plugin {
    /// Registration first, which is the order in which they are unlinked.
    files: [SocketFile; 2],
    stopping: watch::Sender<()>,
}

impl Plugin {
    pub fn start(
        sockets: Sockets,
        preparer: Arc<Preparer>,
        checks: Arc<Checks>,
        tasks: &mut Tasks,
    ) -> Result<Self> {
        sockets.remove_abandoned();
        let stopping = watch::Sender::new(());
        let mut serve = |path, router: Router| {
            let (file, listener) = SocketFile::bind(path)?;
            let (mut stop, draining) = (stopping.subscribe(), stopping.subscribe());
            let server = router
                .serve_with_incoming_shutdown(UnixListenerStream::new(listener), async move {
                    drop(stop.changed().await)
                });
            // A task of its own, so that calls in flight can end after the agent's other tasks have.
            let server = tokio::spawn(async move {
                let _until_drained = draining;
                server.await
            });
            tasks.spawn("DRA gRPC server", async {
                server.await?.context("the gRPC server failed")
            });
            anyhow::Ok(file)
        };

        // The kubelet dials the DRA socket as soon as it sees the other.
        let health = Arc::new(health::Service {
            sources: preparer.sources.clone(),
            stopping: stopping.subscribe(),
        });
        let service = Arc::new(service::Service(preparer));
        let routes = Server::builder()
            .add_service(DraResourceHealthServer::from_arc(health.clone()))
            .add_service(AlphaHealthServer::from_arc(health))
            .add_service(v1::dra_plugin_server::DraPluginServer::from_arc(service.clone()))
            .add_service(v1beta1::dra_plugin_server::DraPluginServer::from_arc(service));
        let dra_file = serve(&sockets.dra, routes)?;
        let registration =
            registration::Service { endpoint: sockets.dra.clone(), checks: checks.clone() };
        let registration_file = serve(
            &sockets.registration,
            Server::builder().add_service(RegistrationServer::new(registration)),
        )?;
        tasks.spawn(
            "DRA registration",
            registration::report_silence(sockets.registration.clone(), checks),
        );
        Ok(Self { files: [registration_file, dra_file], stopping })
    }

    /// Deregisters, and lets calls in flight end.
    pub async fn stop(self) {
        drop(self.files);
        self.stopping.send_replace(());
        drop(tokio::time::timeout(DRAIN_DEADLINE, self.stopping.closed()).await);
    }
}
