//! The agent's questions, put to a stand-in for CRI-O on a socket of its own.

use std::sync::{Arc, Mutex};

use clap::Parser;
use k8s_openapi::api::core::v1::Node;
use polydra_model::HookCall;
use polydra_model::guard::Guard;
use polydra_proto::cri::runtime_service_server::{RuntimeService, RuntimeServiceServer};
use polydra_proto::cri::*;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::UnixListener;
use tokio::sync::watch;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use super::{CdiUnusable, Runtime};
use crate::args::Args;
use crate::state::node::NodeFacts;

#[derive(Default)]
struct CriO {
    /// The `config` of its verbose status.
    config: Value,
    /// Each container has the claim whose UID is the container's ID.
    containers: Mutex<Vec<Container>>,
    /// The ID in each call of `ContainerStatus`.
    asked_about: Mutex<Vec<String>>,
}

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl RuntimeService for CriO {
    async fn version(&self, _: Request<VersionRequest>) -> Reply<VersionResponse> {
        let (runtime_name, runtime_version) = ("cri-o".into(), "1.34.2".into());
        Ok(Response::new(VersionResponse { runtime_name, runtime_version }))
    }

    async fn status(&self, _: Request<StatusRequest>) -> Reply<StatusResponse> {
        let info = [("config".into(), self.config.to_string())].into();
        Ok(Response::new(StatusResponse { info }))
    }

    async fn list_pod_sandbox(
        &self,
        _: Request<ListPodSandboxRequest>,
    ) -> Reply<ListPodSandboxResponse> {
        Err(Status::unimplemented(""))
    }

    async fn list_containers(
        &self,
        _: Request<ListContainersRequest>,
    ) -> Reply<ListContainersResponse> {
        let containers = self.containers.lock().unwrap().clone();
        Ok(Response::new(ListContainersResponse { containers }))
    }

    async fn container_status(
        &self,
        request: Request<ContainerStatusRequest>,
    ) -> Reply<ContainerStatusResponse> {
        let claim = request.into_inner().container_id;
        self.asked_about.lock().unwrap().push(claim.clone());
        let guard = Guard { sockets: "/".into(), claim, allocation: String::new(), pods: vec![] };
        let hook = json!({"args": HookCall::new(HookCall::CHECK_CLAIM, &guard, "/".as_ref()).args});
        let info = json!({"runtimeSpec": {"hooks": {"createRuntime": [hook]}}}).to_string();
        Ok(Response::new(ContainerStatusResponse { info: [("info".into(), info)].into() }))
    }
}

fn serve(crio: Arc<CriO>) -> (Runtime, TempDir) {
    let dir = tempfile::tempdir_in("/tmp").unwrap();
    let listener = UnixListener::bind(dir.path().join("crio.sock")).unwrap();
    let server = Server::builder().add_service(RuntimeServiceServer::from_arc(crio));
    tokio::spawn(server.serve_with_incoming(UnixListenerStream::new(listener)));
    let node = NodeFacts { runtime_version: "cri-o://1.34.2".into(), ..Node::default().into() };
    let host_root = format!("--host-root={}", dir.path().display());
    let args = Args::parse_from(["", "--node-name=n", &host_root, "--runtime-socket=/crio.sock"]);
    (Runtime::new(&args, watch::channel(node).1), dir)
}

async fn check(config: Value) -> Result<(), CdiUnusable> {
    let (runtime, _dir) = serve(Arc::new(CriO { config, ..CriO::default() }));
    runtime.check().await
}

#[tokio::test]
async fn cri_o_must_read_specs_where_we_write_them_if_it_says_where_it_does() {
    let reading = |dirs: Value| json!({"sandboxImage": "pause", "crio": {"CDISpecDirs": dirs}});
    let fix = check(reading(json!(["/etc/cdi"]))).await.unwrap_err().to_string();
    assert!(fix.starts_with("CRI-O reads CDI specs from"), "{fix}");
    assert!(fix.contains("[crio.runtime]"), "{fix}");
    assert_eq!(check(reading(json!(["/etc/cdi", "/run/cdi"]))).await, Ok(()));
    assert_eq!(check(json!({"sandboxImage": "pause"})).await, Ok(()));
}

#[tokio::test]
async fn a_claim_is_in_use_while_its_container_runs_and_each_container_is_described_once() {
    use ContainerState::{ContainerCreated, ContainerExited, ContainerRunning};
    let crio = Arc::new(CriO { config: json!({}), ..CriO::default() });
    let (runtime, _dir) = serve(crio.clone());
    runtime.check().await.unwrap();
    let container = |id: &str, state: ContainerState| Container {
        id: id.into(),
        state: state.into(),
        ..Container::default()
    };
    for (state, expected) in [
        (ContainerCreated, false),
        (ContainerRunning, true),
        (ContainerRunning, true),
        (ContainerExited, false),
    ] {
        *crio.containers.lock().unwrap() =
            vec![container("other", ContainerRunning), container("claim", state)];
        assert_eq!(
            runtime.runs_container_of(&["claim".into()]).await.unwrap(),
            expected,
            "{state:?}"
        );
    }
    assert_eq!(*crio.asked_about.lock().unwrap(), ["other", "claim"]);
}
