//! Keeps our grants in the chart's admission policy, and finds out whether it is enforced.
//!
//! The grants are a match condition, not a parameter. An API server stops following a built-in
//! parameter kind for good once its policy has been deleted (kubernetes/kubernetes#130887), and
//! refuses every claim while it looks for a custom one.

use std::time::Duration;

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use kube::api::{DynamicObject, Patch, PatchParams, PostParams};
use kube::runtime::watcher::Config;
use kube::{Api, Resource};
use polydra_model::DRIVER;
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::grants::Grants;
use super::{RETRY, code, message};
use crate::cluster::Cluster;
use crate::store::{Store, store};

/// Of both the policy and its binding.
const NAME: &str = "polydra-canaries";
const CONDITION: &str = "not-granted";
/// An API server reloads its policies once a second.
const SETTLING: Duration = Duration::from_secs(2);
const PROBE_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
pub enum Enforcement {
    /// With the current grants.
    On,
    /// The policy has just changed.
    Unknown,
    Off(String),
}

/// An object's UID and generation.
type Revision = (Option<String>, Option<i64>);

pub struct Guard {
    cluster: Cluster,
    /// With the expression of our condition.
    policy: Store<(Revision, Option<String>)>,
    binding: Store<Revision>,
    /// What `enforcement` is about.
    judged: Option<(Revision, Revision)>,
    enforcement: Enforcement,
    next_probe: Instant,
}

impl Guard {
    /// Also returns the endless task that keeps it informed.
    pub fn watch(cluster: &Cluster) -> (Self, impl Future<Output = ()> + use<>) {
        let named = Config::default().fields(&format!("metadata.name={NAME}"));
        let (policy, follow_policy) =
            store(Api::all(cluster.client.clone()), named.clone(), read_policy);
        let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(cluster.client.clone());
        let (binding, follow_binding) = store(bindings, named, |binding| Some(revision(&binding)));
        let guard = Self {
            cluster: cluster.clone(),
            policy,
            binding,
            judged: None,
            enforcement: Enforcement::Unknown,
            next_probe: Instant::now(),
        };
        (guard, async { futures::join!(follow_policy, follow_binding).0 })
    }

    /// Returns when `enforce` may have a new answer.
    pub async fn changed(&mut self) {
        tokio::select! {
            _ = self.policy.changed() => {}
            _ = self.binding.changed() => {}
            () = sleep_until(self.next_probe) => {}
        }
    }

    pub async fn enforce(&mut self, grants: &Grants) -> Enforcement {
        let policy = self.policy.borrow_and_update().as_ref().map(|all| all.get(NAME).cloned());
        let binding = self.binding.borrow_and_update().as_ref().map(|all| all.get(NAME).cloned());
        let wanted = grants.cel();
        let (enforcement, wait) = match policy.zip(binding) {
            None => (Enforcement::Unknown, RETRY),
            Some((None, _)) => (off("is missing"), PROBE_INTERVAL),
            Some((_, None)) => (off("has no binding"), PROBE_INTERVAL),
            Some((Some((_, written)), _)) if written.as_ref() != Some(&wanted) => {
                (self.write(&wanted).await, RETRY)
            }
            Some((Some((policy, _)), Some(binding))) => {
                let current = Some((policy, binding));
                if std::mem::replace(&mut self.judged, current.clone()) != current {
                    (Enforcement::Unknown, SETTLING)
                } else if Instant::now() >= self.next_probe {
                    self.probe().await
                } else {
                    return self.enforcement.clone();
                }
            }
        };
        (self.enforcement, self.next_probe) = (enforcement.clone(), Instant::now() + wait);
        enforcement
    }

    /// Owns one entry of a list whose others are Helm's, so neither undoes the other.
    async fn write(&self, expression: &str) -> Enforcement {
        let patch = Patch::Apply(json!({
            "apiVersion": ValidatingAdmissionPolicy::api_version(&()),
            "kind": ValidatingAdmissionPolicy::kind(&()),
            "spec": {"matchConditions": [{"name": CONDITION, "expression": expression}]},
        }));
        let policies = Api::<ValidatingAdmissionPolicy>::all(self.cluster.client.clone());
        match policies.patch(NAME, &PatchParams::apply(DRIVER).force(), &patch).await {
            Ok(_) => Enforcement::Unknown,
            Err(error) => failed("cannot be updated", &error).unwrap_or(Enforcement::Unknown),
        }
    }

    /// Asks, as a dry run, for what no one is granted: a policy can exist and still refuse nothing.
    async fn probe(&self) -> (Enforcement, Duration) {
        let resource = self.cluster.resource("ResourceClaimTemplate");
        let class = "polydra-probe.impl.never-granted";
        let request = match self.cluster.version {
            "v1beta1" => json!({"name": "probe", "deviceClassName": class}),
            _ => json!({"name": "probe", "exactly": {"deviceClassName": class}}),
        };
        let template = DynamicObject::new("polydra-probe", &resource)
            .data(json!({"spec": {"spec": {"devices": {"requests": [request]}}}}));
        let templates = Api::default_namespaced_with(self.cluster.client.clone(), &resource);
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        match templates.create(&dry_run, &template).await {
            Ok(_) => (off("is not enforced"), RETRY),
            Err(error) if message(&error).contains(NAME) => (Enforcement::On, PROBE_INTERVAL),
            Err(error) => {
                (failed("cannot be tested", &error).unwrap_or(self.enforcement.clone()), RETRY)
            }
        }
    }
}

fn off(why: &str) -> Enforcement {
    Enforcement::Off(format!("the ValidatingAdmissionPolicy {NAME} {why}"))
}

/// An API server that is busy or away says nothing about the policy.
fn failed(what: &str, error: &kube::Error) -> Option<Enforcement> {
    tracing::warn!("the admission policy {what}: {}", message(error));
    let is_refusal = matches!(code(error), Some(400 | 403 | 413 | 422));
    is_refusal.then(|| off(&format!("{what}: {}", message(error))))
}

fn revision(object: &impl Resource) -> Revision {
    (object.meta().uid.clone(), object.meta().generation)
}

fn read_policy(policy: ValidatingAdmissionPolicy) -> Option<(Revision, Option<String>)> {
    let revision = revision(&policy);
    let mut conditions = policy.spec?.match_conditions.into_iter().flatten();
    Some((revision, conditions.find(|own| own.name == CONDITION).map(|own| own.expression)))
}
