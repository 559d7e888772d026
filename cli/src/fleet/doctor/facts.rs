//! Everything that the checks read.

use anyhow::{Context, Result};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding};
use kube::Client;
use polydra_kubernetes::objects::{DeviceClass, DeviceTaintRule, Metadata, Pod};
use polydra_kubernetes::{ApiError, Fault, Release, ResourceApi, slim};
use polydra_model::lenient_version;

use super::probes::Gates;
use crate::cluster::{Access, Collection};
use crate::fleet::agents;
use crate::fleet::kinds::AcceleratorKinds;
use crate::fleet::read::{Objects, Query};

pub struct Facts {
    /// The API server's version, as the server writes it.
    pub version: String,
    pub objects: Objects,
    pub kinds: AcceleratorKinds,
    pub agents: Access<Vec<Pod>>,
    pub gates: Gates,
    pub classes: Access<Vec<DeviceClass>>,
    pub taint_rules: Access<Vec<DeviceTaintRule>>,
    pub authorization: Authorization,
}

/// What decides who may write classes and slices. Those are in no namespace, so no RoleBinding can
/// grant anything on them.
pub struct Authorization {
    pub roles: Access<Vec<ClusterRole>>,
    pub role_bindings: Access<Vec<ClusterRoleBinding>>,
    pub policy_bindings: Access<Vec<PolicyBinding>>,
}

slim! {
    /// A ValidatingAdmissionPolicyBinding, of which only the name matters.
    struct PolicyBinding { metadata: Metadata }
}

impl Facts {
    /// `home` is the namespace to read, and to make a dry run in, for a user who has only one.
    pub async fn read(client: &Client, home: &str, agents: &agents::Flags) -> Result<Self> {
        let version = client.apiserver_version().await.map_err(ApiError::from);
        let version = version.context("cannot read the cluster's version")?.git_version;
        let kinds = AcceleratorKinds::new(&[]);
        let (objects, agents, authorization) = tokio::try_join!(
            Objects::read(client, Query::new(home), &kinds),
            agents.list(client),
            Authorization::read(client)
        )?;
        let gates = Gates::probe(client, objects.dra_version, home).await;
        let rule_version = ResourceApi::taint_rule_version(client).await?;
        let (classes, taint_rules) = tokio::try_join!(
            Collection::if_served(objects.dra_version, "deviceclasses").list(client),
            Collection::if_served(rule_version, "devicetaintrules").list(client),
        )?;
        Ok(Self { version, objects, kinds, agents, gates, classes, taint_rules, authorization })
    }

    /// The 34 of 1.34.3.
    pub fn minor_version(&self) -> u64 {
        lenient_version(&self.version).minor
    }

    /// The scheduler is taken to be of the API server's release.
    pub fn scheduler_has(&self, fault: Fault) -> bool {
        Release::parse(&self.version).is_some_and(|release| release.has(fault))
    }
}

impl Authorization {
    async fn read(client: &Client) -> Result<Self> {
        let (rbac, admission) = ("rbac.authorization.k8s.io/v1", "admissionregistration.k8s.io/v1");
        let (roles, role_bindings, policy_bindings) = tokio::try_join!(
            Collection::new(rbac, "clusterroles").list(client),
            Collection::new(rbac, "clusterrolebindings").list(client),
            Collection::new(admission, "validatingadmissionpolicybindings").list(client),
        )?;
        Ok(Self { roles, role_bindings, policy_bindings })
    }
}
