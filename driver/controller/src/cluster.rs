//! The client, and the watches that every instance keeps so that a standby can lead at once.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use polydra_api::classes::AcceleratorClass;
use polydra_api::node_status::{AcceleratorNode, NodeStatus};
use polydra_kubernetes::watch::{cache_by_name, events};
use polydra_kubernetes::{ApiError, ApiVersion, ResourceApi, WatchCache};
use polydra_model::DRIVER;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::fleet::{Fleet, WatchedSlice};
use crate::tasks::Task;

const VERSION_CHECK_INTERVAL: Duration = Duration::from_secs(60);

/// The controller's view of the cluster. Clones share the same watches.
#[derive(Clone)]
pub struct Cluster {
    pub api: ResourceApi,
    /// The AcceleratorClasses, by name.
    pub classes: WatchCache<AcceleratorClass>,
    /// Our devices. Never hold a borrow across an `await`.
    pub fleet: watch::Sender<Fleet>,
}

/// An upgrade of the cluster has removed the version of `resource.k8s.io` that we use.
#[derive(Debug, thiserror::Error)]
#[error("the cluster no longer serves {}; a restart picks another version", .0.with_group())]
pub struct VersionWithdrawn(ApiVersion);

impl Cluster {
    /// Finds the API version, and returns the cluster with the tasks that keep it current.
    pub async fn watch(client: Client) -> Result<(Self, Vec<Task>), ApiError> {
        let api = ResourceApi::discover(client.clone()).await?;
        let class_api = Api::all_with(client, &ApiResource::erase::<AcceleratorClass>(&()));
        let (classes, follow_classes) =
            cache_by_name(class_api, Config::default(), |object| Some(read_class(object)));
        let fleet = watch::Sender::default();
        let tasks = vec![
            Task::new("the watch of classes", follow_classes),
            Task::new(
                "the watch of slices",
                follow_slices(api.all("ResourceSlice"), fleet.clone()),
            ),
        ];
        Ok((Self { api, classes, fleet }, tasks))
    }

    pub fn client(&self) -> Client {
        self.api.client().clone()
    }

    /// The DeviceClasses, as whole objects.
    pub fn device_classes(&self) -> Api<DynamicObject> {
        self.api.all("DeviceClass")
    }

    /// Returns once the API server says that it no longer serves our version. A request that fails
    /// or gets no answer says nothing about that.
    pub async fn version_withdrawn(&self) -> VersionWithdrawn {
        loop {
            sleep(VERSION_CHECK_INTERVAL).await;
            if let Ok(Ok(false)) = timeout(VERSION_CHECK_INTERVAL, self.api.is_served()).await {
                return VersionWithdrawn(self.api.version());
            }
        }
    }

    /// What a node's agent reports. It is empty if the node has no AcceleratorNode or no status.
    pub async fn node_status(&self, node: &str) -> Result<NodeStatus, ApiError> {
        let found = Api::<AcceleratorNode>::all(self.client()).get_opt(node).await?;
        Ok(found.and_then(|node| node.status).unwrap_or_default())
    }
}

async fn follow_slices(api: Api<WatchedSlice>, fleet: watch::Sender<Fleet>) {
    let mut events = pin!(events(api, Config::default().fields(&format!("spec.driver={DRIVER}"))));
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => drop(fleet.send_if_modified(|fleet| fleet.apply_slice(&event))),
            Err(error) => tracing::warn!(%error, "cannot watch slices"),
        }
    }
}

/// A spec that only a newer controller can read becomes the empty spec, which matches no device.
/// It must not fail the list of all the other classes.
fn read_class(mut object: DynamicObject) -> AcceleratorClass {
    object.metadata.managed_fields = None;
    let mut part =
        |name| object.data.get_mut(name).map(serde_json::Value::take).unwrap_or_default();
    let spec = serde_json::from_value(part("spec")).unwrap_or_default();
    let status = serde_json::from_value(part("status")).ok();
    AcceleratorClass { metadata: object.metadata, spec, status }
}

#[cfg(test)]
mod tests {
    use polydra_test_support::{ApiServer, Reply};
    use tokio::time::Instant;

    use super::*;
    use crate::testing;

    #[tokio::test(start_paused = true)]
    async fn only_a_version_that_is_gone_ends_the_controller() {
        let server = ApiServer::new();
        server.set_dra_versions(&["v1beta1"]);
        let mut failures = [None, Some(500), None, Some(404)].into_iter();
        server.hook(move |_| failures.next().unwrap().map(Reply::error));
        let mut cluster = testing::cluster(&server);
        cluster.api = ResourceApi::new(cluster.client(), ApiVersion::V1beta1);
        let started = Instant::now();
        let reason = cluster.version_withdrawn().await.to_string();
        assert!(reason.contains("no longer serves resource.k8s.io/v1beta1"), "{reason}");
        assert_eq!(started.elapsed().as_secs(), 4 * VERSION_CHECK_INTERVAL.as_secs());
    }
}
