//! The stream from which the kubelet puts device health in pod statuses.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::time::Duration;

use futures::{Stream, stream};
use k8s_openapi::jiff::Timestamp;
use polydra_api::node_status::HealthState;
use polydra_model::{replica_name, split_replica};
use polydra_proto::health::v1::{
    DeviceHealth, DeviceIdentifier, HealthStatus, NodeWatchResourcesRequest,
    NodeWatchResourcesResponse,
};
use polydra_proto::health::{v1, v1alpha1};
use tokio::sync::watch;
use tokio::time::sleep;
use tonic::{Request, Response, Status};

use crate::state::sources::Sources;

/// The kubelet takes a device's health for unknown once its last report is 30 seconds old.
const REPEAT: Duration = Duration::from_secs(10);

type Reports = Pin<Box<dyn Stream<Item = Result<NodeWatchResourcesResponse, Status>> + Send>>;

#[derive(Clone)]
pub struct Service {
    pub sources: Sources,
    /// Ends the streams, since an open one would keep the server from stopping.
    pub stop: watch::Receiver<()>,
}

impl Service {
    /// A report at once, then one with each change of the inventory, and at intervals.
    fn reports(&self) -> Reports {
        let first = (self.clone(), Duration::ZERO);
        Box::pin(stream::unfold(first, async |(mut service, wait)| {
            tokio::select! {
                _ = service.stop.changed() => return None,
                changed = service.sources.inventory.changed() => changed.ok()?,
                () = sleep(wait) => {}
            }
            Some((Ok(report(&service.sources)), (service, REPEAT)))
        }))
    }
}

fn report(sources: &Sources) -> NodeWatchResourcesResponse {
    let (inventory, pool) = (sources.inventory.borrow(), sources.node.borrow().owner.name.clone());
    let device = |name: String| {
        let health = inventory.health(split_replica(&name).0);
        let status = match health.state {
            HealthState::Healthy => HealthStatus::Healthy,
            HealthState::Unhealthy => HealthStatus::Unhealthy,
            HealthState::Unknown => HealthStatus::Unknown,
        };
        DeviceHealth {
            device: Some(DeviceIdentifier { pool_name: pool.clone(), device_name: name }),
            health: status.into(),
            last_updated_time: Timestamp::now().as_second(),
            message: health.message,
        }
    };
    let holders = sources.holders.borrow().clone();
    let mut names: BTreeSet<_> = inventory.installed(holders.keys()).into_keys().collect();
    // The kubelet knows a device by its name in the claim, where each replica has its own name.
    for (device, holders) in holders {
        let replicas = holders.iter().filter_map(|holder| holder.share.as_ref()?.replica);
        names.extend(replicas.map(|index| replica_name(&device, index)));
        names.insert(device);
    }
    // A device is left out until its first discovery, so that the last agent's report of it stands.
    NodeWatchResourcesResponse {
        devices: names
            .into_iter()
            .filter(|name| !inventory.is_undecided_on(name))
            .map(device)
            .collect(),
    }
}

macro_rules! serve {
    ($version:ident) => {
        #[tonic::async_trait]
        impl $version::dra_resource_health_server::DraResourceHealth for Service {
            type NodeWatchResourcesStream = Reports;

            async fn node_watch_resources(
                &self,
                _: Request<NodeWatchResourcesRequest>,
            ) -> Result<Response<Reports>, Status> {
                Ok(Response::new(self.reports()))
            }
        }
    };
}

serve!(v1);
serve!(v1alpha1);
