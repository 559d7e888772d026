//! Where a command learns about classes and devices: a file, the cluster, or both.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client};
use polydra_api::classes::{AcceleratorClass, Attributes, KIND, Spec};
use polydra_model::DRIVER;
use polydra_slices::{ApiError, Release, ResourceApi};

use crate::convert::ApiVersion;
use crate::files::{self, items, text};
use crate::{cluster, files::warn};

#[derive(clap::Args)]
#[group(id = "catalog")]
pub struct Flags {
    /// Read the AcceleratorClass from this file, not from the cluster
    #[arg(long, env = "POLYDRA_CLASS_FILE", value_name = "FILE")]
    class_file: Option<PathBuf>,

    /// Ask no cluster
    #[arg(long, env = "POLYDRA_OFFLINE")]
    offline: bool,

    #[command(flatten)]
    cluster: cluster::Flags,
}

impl Flags {
    /// `None` with `--offline`, and where no cluster is configured.
    pub async fn connect(&self) -> Result<Option<Cluster>> {
        if self.offline {
            return Ok(None);
        }
        let Some(client) = self.cluster.connect_if_configured().await? else {
            warn("no kubeconfig was found, so this is as with --offline");
            return Ok(None);
        };
        Cluster::new(client).await.context("give --offline to do without the cluster").map(Some)
    }

    /// `None` if there is neither a file nor a cluster.
    pub async fn class(&self, cluster: Option<&Cluster>, name: &str) -> Result<Option<Spec>> {
        let Some(path) = &self.class_file else {
            let Some(cluster) = cluster else { return Ok(None) };
            return cluster.class(name).await.map(Some);
        };
        let is_it = |own: &_| text(own, "/kind") == KIND && text(own, "/metadata/name") == name;
        let found = files::documents(path)?.into_iter().find(is_it);
        let class = found.with_context(|| format!("it has no {KIND} {name}"));
        let class = class.and_then(files::typed::<AcceleratorClass>);
        Ok(Some(class.with_context(|| path.display().to_string())?.spec))
    }
}

/// Each node's published devices, by name.
pub type Fleet = BTreeMap<String, BTreeMap<String, Attributes>>;

pub struct Cluster {
    pub client: Client,
    pub version: ApiVersion,
    pub release: Option<Release>,
}

impl Cluster {
    pub async fn new(client: Client) -> Result<Self> {
        let api = ResourceApi::discover(client.clone()).await?;
        let version = match api.version().name() {
            "v1beta1" => ApiVersion::V1beta1,
            "v1beta2" => ApiVersion::V1beta2,
            _ => ApiVersion::V1,
        };
        Ok(Self { client, version, release: api.release().await? })
    }

    /// A kind of `resource.k8s.io`.
    pub fn resource(&self, kind: &str) -> ApiResource {
        let version = self.version.as_str().rsplit('/').next().unwrap_or_default();
        ApiResource::from_gvk(&GroupVersionKind::gvk("resource.k8s.io", version, kind))
    }

    pub async fn all(
        &self,
        kind: &str,
        params: ListParams,
    ) -> Result<Vec<DynamicObject>, ApiError> {
        cluster::list(&Api::all_with(self.client.clone(), &self.resource(kind)), params).await
    }

    pub async fn class(&self, name: &str) -> Result<Spec> {
        let classes = Api::<AcceleratorClass>::all(self.client.clone());
        match classes.get(name).await.map_err(ApiError::from) {
            Ok(class) => Ok(class.spec),
            Err(error) if error.is_not_found() => {
                bail!("the cluster has no {KIND} {name}; see kubectl get acceleratorclasses")
            }
            Err(error) => Err(error).with_context(|| format!("cannot read the {KIND} {name}")),
        }
    }

    pub async fn fleet(&self) -> Result<Fleet, ApiError> {
        let ours = ListParams::default().fields(&format!("spec.driver={DRIVER}"));
        Ok(fleet_of(&self.all("ResourceSlice", ours).await?))
    }
}

/// Only the newest generation of a pool counts, as for the scheduler.
fn fleet_of(slices: &[DynamicObject]) -> Fleet {
    let mut pools = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for DynamicObject { data, .. } in slices {
        let generation = data.pointer("/spec/pool/generation").and_then(|number| number.as_i64());
        let generations = pools.entry(text(data, "/spec/pool/name")).or_default();
        generations.entry(generation).or_default().extend(items(data, "/spec/devices"));
    }
    let named = |device| (text(device, "/name").to_owned(), Attributes::of_slice_device(device));
    let newest = pools.into_iter().filter_map(|(pool, mut generations)| {
        Some((pool.to_owned(), generations.pop_last()?.1.into_iter().map(named).collect()))
    });
    newest.collect()
}

/// A DNS label, as the names of classes, implementations and namespaces are.
pub fn label(text: &str) -> Result<String, String> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let is_label = (1..=63).contains(&text.len())
        && text.chars().all(is_allowed)
        && text.trim_matches('-') == text;
    is_label.then(|| text.into()).ok_or_else(|| {
        format!("{text:?} is not a name of up to 63 lower-case letters, digits and inner hyphens")
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pools_older_generation_adds_no_device() {
        let slices = [("a", 2, "x"), ("a", 1, "stale"), ("a", 2, "y"), ("b", 1, "z")];
        let slices = slices.map(|(pool, generation, device)| {
            let pool = json!({"name": pool, "generation": generation});
            let spec = json!({"pool": pool, "devices": [{"name": device}]});
            serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap()
        });
        let devices = fleet_of(&slices).into_values().flat_map(BTreeMap::into_keys);
        assert_eq!(Vec::from_iter(devices), ["x", "y", "z"]);
    }
}
