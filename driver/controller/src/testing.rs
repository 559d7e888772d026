//! What the controller's unit tests share.

use polydra_kubernetes::{ApiVersion, ResourceApi};
use polydra_test_support::ApiServer;
use tokio::sync::watch;

use crate::cluster::Cluster;

/// The controller's own namespace.
pub const NAMESPACE: &str = "polydra";

/// A cluster behind the fake server, before any of its watches has listed.
pub fn cluster(server: &ApiServer) -> Cluster {
    Cluster {
        api: ResourceApi::new(server.client(NAMESPACE), ApiVersion::V1),
        classes: watch::channel(None).1,
        fleet: watch::Sender::default(),
    }
}
