//! Calls a node's agent as its kubelet would, for what a kubelet cannot be made to send.

use polydra_proto::dra::v1::dra_plugin_client::DraPluginClient;
use polydra_proto::dra::v1::{
    Claim, NodePrepareResourceResponse, NodePrepareResourcesRequest, NodeUnprepareResourcesRequest,
};

use super::*;

impl Node {
    pub async fn dra_channel(self) -> tonic::transport::Channel {
        let socket = self.path(self.sockets().lines().find(|path| path.contains("@dra")).unwrap());
        polydra_proto::connect(&socket).await.unwrap()
    }

    /// The agent's answer for each claim, in their order.
    pub fn prepare(self, claims: &[Claim]) -> Vec<NodePrepareResourceResponse> {
        let mut answers = block_on(async {
            let mut client = DraPluginClient::new(self.dra_channel().await);
            client
                .node_prepare_resources(NodePrepareResourcesRequest { claims: claims.to_vec() })
                .await
                .unwrap()
                .into_inner()
                .claims
        });
        assert_eq!(answers.len(), claims.len());
        claims.iter().map(|claim| answers.remove(&claim.uid).unwrap()).collect()
    }

    pub fn unprepare(self, claims: &[Claim]) {
        self.try_unprepare(claims).iter().for_each(|error| assert_eq!(error, ""));
    }

    /// The error of each claim, which is empty if it has been released.
    pub fn try_unprepare(self, claims: &[Claim]) -> Vec<String> {
        let answers = block_on(async {
            let mut client = DraPluginClient::new(self.dra_channel().await);
            client
                .node_unprepare_resources(NodeUnprepareResourcesRequest { claims: claims.to_vec() })
                .await
                .unwrap()
                .into_inner()
                .claims
        });
        claims.iter().map(|claim| answers[&claim.uid].error.clone()).collect()
    }
}
