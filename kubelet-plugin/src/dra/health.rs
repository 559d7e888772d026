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

/// The kubelet takes a report for unknown once it is 30 s old.
const REPEAT: Duration = Duration::from_secs(10);

type Reports = Pin<Box<dyn Stream<Item = Result<NodeWatchResourcesResponse, Status>> + Send>>;

pub struct Service {
    pub sources: Sources,
    /// An open stream would hold up the server's end.
    pub stopping: watch::Receiver<()>,
}

impl Service {
    fn reports(&self) -> Reports {
        let start = (self.sources.clone(), self.stopping.clone(), Duration::ZERO);
        Box::pin(stream::unfold(start, async |(mut sources, mut stopping, wait)| {
            tokio::select! {
                _ = stopping.changed() => return None,
                changed = sources.inventory.changed() => changed.ok()?,
                () = sleep(wait) => {}
            }
            Some((Ok(report(&sources)), (sources, stopping, REPEAT)))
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
    // The kubelet knows a device by the name in its claim.
    for (device, own) in holders {
        names.extend(
            own.iter().filter_map(|own| Some(replica_name(&device, own.share.as_ref()?.replica?))),
        );
        names.insert(device);
    }
    // What the last agent said stands until this one has looked.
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
