//! A second DRA driver, served from the test's own process, that fails until it is mended.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use polydra_proto::dra::v1::dra_plugin_server::{DraPlugin, DraPluginServer};
use polydra_proto::dra::v1::*;
use polydra_proto::registration::registration_server::{Registration, RegistrationServer};
use polydra_proto::registration::{
    InfoRequest, PluginInfo, RegistrationStatus, RegistrationStatusResponse,
};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{Request, Response, Status};

use crate::harness::{Node, kubelet_dir};

pub const NAME: &str = "other.example.com";

pub struct OtherDriver {
    state: Arc<State>,
    socket: PathBuf,
    _runtime: tokio::runtime::Runtime,
}

#[derive(Default)]
struct State {
    mended: AtomicBool,
}

impl OtherDriver {
    pub fn start(node: Node) -> Self {
        let socket = node.path(&format!("{}/plugins_registry/other@reg.sock", kubelet_dir()));
        let (state, runtime) = (Arc::<State>::default(), tokio::runtime::Runtime::new().unwrap());
        let listener = runtime.block_on(async { tokio::net::UnixListener::bind(&socket).unwrap() });
        let routes = tonic::transport::Server::builder()
            .add_service(RegistrationServer::from_arc(state.clone()))
            .add_service(DraPluginServer::from_arc(state.clone()));
        runtime.spawn(routes.serve_with_incoming(UnixListenerStream::new(listener)));
        Self { state, socket, _runtime: runtime }
    }

    pub fn mend(&self) {
        self.state.mended.store(true, Ordering::Relaxed);
    }
}

impl Drop for OtherDriver {
    fn drop(&mut self) {
        drop(fs::remove_file(&self.socket));
    }
}

#[tonic::async_trait]
impl Registration for State {
    async fn get_info(&self, _: Request<InfoRequest>) -> Result<Response<PluginInfo>, Status> {
        let supported_versions = vec!["v1.DRAPlugin".into()];
        Ok(Response::new(PluginInfo {
            r#type: "DRAPlugin".into(),
            name: NAME.into(),
            endpoint: String::new(),
            supported_versions,
        }))
    }

    async fn notify_registration_status(
        &self,
        _: Request<RegistrationStatus>,
    ) -> Result<Response<RegistrationStatusResponse>, Status> {
        Ok(Response::new(RegistrationStatusResponse {}))
    }
}

#[tonic::async_trait]
impl DraPlugin for State {
    async fn node_prepare_resources(
        &self,
        request: Request<NodePrepareResourcesRequest>,
    ) -> Result<Response<NodePrepareResourcesResponse>, Status> {
        let error =
            if self.mended.load(Ordering::Relaxed) { "" } else { "the other driver is broken" };
        let answer = NodePrepareResourceResponse { devices: vec![], error: error.into() };
        let claims =
            request.into_inner().claims.into_iter().map(|claim| (claim.uid, answer.clone()));
        Ok(Response::new(NodePrepareResourcesResponse { claims: claims.collect() }))
    }

    async fn node_unprepare_resources(
        &self,
        request: Request<NodeUnprepareResourcesRequest>,
    ) -> Result<Response<NodeUnprepareResourcesResponse>, Status> {
        let claims =
            request.into_inner().claims.into_iter().map(|claim| (claim.uid, Default::default()));
        Ok(Response::new(NodeUnprepareResourcesResponse { claims: claims.collect() }))
    }
}
