//! The pod or claim that the user asked about, with its claims and events.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
// This one pod is read whole: its affinity, tolerations, gates and messages all matter.
use k8s_openapi::api::core::v1::{Event, Pod, PodCondition, PodResourceClaim, PodSpec};
use kube::ResourceExt;
use polydra_kubernetes::objects::{self, ClaimSpec, Request, ResourceClaim, ResourceClaimTemplate};

use super::reader::Reader;
use crate::cluster::{Access, Collection};

const POD: &str = "Pod";
const CLAIM: &str = "ResourceClaim";

/// A claim with what its drivers report of its devices.
pub type Claim = ResourceClaim<serde_json::Value>;

/// The command's argument.
#[derive(Clone)]
pub struct Target {
    /// `None` for a bare name, which may be a pod's or a claim's.
    kind: Option<&'static str>,
    pub name: String,
}

/// What is to be explained.
pub struct Subject {
    /// The kind of the object that the user named.
    pub kind: &'static str,
    /// The pod itself. For a claim, a pod that uses it, and if possible one that does not run yet.
    pub pod: Option<Pod>,
    pub claims: Vec<PodClaim>,
    /// How much the pod asks for of each extended resource.
    pub extended_resources: BTreeMap<String, usize>,
    /// The pod's events, oldest first.
    pub events: Vec<Event>,
}

/// One claim that the pod needs, whether or not it exists.
pub struct PodClaim {
    /// What the pod's `resourceClaims` calls it.
    pub name_in_pod: String,
    /// The name of the claim, or of its template while there is no claim.
    pub name: String,
    pub state: ClaimState,
}

pub enum ClaimState {
    Exists(Box<Claim>),
    /// The template exists and has this spec, but no claim has been made from it.
    Uncreated(ClaimSpec),
    /// The claim or the template does not exist.
    Absent {
        kind: &'static str,
    },
    Forbidden,
}

impl Target {
    pub fn parse(text: &str) -> Result<Self> {
        let (kind, name) = text.split_once('/').unwrap_or(("", text));
        let kind = match kind.to_lowercase().trim_end_matches(".resource.k8s.io") {
            "" => None,
            "po" | "pod" | "pods" => Some(POD),
            "claim" | "claims" | "resourceclaim" | "resourceclaims" => Some(CLAIM),
            _ => bail!("{kind:?} is neither pod nor claim"),
        };
        let is_allowed = |character| matches!(character, 'a'..='z' | '0'..='9' | '-' | '.');
        ensure!(
            name.starts_with(char::is_alphanumeric) && name.chars().all(is_allowed),
            "{name:?} is not a name of lower-case letters, digits, - and ."
        );
        Ok(Self { kind, name: name.into() })
    }
}

impl Subject {
    pub async fn read(reader: &Reader<'_>, target: &Target) -> Result<Self> {
        let (name, namespace) = (&target.name, reader.namespace);
        if target.kind != Some(CLAIM)
            && let Access::Read(pod) = reader.get(Collection::new("v1", "pods"), name).await?
        {
            return Self::of_pod(reader, POD, pod).await;
        }
        if target.kind != Some(POD)
            && let Access::Read(claim) = reader.get(reader.dra("resourceclaims"), name).await?
        {
            return Self::of_claim(reader, claim).await;
        }
        match (&reader.forbidden()[..], target.kind.unwrap_or("Pod or ResourceClaim")) {
            ([], kind) => bail!("namespace {namespace} has no {kind} {name}"),
            (kinds, _) => bail!("you may not read {} in namespace {namespace}", kinds.join(" or ")),
        }
    }

    async fn of_claim(reader: &Reader<'_>, claim: Claim) -> Result<Self> {
        let name = claim.metadata.name.clone();
        let uses_claim = |pod: &Pod| {
            let is_named =
                |entry: &PodResourceClaim| entry.resource_claim_name.as_ref() == Some(&name);
            claim_entries(pod).iter().any(is_named) && !has_ended(pod)
        };
        let pods =
            reader.list(Collection::new("v1", "pods").in_namespace(reader.namespace)).await?;
        let users = pods.into_iter().flatten().filter(uses_claim);
        if let Some(pod) = users.min_by_key(|pod| phase(pod) == "Running") {
            return Self::of_pod(reader, CLAIM, pod).await;
        }
        let state = ClaimState::Exists(claim.into());
        Ok(Self {
            kind: CLAIM,
            pod: None,
            claims: vec![PodClaim { name_in_pod: String::new(), name, state }],
            extended_resources: BTreeMap::new(),
            events: Vec::new(),
        })
    }

    async fn of_pod(reader: &Reader<'_>, kind: &'static str, pod: Pod) -> Result<Self> {
        let mut claims = Vec::new();
        for entry in claim_entries(&pod) {
            claims.extend(PodClaim::read(reader, entry).await?);
        }
        let about_pod = format!("involvedObject.uid={}", pod.uid().unwrap_or_default());
        let events = Collection::new("v1", "events").in_namespace(reader.namespace);
        let events = reader.list(events.with_fields(Some(about_pod))).await?;
        let mut events: Vec<Event> = events.unwrap_or_default();
        events.sort_by_key(|event| {
            let repeated = event.series.iter().flat_map(|series| &series.last_observed_time);
            let precise = repeated.chain(&event.event_time).next().map(|time| time.0);
            precise.or(event.last_timestamp.as_ref().map(|time| time.0))
        });
        let spec = pod.spec.as_ref().map(objects::PodSpec::from).unwrap_or_default();
        let extended_resources = (spec.extended_resources().into_iter())
            .map(|(name, count)| (name.into(), count.min(u32::MAX.into()) as usize))
            .collect();
        Ok(Self { kind, pod: Some(pod), claims, extended_resources, events })
    }

    pub fn spec(&self) -> Option<&PodSpec> {
        self.pod.as_ref()?.spec.as_ref()
    }

    /// Whether it asks for a device, through a claim or an extended resource.
    pub fn wants_devices(&self) -> bool {
        !self.claims.is_empty() || !self.extended_resources.is_empty()
    }

    pub fn has_ended(&self) -> bool {
        self.pod.as_ref().is_some_and(has_ended)
    }

    /// Whether the scheduler has nothing more to do for it.
    pub fn is_placed(&self) -> bool {
        match &self.pod {
            Some(pod) => has_ended(pod) || self.spec().is_some_and(|spec| spec.node_name.is_some()),
            None => self.claims.iter().all(|claim| claim.allocated().is_some()),
        }
    }

    /// Each request and subrequest of the claims that have no devices yet.
    pub fn pending_requests(&self) -> impl Iterator<Item = &Request> {
        let specs = self.claims.iter().filter_map(PodClaim::pending);
        specs.flat_map(ClaimSpec::choices).map(|(_, request)| request)
    }

    /// The pod's condition of this type.
    pub fn condition(&self, name: &str) -> Option<&PodCondition> {
        let conditions = self.pod.as_ref()?.status.as_ref()?.conditions.as_ref()?;
        conditions.iter().find(|condition| condition.type_ == name)
    }

    /// The messages of the pod's events with this reason, newest first.
    pub fn event_messages(&self, reason: &str) -> impl Iterator<Item = &str> {
        let events = self.events.iter().rev();
        let events = events.filter(move |event| event.reason.as_deref() == Some(reason));
        events.filter_map(|event| event.message.as_deref())
    }

    /// The names of the pod's scheduling gates.
    pub fn gates(&self) -> impl Iterator<Item = &str> {
        let gates = self.spec().into_iter().flat_map(|spec| &spec.scheduling_gates);
        gates.flatten().map(|gate| gate.name.as_str())
    }
}

pub fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending")
}

fn has_ended(pod: &Pod) -> bool {
    objects::is_final_phase(phase(pod))
}

/// The pod's `resourceClaims`, with each template replaced by the claim that was made from it, and
/// then the claim that the scheduler made for its extended resources.
fn claim_entries(pod: &Pod) -> Vec<PodResourceClaim> {
    let declared = pod.spec.as_ref().and_then(|spec| spec.resource_claims.clone());
    let mut entries = declared.unwrap_or_default();
    let Some(status) = &pod.status else { return entries };
    for made in status.resource_claim_statuses.iter().flatten() {
        for entry in entries.iter_mut().filter(|entry| entry.name == made.name) {
            entry.resource_claim_name = made.resource_claim_name.clone();
            entry.resource_claim_template_name = None;
        }
    }
    entries.extend(status.extended_resource_claim_status.iter().map(|made| PodResourceClaim {
        resource_claim_name: Some(made.resource_claim_name.clone()),
        ..PodResourceClaim::default()
    }));
    entries
}

impl PodClaim {
    /// Returns `None` where Kubernetes has decided that the entry needs no claim.
    async fn read(reader: &Reader<'_>, entry: PodResourceClaim) -> Result<Option<Self>> {
        let (state, name) = match (entry.resource_claim_name, entry.resource_claim_template_name) {
            (Some(name), _) => match reader.get(reader.dra("resourceclaims"), &name).await? {
                Access::Read(claim) => (ClaimState::Exists(Box::new(claim)), name),
                Access::Missing => (ClaimState::Absent { kind: CLAIM }, name),
                Access::Forbidden => (ClaimState::Forbidden, name),
            },
            (None, Some(name)) => {
                let templates = reader.dra("resourceclaimtemplates");
                match reader.get::<ResourceClaimTemplate>(templates, &name).await? {
                    Access::Read(template) => (ClaimState::Uncreated(template.spec.spec), name),
                    Access::Missing => (ClaimState::Absent { kind: "ResourceClaimTemplate" }, name),
                    Access::Forbidden => (ClaimState::Forbidden, name),
                }
            }
            (None, None) => return Ok(None),
        };
        Ok(Some(Self { name_in_pod: entry.name, name, state }))
    }

    /// The claim, if it exists and has its devices.
    pub fn allocated(&self) -> Option<&Claim> {
        match &self.state {
            ClaimState::Exists(claim) if claim.is_allocated() => Some(claim),
            _ => None,
        }
    }

    /// What the claim asks for, if that is known and it has no devices yet.
    pub fn pending(&self) -> Option<&ClaimSpec> {
        match &self.state {
            ClaimState::Exists(claim) => (!claim.is_allocated()).then_some(&claim.spec),
            ClaimState::Uncreated(spec) => Some(spec),
            ClaimState::Absent { .. } | ClaimState::Forbidden => None,
        }
    }
}
