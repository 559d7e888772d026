//! The least that a plugin can do: one claim read on an open connection, and one durable write.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use k8s_openapi::api::resource::v1::ResourceClaim;
use kube::{Api, Client};
use polydra_proto::dra::v1::dra_plugin_server::{DraPlugin, DraPluginServer};
use polydra_proto::dra::v1::*;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{Request, Response, Status};

pub const SOCKET: &str = "floor.sock";

struct Floor {
    client: Client,
    dir: PathBuf,
}

pub async fn serve(dir: &Path) -> anyhow::Result<()> {
    let client = Client::try_default().await?;
    let socket = UnixListenerStream::new(tokio::net::UnixListener::bind(dir.join(SOCKET))?);
    let floor = DraPluginServer::new(Floor { client, dir: dir.into() });
    Ok(tonic::transport::Server::builder().serve_with_incoming(floor, socket).await?)
}

impl Floor {
    async fn prepare(&self, claim: &Claim) -> anyhow::Result<()> {
        let api = Api::<ResourceClaim>::namespaced(self.client.clone(), &claim.namespace);
        let content = serde_json::to_vec(&api.get(&claim.name).await?.status)?;
        let (dir, uid) = (self.dir.clone(), claim.uid.clone());
        let write = move || -> io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(&dir)?;
            file.write_all(&content)?;
            file.as_file().sync_all()?;
            file.persist(dir.join(uid))?;
            // Without this, the file may not outlast a power cut.
            File::open(dir)?.sync_all()
        };
        Ok(tokio::task::spawn_blocking(write).await??)
    }
}

#[tonic::async_trait]
impl DraPlugin for Floor {
    async fn node_prepare_resources(
        &self,
        request: Request<NodePrepareResourcesRequest>,
    ) -> Result<Response<NodePrepareResourcesResponse>, Status> {
        let mut response = NodePrepareResourcesResponse::default();
        for claim in request.into_inner().claims {
            self.prepare(&claim).await.map_err(|error| Status::internal(error.to_string()))?;
            response.claims.insert(claim.uid, Default::default());
        }
        Ok(Response::new(response))
    }

    async fn node_unprepare_resources(
        &self,
        request: Request<NodeUnprepareResourcesRequest>,
    ) -> Result<Response<NodeUnprepareResourcesResponse>, Status> {
        let mut response = NodeUnprepareResourcesResponse::default();
        for claim in request.into_inner().claims {
            fs::remove_file(self.dir.join(&claim.uid))?;
            // Sync now, so that the next prepare does not pay for the removal.
            File::open(&self.dir)?.sync_all()?;
            response.claims.insert(claim.uid, Default::default());
        }
        Ok(Response::new(response))
    }
}
