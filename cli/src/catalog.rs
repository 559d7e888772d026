//! Where `claim`, `quota` and `accept` learn about classes and devices: a file, the cluster, or
//! both.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use kube::api::ListParams;
use kube::{Api, Client};
use polydra_api::classes::{AcceleratorClass, Attributes, KIND, Spec};
use polydra_kubernetes::objects::{DeviceClass, ResourceSlice, current_slices};
use polydra_kubernetes::{ApiError, ApiVersion, Release, ResourceApi, list};
use polydra_model::DRIVER;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::json::text;
use crate::terminal::warn;
use crate::{cluster, files};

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
    /// Connects to the cluster. Returns `None` with `--offline`, or if no cluster is configured.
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

    /// The class from `--class-file`, or else from the cluster. Returns `None` if there is neither.
    pub async fn class(&self, cluster: Option<&Cluster>, name: &str) -> Result<Option<Spec>> {
        let Some(path) = &self.class_file else {
            let Some(cluster) = cluster else { return Ok(None) };
            return cluster.class(name).await.map(Some);
        };
        let mut classes = files::documents(path)?;
        classes.retain(|object| text(object, "/kind") == KIND);
        let is_wanted = |class: &&Value| text(class, "/metadata/name") == name;
        let class = classes.iter().find(is_wanted).cloned().with_context(|| {
            let names = Vec::from_iter(classes.iter().map(|class| text(class, "/metadata/name")));
            match &names[..] {
                [] => format!("it has no {KIND} {name}, and no other document of that kind"),
                _ => format!("it has no {KIND} {name}, only {names:?}"),
            }
        });
        let class = class.and_then(files::typed::<ClassDocument>);
        Ok(Some(class.with_context(|| path.display().to_string())?.spec))
    }
}

/// All that is read of an AcceleratorClass in a file.
#[derive(serde::Deserialize)]
struct ClassDocument {
    #[serde(default)]
    spec: Spec,
}

/// The devices that our agents publish, by node and then by name.
pub type Fleet = BTreeMap<String, BTreeMap<String, Attributes>>;

/// A cluster that has DRA.
pub struct Cluster {
    pub client: Client,
    /// The newest version of `resource.k8s.io` that it serves.
    pub version: ApiVersion,
    /// `None` if the API server does not tell.
    pub release: Option<Release>,
}

impl Cluster {
    pub async fn new(client: Client) -> Result<Self> {
        let api = ResourceApi::discover(client.clone()).await?;
        Ok(Self { client, version: api.version(), release: api.release().await? })
    }

    pub async fn class(&self, name: &str) -> Result<Spec> {
        self.find_class(name).await?.with_context(|| {
            format!(
                "the cluster has no {KIND} {name}; polydra classes lists them, and an admin makes \
                 one with polydra new-class"
            )
        })
    }

    pub async fn find_class(&self, name: &str) -> Result<Option<Spec>> {
        let classes = Api::<AcceleratorClass>::all(self.client.clone());
        match classes.get(name).await.map_err(ApiError::from) {
            Ok(class) => Ok(Some(class.spec)),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot read the {KIND} {name}")),
        }
    }

    /// The DeviceClasses of every driver.
    pub async fn device_classes(&self) -> Result<Vec<DeviceClass>, ApiError> {
        self.list("deviceclasses", ListParams::default()).await
    }

    pub async fn fleet(&self) -> Result<Fleet, ApiError> {
        let ours = ListParams::default().fields(&format!("spec.driver={DRIVER}"));
        Ok(fleet_of(&self.list("resourceslices", ours).await?))
    }

    async fn list<T: DeserializeOwned>(
        &self,
        plural: &str,
        params: ListParams,
    ) -> Result<Vec<T>, ApiError> {
        let path = list::path(self.version.with_group(), None, plural);
        list::filtered(&self.client, &path, params, |_| true).await
    }
}

/// Each of our pools has the name of its node.
fn fleet_of(slices: &[ResourceSlice]) -> Fleet {
    let mut fleet = Fleet::new();
    for ResourceSlice { spec, .. } in current_slices(slices).filter(|slice| !slice.is_template()) {
        let devices = (spec.devices.iter())
            .map(|device| (device.name.clone(), Attributes::from(&device.attributes)));
        fleet.entry(spec.pool.name.clone()).or_default().extend(devices);
    }
    fleet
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
