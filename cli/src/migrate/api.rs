//! The reads and writes of a migration.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams,
    Preconditions,
};
use kube::{Api, Client, ResourceExt};
use polydra_api::node_status::KIND;
use polydra_model::DRIVER;
use polydra_slices::{ApiError, Release, ResourceApi};
use serde_json::Value;

use super::status::Status;
use super::step::Edit;
use super::view::{DaemonSets, View};
use super::{daemon_set, owner};
use crate::cluster::list;

type Result<T> = std::result::Result<T, ApiError>;

pub struct Cluster(pub Client);

impl Cluster {
    pub async fn nodes(&self, selector: Option<&str>) -> Result<Vec<Node>> {
        let params = ListParams { label_selector: selector.map(Into::into), ..Default::default() };
        list(&Api::all(self.0.clone()), params).await
    }

    pub async fn node(&self, name: &str) -> Result<Node> {
        Ok(Api::all(self.0.clone()).get(name).await?)
    }

    pub async fn reports(&self) -> Result<Vec<DynamicObject>> {
        list(&self.dynamic(DRIVER, "v1beta1", KIND), ListParams::default()).await
    }

    pub async fn release(&self) -> Result<Option<Release>> {
        Ok(Release::parse(&self.0.apiserver_version().await?.git_version))
    }

    /// Fails where the cluster has no DRA.
    pub async fn device_classes(&self) -> Result<Vec<DynamicObject>> {
        let version = ResourceApi::discover(self.0.clone()).await?.version().name();
        list(&self.dynamic("resource.k8s.io", version, "DeviceClass"), ListParams::default()).await
    }

    pub async fn daemon_sets(&self) -> Result<DaemonSets> {
        let all: Vec<DaemonSet> = list(&Api::all(self.0.clone()), ListParams::default()).await?;
        Ok(all.into_iter().map(|set| (daemon_set::key(&set), set)).collect())
    }

    pub async fn daemon_set(&self, key: &str) -> Result<Option<DaemonSet>> {
        let Some((namespace, name)) = key.split_once('/') else { return Ok(None) };
        Ok(Api::namespaced(self.0.clone(), namespace).get_opt(name).await?)
    }

    pub async fn pods(&self, node: &str) -> Result<Vec<Pod>> {
        let fields = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
        list(&Api::all(self.0.clone()), ListParams::default().fields(&fields)).await
    }

    /// With the `known` DaemonSets, and any that the agent has seen since.
    pub async fn view(&self, name: &str, known: &BTreeSet<String>) -> Result<View> {
        let reports = self.dynamic(DRIVER, "v1beta1", KIND);
        let report = async { Ok(reports.get_opt(name).await?) };
        let (node, report, pods) = tokio::try_join!(self.node(name), report, self.pods(name))?;
        let status = Status::read(report.as_ref().and_then(|report| report.data.get("status")));
        let seen = status.families.iter().flat_map(|family| &family.daemon_sets);
        let mut daemon_sets = DaemonSets::new();
        for key in known.iter().chain(seen).collect::<BTreeSet<_>>() {
            daemon_sets.extend(self.daemon_set(key).await?.map(|set| (key.clone(), set)));
        }
        Ok(View { node, status, pods, daemon_sets })
    }

    pub async fn edit(&self, node: &Node, edit: &Edit) -> Result<()> {
        let (nodes, patch) = (Api::<Node>::all(self.0.clone()), Patch::Merge(edit.patch(node)));
        nodes.patch(&node.name_any(), &patch_params(), &patch).await?;
        Ok(())
    }

    pub async fn patch_daemon_set(&self, set: &DaemonSet, patch: Value) -> Result<()> {
        let sets =
            Api::<DaemonSet>::namespaced(self.0.clone(), &set.namespace().unwrap_or_default());
        sets.patch(&set.name_any(), &patch_params(), &Patch::Merge(patch)).await?;
        Ok(())
    }

    pub async fn delete_pod(&self, namespace: &str, name: &str, uid: &str) -> Result<()> {
        let only = Preconditions { uid: Some(uid.into()), resource_version: None };
        let pods = Api::<Pod>::namespaced(self.0.clone(), namespace);
        let deleted = pods.delete(name, &DeleteParams::default().preconditions(only)).await;
        match deleted.map_err(ApiError::from) {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    fn dynamic(&self, group: &str, version: &str, kind: &str) -> Api<DynamicObject> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        Api::all_with(self.0.clone(), &resource)
    }
}

/// Whether reading again and deciding anew may succeed.
pub fn is_retryable(error: &ApiError) -> bool {
    error.is_transient() || matches!(error, ApiError::Refused { code: 409, .. })
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(owner::FIELD_MANAGER.into()), ..PatchParams::default() }
}
