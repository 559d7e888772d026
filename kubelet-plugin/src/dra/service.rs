//! The kubelet's `DRAPlugin` service. The claims of one call are worked on at the same time, and
//! each gets a result of its own.

use std::sync::Arc;

use futures::future::join_all;
use polydra_proto::dra::v1::{
    Claim, NodePrepareResourceResponse, NodePrepareResourcesRequest, NodePrepareResourcesResponse,
    NodeUnprepareResourceResponse, NodeUnprepareResourcesRequest, NodeUnprepareResourcesResponse,
};
use polydra_proto::dra::{v1, v1beta1};
use tokio::sync::watch;
use tonic::{Request, Response, Status};

use crate::engine::{ClaimRef, Engine, PreparedDevice};
use crate::state::node::NodeFacts;
use crate::state::operations::Operation;

pub struct Service {
    pub engine: Arc<Engine>,
    pub node: watch::Receiver<NodeFacts>,
}

impl Service {
    /// Returns the claim's UID with its result.
    async fn prepare(&self, claim: Claim) -> (String, NodePrepareResourceResponse) {
        let mut response = NodePrepareResourceResponse::default();
        let Claim { namespace, name, uid } = &claim;
        let prepare = self.engine.prepare(ClaimRef { namespace, name, uid });
        match Operation::Prepare.time(prepare).await {
            Ok(prepared) => {
                response.devices =
                    prepared.into_iter().map(|device| self.to_device(device)).collect();
                let names = response.devices.iter().map(|device| &device.device_name);
                tracing::info!(namespace, name, uid, devices = ?Vec::from_iter(names), "prepared");
            }
            Err(error) => {
                response.error = error.to_string();
                tracing::warn!(namespace, name, uid, error = response.error, "cannot prepare");
            }
        }
        (claim.uid, response)
    }

    fn to_device(&self, PreparedDevice { grant, cdi_ids }: PreparedDevice) -> v1::Device {
        v1::Device {
            device_name: grant.allocated_name(),
            request_names: vec![grant.request],
            pool_name: self.node.borrow().owner.name.clone(),
            cdi_device_ids: cdi_ids,
            share_id: grant.share_id,
        }
    }

    /// Returns the claim's UID with its result.
    async fn unprepare(&self, claim: Claim) -> (String, NodeUnprepareResourceResponse) {
        let mut response = NodeUnprepareResourceResponse::default();
        let Claim { namespace, name, uid } = &claim;
        match Operation::Unprepare.time(self.engine.unprepare(uid)).await {
            Ok(was_held) => tracing::info!(namespace, name, uid, was_held, "unprepared"),
            Err(error) => {
                response.error = error.to_string();
                tracing::warn!(namespace, name, uid, error = response.error, "cannot unprepare");
            }
        }
        (claim.uid, response)
    }
}

/// Both versions of the service have the same messages.
macro_rules! serve {
    ($version:ident) => {
        #[tonic::async_trait]
        impl $version::dra_plugin_server::DraPlugin for Service {
            async fn node_prepare_resources(
                &self,
                request: Request<NodePrepareResourcesRequest>,
            ) -> Result<Response<NodePrepareResourcesResponse>, Status> {
                let claims = request.into_inner().claims.into_iter();
                let results = join_all(claims.map(|claim| self.prepare(claim))).await;
                let claims = results.into_iter().collect();
                Ok(Response::new(NodePrepareResourcesResponse { claims }))
            }

            async fn node_unprepare_resources(
                &self,
                request: Request<NodeUnprepareResourcesRequest>,
            ) -> Result<Response<NodeUnprepareResourcesResponse>, Status> {
                let claims = request.into_inner().claims.into_iter();
                let results = join_all(claims.map(|claim| self.unprepare(claim))).await;
                let claims = results.into_iter().collect();
                Ok(Response::new(NodeUnprepareResourcesResponse { claims }))
            }
        }
    };
}

serve!(v1);
serve!(v1beta1);
