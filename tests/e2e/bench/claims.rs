//! Claims that are allocated without the scheduler, and that no kubelet knows.

use anyhow::{Context, Result};
use k8s_openapi::api::resource::v1::{ResourceClaim, ResourceSlice};
use kube::api::{ListParams, Patch};
use kube::{Api, Client, ResourceExt};
use polydra_e2e::{NVIDIA, json};
use polydra_proto::dra::v1::Claim;

const NAMESPACE: &str = "default";

pub struct Claims {
    api: Api<ResourceClaim>,
    pub slices: Api<ResourceSlice>,
}

impl Claims {
    pub async fn new() -> Result<Self> {
        let client = Client::try_default().await?;
        Ok(Self { api: Api::namespaced(client.clone(), NAMESPACE), slices: Api::all(client) })
    }

    /// The names in the node's slices.
    pub async fn devices(&self) -> Result<Vec<String>> {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={}", NVIDIA.name));
        let slices = self.slices.list(&on_node).await?.into_iter();
        Ok(slices
            .flat_map(|slice| slice.spec.devices)
            .flatten()
            .map(|device| device.name)
            .collect())
    }

    pub async fn allocate(&self, device: &str) -> Result<Claim> {
        let request = json!({"name": "gpu", "exactly": {"deviceClassName": "nvidia.polydra.dev"}});
        let spec = json!({"devices": {"requests": [request]}});
        let claim = json!({"metadata": {"generateName": "bench-"}, "spec": spec});
        let claim = self.api.create(&Default::default(), &serde_json::from_value(claim)?).await?;
        let result = json!({
            "request": "gpu", "driver": "polydra.dev", "pool": NVIDIA.name, "device": device,
        });
        let status = json!({"status": {"allocation": {"devices": {"results": [result]}}}});
        let name = claim.name_any();
        self.api.patch_status(&name, &Default::default(), &Patch::Merge(status)).await?;
        Ok(Claim { namespace: NAMESPACE.into(), name, uid: claim.uid().context("no UID")? })
    }

    pub async fn delete(&self, claim: &Claim) -> Result<()> {
        Ok(self.api.delete(&claim.name, &Default::default()).await.map(drop)?)
    }
}
