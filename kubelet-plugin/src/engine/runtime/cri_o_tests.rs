//! The check against a stand-in for CRI-O, on a socket of its own.

use k8s_openapi::api::core::v1::Node;
use polydra_proto::cri::runtime_service_server::{RuntimeService, RuntimeServiceServer};
use polydra_proto::cri::*;
use serde_json::{Value, json};
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use super::*;

/// With the `config` of its verbose status.
struct CriO(Value);

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl RuntimeService for CriO {
    async fn version(&self, _: Request<VersionRequest>) -> Answer<VersionResponse> {
        let (runtime_name, runtime_version) = ("cri-o".into(), "1.34.2".into());
        Ok(Response::new(VersionResponse { runtime_name, runtime_version }))
    }

    async fn status(&self, _: Request<StatusRequest>) -> Answer<StatusResponse> {
        Ok(Response::new(StatusResponse { info: [("config".into(), self.0.to_string())].into() }))
    }

    async fn list_pod_sandbox(
        &self,
        _: Request<ListPodSandboxRequest>,
    ) -> Answer<ListPodSandboxResponse> {
        Err(Status::unimplemented(""))
    }

    async fn list_containers(
        &self,
        _: Request<ListContainersRequest>,
    ) -> Answer<ListContainersResponse> {
        Err(Status::unimplemented(""))
    }

    async fn container_status(
        &self,
        _: Request<ContainerStatusRequest>,
    ) -> Answer<ContainerStatusResponse> {
        Err(Status::unimplemented(""))
    }
}

async fn verdict(config: Value) -> Result<(), String> {
    let dir = tempfile::tempdir_in("/tmp").unwrap();
    let listener = UnixListener::bind(dir.path().join("crio.sock")).unwrap();
    let server = Server::builder().add_service(RuntimeServiceServer::new(CriO(config)));
    tokio::spawn(server.serve_with_incoming(UnixListenerStream::new(listener)));
    let node = NodeFacts { runtime_version: "cri-o://1.34.2".into(), ..Node::default().into() };
    let runtime = Runtime {
        node_root: Host::new(dir.path()),
        sockets: vec!["/crio.sock".into()],
        cdi_dir: "/var/run/cdi".into(),
        node: watch::channel(node).1,
        memory: Mutex::default(),
    };
    runtime.check().await
}

#[tokio::test]
async fn cri_o_must_read_specs_where_we_write_them_if_it_says_where_it_does() {
    let reading = |dirs: Value| json!({"sandboxImage": "pause", "crio": {"CDISpecDirs": dirs}});
    let fix = verdict(reading(json!(["/etc/cdi"]))).await.unwrap_err();
    assert!(
        fix.starts_with("CRI-O reads CDI specs from") && fix.contains("[crio.runtime]"),
        "{fix}"
    );
    assert_eq!(verdict(reading(json!(["/etc/cdi", "/run/cdi"]))).await, Ok(()));
    assert_eq!(verdict(json!({"sandboxImage": "pause"})).await, Ok(()));
}
