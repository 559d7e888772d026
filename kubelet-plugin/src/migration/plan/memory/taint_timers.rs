//! The waits at both ends of a taint: until the scheduler heeds it, and until it may go.
//!
//! All are heuristics, since neither the scheduler nor the kubelet says what it has seen. If one is
//! too short, a pod that was scheduled on an old count fails at admission. No device is given out
//! twice.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::device_plugin::allocations::Snapshot;
use crate::state::node::NodeFacts;
use crate::state::serving::Serving;

/// The time for the scheduler to see our taint.
const TAINT_WAIT: Duration = Duration::from_secs(2);
/// The longest wait for the kubelet to admit the pods that were bound before the taint.
const ARRIVAL_WAIT: Duration = Duration::from_secs(15);
/// The time for the kubelet, which reports every ten seconds, to show that an endpoint has closed.
const STATUS_WAIT: Duration = Duration::from_secs(15);

/// When the taint was first seen, and when each endpoint was last open.
#[derive(Default)]
pub struct TaintTimers {
    tainted_since: Option<Instant>,
    /// When each listed resource last had an endpoint, or when this process first saw it.
    last_open: BTreeMap<String, Instant>,
}

impl TaintTimers {
    /// Returns whether no more pods will come that were scheduled on the present counts. It must be
    /// called in each pass.
    pub fn is_taint_effective(
        &mut self,
        node: &NodeFacts,
        snapshot: Option<&Snapshot>,
        now: Instant,
    ) -> bool {
        self.tainted_since =
            node.migrating_taint.as_ref().map(|_| self.tainted_since.unwrap_or(now));
        let mut pods = snapshot.iter().flat_map(|snapshot| &snapshot.pods);
        let wait = if pods.any(|pod| pod.is_arriving()) { ARRIVAL_WAIT } else { TAINT_WAIT };
        self.tainted_since.is_some_and(|since| now - since > wait)
    }

    /// Returns the resources for which the Node's status may still show our endpoint's count. It
    /// must be called in each pass.
    pub fn lately_listed(&mut self, serving: &Serving, now: Instant) -> BTreeSet<String> {
        self.last_open.retain(|resource, _| !serving.endpoints.contains(resource));
        let is_recent = |resource: &String| {
            now - *self.last_open.entry(resource.clone()).or_insert(now) < STATUS_WAIT
        };
        serving.stored.listed.clone().into_iter().filter(is_recent).collect()
    }
}
