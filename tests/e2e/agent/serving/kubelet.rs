//! Stands in for the device manager of a kubelet after 1.36, for one resource. It calls the socket
//! that registered last, believes the last list from any socket, and does not connect again to a
//! socket that is connected already.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use polydra_proto::device_plugin::device_plugin_client::DevicePluginClient;
use polydra_proto::device_plugin::registration_server::{Registration, RegistrationServer};
use polydra_proto::device_plugin::{
    AllocateRequest, ContainerAllocateRequest, ContainerAllocateResponse, Empty, RegisterRequest,
};
use rustix::fs::{AtFlags, CWD, Timestamps, utimensat};
use serde_json::json;
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{Request, Response, Status};

use super::cluster::{Cluster, RESOURCE};

const SOCKET: &str = "kubelet.sock";

#[derive(Clone)]
pub struct Kubelet {
    dir: PathBuf,
    cluster: Cluster,
    state: Arc<Mutex<State>>,
    /// While this is true, a registration waits.
    pub is_stalled: watch::Sender<bool>,
}

#[derive(Default)]
struct State {
    streams: BTreeMap<String, AbortHandle>,
    newest: String,
    ids: Vec<String>,
}

impl Kubelet {
    pub fn start(runtime: &Runtime, dir: PathBuf, cluster: &Cluster) -> Self {
        std::fs::create_dir_all(&dir).unwrap();
        let _inside = runtime.enter();
        let listener = tokio::net::UnixListener::bind(dir.join(SOCKET)).unwrap();
        let (cluster, is_stalled) = (cluster.clone(), watch::Sender::new(false));
        let kubelet = Self { dir, cluster, state: Arc::default(), is_stalled };
        let service = RegistrationServer::new(kubelet.clone());
        let server = tonic::transport::Server::builder().add_service(service);
        runtime.spawn(server.serve_with_incoming(UnixListenerStream::new(listener)));
        kubelet
    }

    /// The socket that it would call, and the IDs that it would choose from.
    pub fn view(&self) -> (String, Vec<String>) {
        let state = self.state.lock().unwrap();
        (state.newest.clone(), state.ids.clone())
    }

    pub fn register_vendor_plugin(&self, socket: &str) {
        self.state.lock().unwrap().newest = socket.into();
        self.receive_vendor_list();
    }

    /// Takes the vendor's list for ours. The count stays the same, so the Node's status shows
    /// nothing.
    pub fn receive_vendor_list(&self) {
        self.state.lock().unwrap().ids = vec!["the vendor's".into()];
    }

    /// Closes every plugin's stream, as a kubelet up to 1.36 does when the vendor's plugin exits.
    pub fn drop_streams(&self) {
        let streams = std::mem::take(&mut self.state.lock().unwrap().streams);
        streams.values().for_each(AbortHandle::abort);
    }

    /// Takes no more connections, and closes those that it has, as a kubelet that was killed.
    pub fn stop(&self) {
        std::fs::rename(self.dir.join(SOCKET), self.dir.with_file_name(SOCKET)).unwrap();
        self.drop_streams();
    }

    /// Takes connections again after [`Self::stop`], as a kubelet that started at this time.
    pub fn resume(&self, started: SystemTime) {
        let aside = self.dir.with_file_name(SOCKET);
        let time = started.duration_since(UNIX_EPOCH).unwrap().try_into().unwrap();
        let times = Timestamps { last_access: time, last_modification: time };
        utimensat(CWD, &aside, &times, AtFlags::empty()).unwrap();
        std::fs::rename(aside, self.dir.join(SOCKET)).unwrap();
    }

    pub async fn allocate(&self, id: String) -> Result<ContainerAllocateResponse, Status> {
        let channel = polydra_proto::connect(&self.dir.join(self.view().0)).await.unwrap();
        let container_requests = vec![ContainerAllocateRequest { device_ids: vec![id] }];
        DevicePluginClient::new(channel)
            .allocate(AllocateRequest { container_requests })
            .await
            .map(|answer| answer.into_inner().container_responses.remove(0))
    }
}

#[tonic::async_trait]
impl Registration for Kubelet {
    async fn register(&self, request: Request<RegisterRequest>) -> Result<Response<Empty>, Status> {
        self.is_stalled.subscribe().wait_for(|is_stalled| !is_stalled).await.unwrap();
        let socket = request.into_inner().endpoint;
        if self.state.lock().unwrap().streams.contains_key(&socket) {
            return Ok(Response::new(Empty {}));
        }
        let channel = polydra_proto::connect(&self.dir.join(&socket)).await;
        let channel = channel.map_err(|error| Status::unavailable(error.to_string()))?;
        let kubelet = self.clone();
        let stream = tokio::spawn(async move {
            let mut lists =
                DevicePluginClient::new(channel).list_and_watch(Empty {}).await?.into_inner();
            while let Some(list) = lists.message().await? {
                let healthy = list.devices.iter().filter(|device| device.health == "Healthy");
                let allocatable = json!({RESOURCE: healthy.count().to_string()});
                kubelet.cluster.patch_node(&json!({"status": {"allocatable": allocatable}}));
                let ids = list.devices.into_iter().map(|device| device.id);
                kubelet.state.lock().unwrap().ids = ids.collect();
            }
            Ok::<_, Status>(())
        });
        let mut state = self.state.lock().unwrap();
        state.streams.insert(socket.clone(), stream.abort_handle());
        state.newest = socket;
        Ok(Response::new(Empty {}))
    }
}
