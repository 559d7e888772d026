//! Starts and stops the two gRPC servers that make the agent a DRA plugin of the kubelet.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use polydra_proto::registration::registration_server::RegistrationServer;
use polydra_proto::{dra, health as health_proto};
use tokio::sync::watch;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;
use tonic::transport::server::Router;

use super::sockets::Sockets;
use super::{health, registration, service};
use crate::engine::Engine;
use crate::state::checks::Checks;
use crate::state::sockets::SocketFile;
use crate::state::sources::Sources;
use crate::state::tasks::Tasks;

const DRAIN_DEADLINE: Duration = Duration::from_secs(5);

pub struct Plugin {
    registration_socket: SocketFile,
    dra_socket: SocketFile,
    /// A message tells the servers to stop. Each keeps a receiver until its last call has ended.
    stopping: watch::Sender<()>,
}

impl Plugin {
    pub async fn start(
        sockets: Sockets,
        engine: Arc<Engine>,
        sources: Sources,
        checks: Arc<Checks>,
        tasks: &mut Tasks,
    ) -> Result<Self> {
        sockets.remove_abandoned().await;
        let stopping = watch::Sender::new(());

        // The DRA socket comes first, since the kubelet dials it as soon as it sees the other.
        let service = service::Service { engine, node: sources.node.clone() };
        let routes = dra_routes(service, health::Service { sources, stop: stopping.subscribe() });
        let dra_socket = serve("DRA gRPC server", &sockets.dra, routes, &stopping, tasks).await?;

        let service = registration::Service { endpoint: sockets.dra, checks: checks.clone() };
        let routes = Server::builder().add_service(RegistrationServer::new(service));
        let path = sockets.registration;
        let registration_socket =
            serve("registration gRPC server", &path, routes, &stopping, tasks).await?;
        tasks.spawn("DRA registration", registration::report_if_never_called(path, checks));
        Ok(Self { registration_socket, dra_socket, stopping })
    }

    /// Deregisters from the kubelet, and lets the calls that are in flight end.
    pub async fn stop(self) {
        drop(self.registration_socket);
        drop(self.dra_socket);
        self.stopping.send_replace(());
        drop(tokio::time::timeout(DRAIN_DEADLINE, self.stopping.closed()).await);
    }
}

fn dra_routes(service: service::Service, health: health::Service) -> Router {
    use health_proto::v1::dra_resource_health_server::DraResourceHealthServer as HealthV1;
    use health_proto::v1alpha1::dra_resource_health_server::DraResourceHealthServer as HealthAlpha;

    let (service, health) = (Arc::new(service), Arc::new(health));
    Server::builder()
        .add_service(HealthV1::from_arc(health.clone()))
        .add_service(HealthAlpha::from_arc(health))
        .add_service(dra::v1::dra_plugin_server::DraPluginServer::from_arc(service.clone()))
        .add_service(dra::v1beta1::dra_plugin_server::DraPluginServer::from_arc(service))
}

async fn serve(
    task_name: &str,
    path: &Path,
    routes: Router,
    stopping: &watch::Sender<()>,
    tasks: &mut Tasks,
) -> Result<SocketFile> {
    let (file, listener) = SocketFile::bind(path).await?;
    let (mut stop, until_drained) = (stopping.subscribe(), stopping.subscribe());
    let stopped = async move { drop(stop.changed().await) };
    let server = routes.serve_with_incoming_shutdown(UnixListenerStream::new(listener), stopped);
    // The server must outlive the supervised tasks, so that calls in flight can end after those are
    // aborted. So it has a task of its own, which a supervised task awaits.
    let server = tokio::spawn(async move {
        let _until_drained = until_drained;
        server.await
    });
    tasks.spawn(task_name, async { server.await?.context("the gRPC server failed") });
    Ok(file)
}
