//! The pod or claim that was asked about, with its claims and events.

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::{Event, Pod, PodCondition, PodResourceClaim, PodSpec};
use kube::ResourceExt;

use super::objects::{Claim, ClaimSpec, ClaimStatus, Template};
use super::reader::Reader;
use crate::cluster::Access;

const POD: &str = "Pod";
const CLAIM: &str = "ResourceClaim";

#[derive(Clone)]
pub struct Target {
    kind: Option<&'static str>,
    pub name: String,
}

pub struct Subject {
    pub kind: &'static str,
    /// For a claim, the pod that it most concerns.
    pub pod: Option<Pod>,
    pub claims: Vec<Wanted>,
    /// The pod's, oldest first.
    pub events: Vec<Event>,
}

pub struct Wanted {
    /// What the pod calls it.
    pub entry: String,
    /// Of the claim, or of its template while there is no claim.
    pub name: String,
    pub state: State,
}

pub enum State {
    Exists(Box<Claim>),
    Uncreated(ClaimSpec),
    /// With the kind that does not exist.
    Absent(&'static str),
    Forbidden,
}

impl Target {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once('/').unwrap_or(("", text));
        let kind = match kind.to_lowercase().trim_end_matches(".resource.k8s.io") {
            "" => None,
            "po" | "pod" | "pods" => Some(POD),
            "claim" | "claims" | "resourceclaim" | "resourceclaims" => Some(CLAIM),
            _ => return Err(format!("{kind:?} is neither pod nor claim")),
        };
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
        if !name.starts_with(char::is_alphanumeric) || !name.chars().all(is_allowed) {
            return Err(format!("{name:?} is not a name of lower-case letters, digits, - and ."));
        }
        Ok(Self { kind, name: name.into() })
    }
}

impl Subject {
    pub async fn read(reader: &Reader<'_>, target: &Target) -> Result<Self> {
        let (name, namespace) = (&target.name, reader.namespace);
        if target.kind != Some(CLAIM)
            && let Access::Read(pod) = reader.get("v1", "pods", name).await?
        {
            return Self::of_pod(reader, POD, pod).await;
        }
        if target.kind != Some(POD)
            && let Access::Read(claim) = reader.get(&reader.dra, "resourceclaims", name).await?
        {
            return Self::of_claim(reader, claim).await;
        }
        match (&reader.forbidden()[..], target.kind.unwrap_or("Pod or ResourceClaim")) {
            ([], kind) => bail!("namespace {namespace} has no {kind} {name}"),
            (kinds, _) => bail!("you may not read {} in namespace {namespace}", kinds.join(" or ")),
        }
    }

    async fn of_claim(reader: &Reader<'_>, claim: Claim) -> Result<Self> {
        let name = claim.name_any();
        let uses_it = |pod: &Pod| {
            let mut names = entries(pod).into_iter().filter_map(|own| own.resource_claim_name);
            names.any(|own| own == name) && !matches!(phase(pod), "Succeeded" | "Failed")
        };
        let pods = reader.list("v1", Some(reader.namespace), "pods", "").await?;
        let users = pods.into_iter().flatten().filter(uses_it);
        if let Some(pod) = users.min_by_key(|pod| phase(pod) == "Running") {
            return Self::of_pod(reader, CLAIM, pod).await;
        }
        let wanted = Wanted { entry: String::new(), name, state: State::Exists(claim.into()) };
        Ok(Self { kind: CLAIM, pod: None, claims: vec![wanted], events: Vec::new() })
    }

    async fn of_pod(reader: &Reader<'_>, kind: &'static str, pod: Pod) -> Result<Self> {
        let mut claims = Vec::new();
        for entry in entries(&pod) {
            claims.extend(Wanted::read(reader, entry).await?);
        }
        let about = format!("involvedObject.uid={}", pod.uid().unwrap_or_default());
        let events = reader.list("v1", Some(reader.namespace), "events", &about).await?;
        let mut events: Vec<Event> = events.unwrap_or_default();
        events.sort_by_key(|own| {
            let repeated = own.series.as_ref().and_then(|all| all.last_observed_time.as_ref());
            let precise = repeated.or(own.event_time.as_ref()).map(|time| time.0);
            precise.or(own.last_timestamp.as_ref().map(|time| time.0))
        });
        Ok(Self { kind, pod: Some(pod), claims, events })
    }

    pub fn spec(&self) -> Option<&PodSpec> {
        self.pod.as_ref()?.spec.as_ref()
    }

    /// Whether the scheduler has nothing more to do for it.
    pub fn is_placed(&self) -> bool {
        match &self.pod {
            Some(pod) => {
                matches!(phase(pod), "Succeeded" | "Failed")
                    || self.spec().is_some_and(|spec| spec.node_name.is_some())
            }
            None => self.claims.iter().all(|own| own.allocated().is_some()),
        }
    }

    pub fn condition(&self, name: &str) -> Option<&PodCondition> {
        self.pod.as_ref()?.status.as_ref()?.conditions.iter().flatten().find(|c| c.type_ == name)
    }

    /// The messages of the events with this reason, newest first.
    pub fn told(&self, reason: &str) -> impl Iterator<Item = &str> {
        let events = self.events.iter().rev();
        let events = events.filter(move |own| own.reason.as_deref() == Some(reason));
        events.filter_map(|own| own.message.as_deref())
    }
}

pub fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|own| own.phase.as_deref()).unwrap_or("Pending")
}

/// With the name of each claim that has been made for the pod.
fn entries(pod: &Pod) -> Vec<PodResourceClaim> {
    let mut all = pod.spec.as_ref().and_then(|own| own.resource_claims.clone()).unwrap_or_default();
    let Some(status) = &pod.status else { return all };
    for made in status.resource_claim_statuses.iter().flatten() {
        for entry in all.iter_mut().filter(|own| own.name == made.name) {
            entry.resource_claim_name = made.resource_claim_name.clone();
            entry.resource_claim_template_name = None;
        }
    }
    all.extend(status.extended_resource_claim_status.iter().map(|made| PodResourceClaim {
        resource_claim_name: Some(made.resource_claim_name.clone()),
        ..PodResourceClaim::default()
    }));
    all
}

impl Wanted {
    /// `None` where the claim controller has decided that it needs no claim.
    async fn read(reader: &Reader<'_>, entry: PodResourceClaim) -> Result<Option<Self>> {
        let (state, name) = match (entry.resource_claim_name, entry.resource_claim_template_name) {
            (Some(name), _) => match reader.get(&reader.dra, "resourceclaims", &name).await? {
                Access::Read(claim) => (State::Exists(claim), name),
                Access::Missing => (State::Absent(CLAIM), name),
                Access::Forbidden => (State::Forbidden, name),
            },
            (_, Some(name)) => {
                match reader.get::<Template>(&reader.dra, "resourceclaimtemplates", &name).await? {
                    Access::Read(template) => (State::Uncreated(template.spec.spec), name),
                    Access::Missing => (State::Absent("ResourceClaimTemplate"), name),
                    Access::Forbidden => (State::Forbidden, name),
                }
            }
            (None, None) => return Ok(None),
        };
        Ok(Some(Self { entry: entry.name, name, state }))
    }

    pub fn allocated(&self) -> Option<(&ClaimSpec, &ClaimStatus)> {
        let State::Exists(claim) = &self.state else { return None };
        Some((&claim.spec, claim.status.as_ref().filter(|own| own.allocation.is_some())?))
    }

    /// What it asks for, while it has no devices.
    pub fn pending(&self) -> Option<&ClaimSpec> {
        match &self.state {
            State::Exists(claim) => self.allocated().is_none().then_some(&claim.spec),
            State::Uncreated(spec) => Some(spec),
            State::Absent(_) | State::Forbidden => None,
        }
    }
}
