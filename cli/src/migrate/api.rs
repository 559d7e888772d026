//! The requests that a migration makes to the API server.

use std::collections::BTreeSet;

use kube::Client;
use kube::api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, Preconditions};
use kube::core::{Request, request};
use polydra_api::node_status::NodeReport;
use polydra_kubernetes::objects::{DeviceClass, Node, Pod, UNFINISHED_PODS};
use polydra_kubernetes::{ApiError, Release, ResourceApi, list};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::decide::step::Edit;
use super::observed::daemon_set::{DaemonSet, DaemonSets};
use super::observed::owner;
use super::observed::status::Status;
use super::observed::view::View;

type Result<T> = std::result::Result<T, ApiError>;

const NODES: &str = "/api/v1/nodes";
const ACCELERATOR_NODES: &str = "/apis/polydra.dev/v1beta1/acceleratornodes";

pub struct Cluster(pub Client);

impl Cluster {
    pub async fn nodes(&self, selector: Option<&str>) -> Result<Vec<Node>> {
        let params = ListParams { label_selector: selector.map(Into::into), ..Default::default() };
        self.list(NODES, params).await
    }

    pub async fn node(&self, name: &str) -> Result<Node> {
        self.get(NODES, name).await
    }

    pub async fn accelerator_nodes(&self) -> Result<Vec<NodeReport<Value>>> {
        self.list(ACCELERATOR_NODES, ListParams::default()).await
    }

    pub async fn release(&self) -> Result<Option<Release>> {
        Ok(Release::parse(&self.0.apiserver_version().await?.git_version))
    }

    /// Fails if the cluster has no DRA.
    pub async fn device_classes(&self) -> Result<Vec<DeviceClass>> {
        let version = ResourceApi::discover(self.0.clone()).await?.version();
        let path = list::path(version.with_group(), None, "deviceclasses");
        self.list(&path, ListParams::default()).await
    }

    pub async fn daemon_sets(&self) -> Result<DaemonSets> {
        let sets: Vec<DaemonSet> = self.list(&daemon_sets_in(None), ListParams::default()).await?;
        Ok(sets.into_iter().map(|set| (set.key(), set)).collect())
    }

    /// The DaemonSet `NAMESPACE/NAME`, if it exists.
    pub async fn daemon_set(&self, key: &str) -> Result<Option<DaemonSet>> {
        let Some((namespace, name)) = key.split_once('/') else { return Ok(None) };
        if_found(self.get(&daemon_sets_in(Some(namespace)), name).await)
    }

    /// The node's pods that have not ended.
    pub async fn pods(&self, node: &str) -> Result<Vec<Pod>> {
        let fields = format!("spec.nodeName={node},{UNFINISHED_PODS}");
        self.list(&list::path("v1", None, "pods"), ListParams::default().fields(&fields)).await
    }

    /// Reads one node, with the `known` DaemonSets and any that its agent has found since.
    pub async fn view(&self, name: &str, known: &BTreeSet<String>) -> Result<View> {
        let report =
            async { if_found(self.get::<NodeReport<Value>>(ACCELERATOR_NODES, name).await) };
        let (node, report, pods) = tokio::try_join!(self.node(name), report, self.pods(name))?;
        let status = Status::new(report.and_then(|report| report.status));
        let reported = status.families.iter().flat_map(|family| &family.daemon_sets);
        let mut daemon_sets = DaemonSets::new();
        for key in known.iter().chain(reported).collect::<BTreeSet<_>>() {
            daemon_sets.extend(self.daemon_set(key).await?.map(|set| (key.clone(), set)));
        }
        Ok(View { node, status, pods, daemon_sets })
    }

    pub async fn edit(&self, node: &Node, edit: &Edit) -> Result<()> {
        self.patch(NODES, &node.metadata.name, edit.patch(node)).await
    }

    pub async fn patch_daemon_set(&self, set: &DaemonSet, patch: Value) -> Result<()> {
        let name = set.metadata.name.as_deref().unwrap_or_default();
        self.patch(&daemon_sets_in(set.metadata.namespace.as_deref()), name, patch).await
    }

    /// Deletes the pod with this UID, and not a successor of the same name.
    pub async fn delete_pod(&self, namespace: &str, name: &str, uid: &str) -> Result<()> {
        let preconditions = Preconditions { uid: Some(uid.into()), resource_version: None };
        let params = DeleteParams::default().preconditions(preconditions);
        let request = Request::new(list::path("v1", Some(namespace), "pods")).delete(name, &params);
        if_found(self.send::<IgnoredAny>(request).await).map(drop)
    }

    async fn list<T: DeserializeOwned>(&self, path: &str, params: ListParams) -> Result<Vec<T>> {
        list::filtered(&self.0, path, params, |_| true).await
    }

    async fn get<T: DeserializeOwned>(&self, path: &str, name: &str) -> Result<T> {
        self.send(Request::new(path).get(name, &GetParams::default())).await
    }

    async fn patch(&self, path: &str, name: &str, patch: Value) -> Result<()> {
        let params =
            PatchParams { field_manager: Some(owner::FIELD_MANAGER.into()), ..Default::default() };
        let request = Request::new(path).patch(name, &params, &Patch::Merge(patch));
        self.send::<IgnoredAny>(request).await.map(drop)
    }

    async fn send<T: DeserializeOwned>(
        &self,
        request: std::result::Result<http::Request<Vec<u8>>, request::Error>,
    ) -> Result<T> {
        Ok(self.0.request(request.map_err(kube::Error::BuildRequest)?).await?)
    }
}

/// Whether it may help to read the cluster again and decide anew.
pub fn is_retryable(error: &ApiError) -> bool {
    error.is_transient() || error.is_conflict()
}

fn daemon_sets_in(namespace: Option<&str>) -> String {
    list::path("apps/v1", namespace, "daemonsets")
}

fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        result => result.map(Some),
    }
}
