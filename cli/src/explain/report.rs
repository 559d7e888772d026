//! The answer of `explain`. Its JSON and YAML are a public contract.

use std::collections::BTreeMap;

use polydra_api::classes::record::Record;
use serde::Serialize;

/// The name of a funnel's first step.
pub const ALL_DEVICES: &str = "all devices";
/// The name of the step that applies the node filters.
pub const ON_USABLE_NODE: &str = "on a node that the pod may use";

/// Why a pod waits, or how far it has come. The order matters: of two steps of a funnel the later
/// has the greater cause, and every cause from `Fits` on means that nothing is wrong.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Cause {
    // The steps of a funnel, in order.
    NoDevices,
    EmptyClass,
    TooFew,
    Selector,
    Capacity,
    NotOffered,
    Unhealthy,
    InUse,
    NodeFilter,
    Constraint,
    // The other reasons to wait.
    Conflict,
    MissingClass,
    SelectorError,
    Unallocatable,
    Canary,
    NotWhole,
    Quota,
    MissingClaim,
    ClaimRefused,
    Gated,
    WaitingForRoom,
    CannotPlace,
    WaitingForDevice,
    NotScheduled,
    SchedulerTimeout,
    SchedulerFault,
    OtherFilter,
    PrepareFailed,
    DeviceFault,
    CannotEvaluate,
    #[default]
    Unknown,
    // Nothing is wrong.
    Fits,
    Unused,
    Allocated,
    Starting,
    Running,
    Ended,
}

impl Cause {
    /// Recognizes a refusal by a quota or by our canary policy, whoever has passed it on.
    pub fn of_refusal(message: &str) -> Option<Self> {
        if message.contains("exceeded quota") || message.contains("failed quota") {
            return Some(Self::Quota);
        }
        message.contains("polydra-canaries").then_some(Self::Canary)
    }
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    /// The pod that was explained; for a claim, one that uses it.
    pub pod: Option<String>,
    /// The cause of the first finding.
    pub cause: Cause,
    /// Whether the scheduler can find devices on a node that the pod may use; `None` if unknown.
    pub fits: Option<bool>,
    pub findings: Vec<Finding>,
    pub funnels: Vec<Funnel>,
    pub in_the_way: Vec<Blocker>,
    pub nearest: Vec<Nearest>,
    /// The scheduler's latest message about the pod.
    pub scheduler: Option<String>,
    pub allocations: Vec<Allocation>,
    pub records: Vec<Record>,
    pub notes: Vec<String>,
    /// What the user may not read.
    pub missing: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub cause: Cause,
    pub message: String,
}

/// How many devices are left for one request after each test.
#[derive(Debug, Serialize)]
pub struct Funnel {
    /// Empty for an extended resource, which `request` then names.
    pub claim: String,
    pub request: String,
    /// `None` asks for all devices that match.
    pub count: Option<usize>,
    pub steps: Vec<Step>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub name: String,
    pub devices: usize,
    pub most_on_one_node: usize,
    /// Set on the first step that leaves no node with enough.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed: Option<Cause>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

/// A claim or a pod whose end would help to make room.
#[derive(Debug, Serialize)]
pub struct Blocker {
    pub node: String,
    pub namespace: String,
    pub pods: Vec<String>,
    /// Empty for a pod that a device plugin serves.
    pub claim: String,
    pub devices: Vec<String>,
}

/// A change to one request with which the pod would fit now.
#[derive(Debug, Serialize)]
pub struct Nearest {
    pub claim: String,
    pub request: String,
    pub change: String,
    /// One of the nodes where it would then fit.
    pub node: String,
}

#[derive(Debug, Serialize)]
pub struct Allocation {
    pub claim: String,
    pub request: String,
    pub driver: String,
    pub pool: String,
    pub device: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub share: BTreeMap<String, String>,
}

impl Report {
    /// Adds a finding. The first one gives the report its cause.
    pub fn add(&mut self, cause: Cause, message: impl Into<String>) {
        if self.findings.is_empty() {
            self.cause = cause;
        }
        self.findings.push(Finding { cause, message: message.into() });
    }

    pub fn has(&self, cause: Cause) -> bool {
        self.findings.iter().any(|finding| finding.cause == cause)
    }
}

/// Names a request, or the extended resource if there is no claim.
pub fn describe_request(claim: &str, request: &str) -> String {
    match claim {
        "" => format!("resource {request}"),
        claim => format!("request {request} of claim {claim}"),
    }
}

impl Funnel {
    /// The finding for the step that fails, if one does.
    pub fn failure(&self) -> Option<Finding> {
        let (step, cause) = self.steps.iter().find_map(|step| Some((step, step.failed?)))?;
        let request = describe_request(&self.claim, &self.request);
        let (name, most) = (&step.name, step.most_on_one_node);
        let what = match (self.count, most) {
            (_, 0) => "finds no device".into(),
            (Some(count), _) => format!("needs {count} devices, but no node has more than {most}"),
            (None, _) => "needs all of a node's matching devices, but not all are".into(),
        };
        let name = if name == ALL_DEVICES { "at all" } else { name };
        let detail = if step.detail.is_empty() { "" } else { ": " };
        Some(Finding { cause, message: format!("{request} {what} {name}{detail}{}", step.detail) })
    }
}

/// The commonest few reasons, each with how often it was given.
pub fn tally(reasons: impl Iterator<Item = String>) -> String {
    const SHOWN: usize = 3;
    let mut counts = BTreeMap::<_, usize>::new();
    reasons.for_each(|reason| *counts.entry(reason).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let shown = counts.iter().take(SHOWN).map(|(reason, count)| format!("for {count}, {reason}"));
    let others =
        counts.iter().skip(SHOWN).map(|(_, count)| *count).reduce(|sum, count| sum + count);
    Vec::from_iter(shown.chain(others.map(|count| format!("and {count} more")))).join("; ")
}

/// Shortens a list of names to a form such as `a and 2 more`.
pub fn first_and_more(names: &[String]) -> String {
    match names {
        [first, others @ ..] if !others.is_empty() => format!("{first} and {} more", others.len()),
        _ => names.concat(),
    }
}
