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
use polydra_kubernetes::watch::cache_by_name;
use polydra_kubernetes::{ApiError, WatchCache};
use polydra_model::DRIVER;
use serde_json::{Map, json};
use tokio::time::{Instant, sleep_until};

use super::enforcement::Enforcement;
use super::failure::{RETRY, message};
use super::grants::Grants;
use crate::cluster::Cluster;

/// The name of both the policy and its binding.
const NAME: &str = "polydra-canaries";
/// The name of the match condition that has our grants.
const CONDITION: &str = "not-granted";
/// How long a changed policy takes to be enforced. An API server reloads them once a second.
const RELOAD_TIME: Duration = Duration::from_secs(2);
const PROBE_INTERVAL: Duration = Duration::from_secs(60);

/// The admission policy that keeps each canary to its namespaces.
pub struct CanaryPolicy {
    cluster: Cluster,
    policy: WatchCache<StoredPolicy>,
    binding: WatchCache<Revision>,
    /// The revisions of the policy and of its binding that `enforcement` is about.
    tested: Option<[Revision; 2]>,
    enforcement: Enforcement,
    next_probe: Instant,
}

#[derive(Clone, PartialEq)]
struct StoredPolicy {
    revision: Revision,
    /// The expression of our match condition, if the policy has it.
    condition: Option<String>,
}

/// Identifies one version of an object's spec.
#[derive(Clone, PartialEq)]
struct Revision {
    uid: Option<String>,
    generation: Option<i64>,
}

impl CanaryPolicy {
    /// Also returns the endless future that watches the policy and its binding.
    pub fn watch(cluster: &Cluster) -> (Self, impl Future<Output = ()> + use<>) {
        let named = Config::default().fields(&format!("metadata.name={NAME}"));
        let (policy, follow_policy) =
            cache_by_name(Api::all(cluster.client()), named.clone(), read_policy);
        let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(cluster.client());
        let (binding, follow_binding) =
            cache_by_name(bindings, named, |binding| Some(revision(&binding)));
        let policy = Self {
            cluster: cluster.clone(),
            policy,
            binding,
            tested: None,
            enforcement: Enforcement::Unknown,
            next_probe: Instant::now(),
        };
        let follow = async {
            tokio::select! {
                () = follow_policy => {}
                () = follow_binding => {}
            }
        };
        (policy, follow)
    }

    /// Returns when `enforce` may have a new answer.
    pub async fn changed(&mut self) {
        tokio::select! {
            _ = self.policy.changed() => {}
            _ = self.binding.changed() => {}
            () = sleep_until(self.next_probe) => {}
        }
    }

    /// Takes the next step towards a policy that is known to enforce these grants: writing them,
    /// waiting for the API server to load them, or probing. It sends at most one request.
    pub async fn enforce(&mut self, grants: &Grants) -> Enforcement {
        let (policy, binding) = (cached(&mut self.policy), cached(&mut self.binding));
        let wanted = grants.cel();
        let (enforcement, wait) = match policy.zip(binding) {
            None => (Enforcement::Unknown, RETRY),
            Some((None, _)) => (off("is missing"), PROBE_INTERVAL),
            Some((_, None)) => (off("has no binding"), PROBE_INTERVAL),
            Some((Some(policy), _)) if policy.condition.as_ref() != Some(&wanted) => {
                (self.write(&wanted).await, RETRY)
            }
            Some((Some(policy), Some(binding))) => {
                let current = Some([policy.revision, binding]);
                if self.tested != current {
                    self.tested = current;
                    (Enforcement::Unknown, RELOAD_TIME)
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

    /// Applies our match condition. We own that one entry of the list and Helm owns the others, so
    /// neither undoes the other's write.
    async fn write(&self, expression: &str) -> Enforcement {
        let patch = Patch::Apply(json!({
            "apiVersion": ValidatingAdmissionPolicy::api_version(&()),
            "kind": ValidatingAdmissionPolicy::kind(&()),
            "spec": {"matchConditions": [{"name": CONDITION, "expression": expression}]},
        }));
        let policies = Api::<ValidatingAdmissionPolicy>::all(self.cluster.client());
        match policies.patch(NAME, &PatchParams::apply(DRIVER).force(), &patch).await {
            Ok(_) => Enforcement::Unknown,
            Err(error) => {
                failed("cannot be updated", &error.into()).unwrap_or(Enforcement::Unknown)
            }
        }
    }

    /// Asks, as a dry run, for a DeviceClass that nobody is granted, since a policy can exist and
    /// still refuse nothing. Also returns how long to wait for the next probe.
    async fn probe(&self) -> (Enforcement, Duration) {
        let version = self.cluster.api.version();
        let resource = version.resource("ResourceClaimTemplate");
        let class = ("deviceClassName".to_owned(), "polydra-probe.impl.never-granted".into());
        let request = version.exact_request("probe", Map::from_iter([class]));
        let template = DynamicObject::new("polydra-probe", &resource)
            .data(json!({"spec": {"spec": {"devices": {"requests": [request]}}}}));
        let templates = Api::default_namespaced_with(self.cluster.client(), &resource);
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        match templates.create(&dry_run, &template).await.map_err(ApiError::from) {
            Ok(_) => (off("is not enforced"), RETRY),
            // The API server says which policy refused a request only in the refusal's message.
            Err(error) if message(&error).contains(NAME) => (Enforcement::On, PROBE_INTERVAL),
            Err(error) => {
                (failed("cannot be tested", &error).unwrap_or(self.enforcement.clone()), RETRY)
            }
        }
    }
}

/// `None` until the watch has listed, and then `Some(None)` if the object does not exist.
fn cached<T: Clone>(cache: &mut WatchCache<T>) -> Option<Option<T>> {
    cache.borrow_and_update().as_ref().map(|objects| objects.get(NAME).cloned())
}

fn off(why: &str) -> Enforcement {
    Enforcement::Off(format!("the ValidatingAdmissionPolicy {NAME} {why}"))
}

/// Logs a failed request, and returns what it shows about the policy. An API server that is busy or
/// away shows nothing.
fn failed(what: &str, error: &ApiError) -> Option<Enforcement> {
    tracing::warn!("the admission policy {what}: {}", message(error));
    let is_refusal = matches!(error.code(), Some(400 | 403 | 413 | 422));
    is_refusal.then(|| off(&format!("{what}: {}", message(error))))
}

fn revision(object: &impl Resource) -> Revision {
    Revision { uid: object.meta().uid.clone(), generation: object.meta().generation }
}

fn read_policy(policy: ValidatingAdmissionPolicy) -> Option<StoredPolicy> {
    let revision = revision(&policy);
    let mut conditions = policy.spec?.match_conditions.into_iter().flatten();
    let ours = conditions.find(|condition| condition.name == CONDITION);
    Some(StoredPolicy { revision, condition: ours.map(|condition| condition.expression) })
}
