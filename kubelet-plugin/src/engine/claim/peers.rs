//! Keeps a job from running on two families of device when its pods have claims of their own.
//!
//! The scheduler allocates each such claim by itself, so on a class with hardware from several
//! vendors it may give each pod another. Nothing earlier can prevent that: admission sees a pod or
//! a claim but never both, and these pods must start while the controller is down. So the agent
//! compares a claim with those of the pod's peers before it first gives the claim its devices.
//!
//! Each agent lists the peers after its own pod has been bound. Of two pods that start at the same
//! time, at least one therefore sees the other.

use std::collections::BTreeSet;

use kube::api::ListParams;
use polydra_api::classes::Variant;
use polydra_api::placement::{GATE, JOB, JobId, RESOURCE_PREFIX};
use polydra_families::Families;
use polydra_kubernetes::objects::{Pod, ResourceClaim, Skipped, UNFINISHED_PODS};
use polydra_kubernetes::{ApiError, ResourceApi, list};
use polydra_model::DRIVER;
use serde_json::Value;

use super::class;

/// Why a claim may not have its devices beside the claims of its pod's peers.
#[derive(Debug, thiserror::Error)]
pub enum PeerError {
    #[error("cannot compare the claim with those of its job's other pods: {0}")]
    Api(#[from] ApiError),
    #[error(
        "{job} would be split across vendors: this pod has {family} devices of the class {class}, \
         and pod {peer} has {peer_family} devices. Ask with the limit {RESOURCE_PREFIX}{class} or \
         `polydra claim --into`, so that the job is placed as a whole. If its pods do not work \
         together, give them the annotation {JOB}: \"\""
    )]
    Split {
        job: Box<JobId>,
        class: String,
        family: &'static str,
        peer: String,
        peer_family: &'static str,
    },
}

/// What one request has been given of a class.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ClassUse {
    class: String,
    /// The request's own selectors. Pods that select differently have asked to differ.
    selectors: Vec<String>,
    family: &'static str,
}

/// The parts of a claim that are compared with its peers' claims.
#[derive(Debug, Default)]
struct ClassUses {
    uses: BTreeSet<ClassUse>,
    /// The name of the one pod that the claim is reserved for.
    pod: String,
}

impl ClassUses {
    /// It is empty for a claim that the controller has placed, and for one that several pods have.
    fn of<Parameters>(claim: &ResourceClaim<Skipped, Parameters>, families: &Families) -> Self {
        let [pod] = &claim.status.reserved_for[..] else { return Self::default() };
        if !pod.is_pod() || claim.metadata.labels.contains_key(GATE) {
            return Self::default();
        }
        let held = claim.results().iter();
        let held = held.filter(|result| result.driver == DRIVER && !result.admin_access);
        let uses = held.filter_map(|result| {
            let request = claim.spec.request_of(result)?;
            let (class, Variant::Whole) = Variant::parse(&request.device_class_name)? else {
                return None;
            };
            let selectors = request.selectors.iter().map(|one| one.cel.expression.clone());
            let family = families.of_device(&result.device)?.name();
            Some(ClassUse { class: class.into(), selectors: selectors.collect(), family })
        });
        Self { uses: uses.collect(), pod: pod.name.clone() }
    }
}

/// Fails if the peers of the claim's pod have devices of the same class from another family.
pub async fn check_peers<Parameters>(
    api: &ResourceApi,
    claim: &ResourceClaim<Skipped, Parameters>,
    families: &Families,
) -> Result<(), PeerError> {
    let (ClassUses { uses, pod }, namespace) =
        (ClassUses::of(claim, families), &claim.metadata.namespace);
    for used in uses {
        if !may_span_vendors(api, &used.class).await {
            continue;
        }
        let Some((job, peers)) = peers(api, namespace, &pod).await? else { return Ok(()) };
        let names = BTreeSet::from_iter(peers.iter().flat_map(Pod::declared_claims));
        let path = list::path(api.version().with_group(), Some(namespace), "resourceclaims");
        let is_of_peer = |claim: &ResourceClaim| names.contains(&*claim.metadata.name);
        let claims = list::filtered(api.client(), &path, ListParams::default(), is_of_peer).await?;
        let of_peers = Vec::from_iter(claims.iter().map(|claim| ClassUses::of(claim, families)));
        let running = peers.iter().filter(|peer| peer.status.phase == "Running");
        let running = BTreeSet::from_iter(running.map(|peer| peer.metadata.name.as_str()));
        if let Some((peer, peer_family)) = differing_peer(&used, &of_peers, &running) {
            let ClassUse { class, family, .. } = used;
            return Err(PeerError::Split {
                job: job.into(),
                class,
                family,
                peer: peer.into(),
                peer_family,
            });
        }
    }
    Ok(())
}

/// Spares most claims the comparison. A class whose runtimes are not known may have any, and a name
/// that is no class has none.
async fn may_span_vendors(api: &ResourceApi, name: &str) -> bool {
    match class::read_class(api, name).await {
        Ok(None) => false,
        Ok(Some(class)) => {
            let runtimes = class.pointer("/status/runtimes").and_then(Value::as_array);
            runtimes.is_none_or(|runtimes| runtimes.len() != 1)
        }
        Err(_) => true,
    }
}

/// The pod's job, and those of its other pods that have a node. `None` if there are none.
async fn peers(
    api: &ResourceApi,
    namespace: &str,
    name: &str,
) -> Result<Option<(JobId, Vec<Pod>)>, ApiError> {
    let path = list::path("v1", Some(namespace), "pods");
    let named = ListParams::default().fields(&format!("metadata.name={name}"));
    let found = list::filtered::<Pod>(api.client(), &path, named, |_| true).await?;
    let Some(pod) = found.first() else { return Ok(None) };
    let job = JobId::of(&pod.metadata);
    if job.is_one_pod() {
        return Ok(None);
    }
    let of_job = ListParams::default().labels(&job.label_selector(&pod.metadata));
    let is_peer = |other: &Pod| {
        other.is_bound()
            && other.metadata.name != name
            && other.metadata.deletion_timestamp.is_none()
            && JobId::of(&other.metadata) == job
    };
    let peers =
        list::filtered(api.client(), &path, of_job.fields(UNFINISHED_PODS), is_peer).await?;
    Ok((!peers.is_empty()).then_some((job, peers)))
}

/// A peer that keeps the claim from its devices, and that peer's family.
///
/// Once a peer runs, only running peers count, so that one which was refused keeps no other out.
/// Until then any peer may be about to start, so all must agree.
fn differing_peer<'a>(
    used: &ClassUse,
    of_peers: &'a [ClassUses],
    running: &BTreeSet<&str>,
) -> Option<(&'a str, &'static str)> {
    let all = of_peers.iter().flat_map(|peer| peer.uses.iter().map(move |one| (&*peer.pod, one)));
    let alike = all.filter(|(_, one)| one.class == used.class && one.selectors == used.selectors);
    let (started, starting): (Vec<_>, Vec<_>) =
        alike.map(|(pod, one)| (pod, one.family)).partition(|(pod, _)| running.contains(pod));
    if started.iter().any(|(_, family)| *family == used.family) {
        return None;
    }
    started.into_iter().chain(starting).find(|(_, family)| *family != used.family)
}

#[cfg(test)]
mod tests;
