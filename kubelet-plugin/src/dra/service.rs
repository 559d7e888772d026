//! The DRA service. A call's claims are worked on together, and each gets an answer of its own.

use std::sync::Arc;

use futures::future::join_all;
use polydra_model::describe;
use polydra_proto::dra::v1::{
    Claim, NodePrepareResourceResponse, NodePrepareResourcesRequest, NodePrepareResourcesResponse,
    NodeUnprepareResourceResponse, NodeUnprepareResourcesRequest, NodeUnprepareResourcesResponse,
};
use polydra_proto::dra::{v1, v1beta1};
use tonic::{Request, Response, Status};

use crate::engine::prepare::Preparer;
use crate::state::operations::Operation;

pub struct Service(pub Arc<Preparer>);

impl Service {
    async fn prepare(&self, claim: Claim) -> (String, NodePrepareResourceResponse) {
        let mut response = NodePrepareResourceResponse::default();
        let Claim { namespace, name, uid } = &claim;
        match Operation::Prepare.time(self.0.prepare(&claim)).await {
            Ok(devices) => {
                tracing::info!(namespace, name, uid, devices = ?Vec::from_iter(devices.iter().map(|device| &device.device_name)), "prepared");
                response.devices = devices;
            }
            Err(error) => {
                response.error = describe(error.as_ref());
                tracing::warn!(namespace, name, uid, error = response.error, "cannot prepare");
            }
        }
        (claim.uid, response)
    }

    async fn unprepare(&self, claim: Claim) -> (String, NodeUnprepareResourceResponse) {
        let mut response = NodeUnprepareResourceResponse::default();
        let Claim { namespace, name, uid } = &claim;
        match Operation::Unprepare.time(self.0.unprepare(uid)).await {
            Ok(was_held) => tracing::info!(namespace, name, uid, was_held, "unprepared"),
            Err(error) => {
                response.error = describe(error.as_ref());
                tracing::warn!(namespace, name, uid, error = response.error, "cannot unprepare");
            }
        }
        (claim.uid, response)
    }
}

macro_rules! serve {
    ($version:ident) => {
        #[tonic::async_trait]
        impl $version::dra_plugin_server::DraPlugin for Service {
            async fn node_prepare_resources(
                &self,
                request: Request<NodePrepareResourcesRequest>,
            ) -> Result<Response<NodePrepareResourcesResponse>, Status> {
                let claims = request.into_inner().claims.into_iter();
                let answers = join_all(claims.map(|claim| self.prepare(claim))).await;
                let claims = answers.into_iter().collect();
                Ok(Response::new(NodePrepareResourcesResponse { claims }))
            }

            async fn node_unprepare_resources(
                &self,
                request: Request<NodeUnprepareResourcesRequest>,
            ) -> Result<Response<NodeUnprepareResourcesResponse>, Status> {
                let claims = request.into_inner().claims.into_iter();
                let answers = join_all(claims.map(|claim| self.unprepare(claim))).await;
                let claims = answers.into_iter().collect();
                Ok(Response::new(NodeUnprepareResourcesResponse { claims }))
            }
        }
    };
}

serve!(v1);
serve!(v1beta1);
