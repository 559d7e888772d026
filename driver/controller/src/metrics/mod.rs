//! The controller's Prometheus metrics, which are computed at each scrape.
//!
//! Only the leader reports those of the cluster, so that a sum over all instances is right. Their
//! labels name only classes that exist, and never a tenant or anything that a tenant wrote.

mod claims;
mod queue;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::FutureExt;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::watcher::{Config, Event};
use polydra_api::classes::AcceleratorClass;
use polydra_kubernetes::WatchCache;
use polydra_kubernetes::objects::{DeviceClass, Pod};
use polydra_kubernetes::watch::{Watched, cache_by_name};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::claims::WatchedClaim;
use crate::cluster::Cluster;
use crate::tasks::Task;
use claims::{ClaimTimer, Wait};
pub use prometheus_text::CONTENT_TYPE;
use queue::QueueTimer;

/// The upper bounds of the waits, in seconds.
const BUCKETS: [f64; 10] = [0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 1800.0, 7200.0, 43200.0];

type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;

/// Clones share the same metrics.
#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<Option<Term>>>);

/// What is kept for one term as leader.
struct Term {
    classes: WatchCache<AcceleratorClass>,
    /// The DeviceClasses whose selectors name our driver.
    device_classes: WatchCache<()>,
    claims: ClaimTimer,
    allocation_times: Family<Labels, Histogram>,
    pods: QueueTimer,
    queue_times: Family<Labels, Histogram>,
    /// The DeviceClasses that have a series in the two histograms.
    timed: BTreeSet<String>,
}

/// The pending claims of one DeviceClass.
#[derive(Default)]
struct Backlog {
    claims: f64,
    longest_seconds: f64,
}

/// Ends the term when the leader's tasks are dropped.
struct TermGuard(Metrics);

impl Drop for TermGuard {
    fn drop(&mut self) {
        let Self(metrics) = self;
        *metrics.term() = None;
    }
}

impl Metrics {
    fn term(&self) -> MutexGuard<'_, Option<Term>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts to report the cluster's metrics, until the returned task is dropped.
    pub fn start_term(&self, cluster: &Cluster) -> Task {
        let is_ours = |class: Watched<DeviceClass>| class.spec.names_our_driver().then_some(());
        let (device_classes, follow) =
            cache_by_name(cluster.api.all("DeviceClass"), Config::default(), is_ours);
        *self.term() = Some(Term {
            classes: cluster.classes.clone(),
            device_classes,
            claims: ClaimTimer::default(),
            allocation_times: Family::new_with_constructor(|| Histogram::new(BUCKETS)),
            pods: QueueTimer::default(),
            queue_times: Family::new_with_constructor(|| Histogram::new(BUCKETS)),
            timed: BTreeSet::new(),
        });
        let guard = TermGuard(self.clone());
        Task::new("the watch of our DeviceClasses", follow.map(|()| drop(guard)))
    }

    /// Applies an event of the watch of claims.
    pub fn apply_claim(&self, event: &Event<WatchedClaim>) {
        let (mut term, now) = (self.term(), Timestamp::now());
        let Some(term) = term.as_mut() else { return };
        let of_claim = term.claims.apply(event, now).map(|wait| (&term.allocation_times, wait));
        let of_pods =
            term.pods.apply_claim(event, now).into_iter().map(|wait| (&term.queue_times, wait));
        for (times, Wait { class, seconds }) in of_claim.into_iter().chain(of_pods) {
            times.get_or_create(&class_label(&class)).observe(seconds);
            term.timed.insert(class);
        }
    }

    /// Applies an event of the watch of pods.
    pub fn apply_pod(&self, event: &Event<Watched<Pod>>) {
        if let Some(term) = self.term().as_mut() {
            term.pods.apply_pod(event, Timestamp::now());
        }
    }

    /// The body of a scrape.
    pub fn render(&self) -> Result<String, std::fmt::Error> {
        let (mut registry, mut term) = (Registry::default(), self.term());
        let version = vec![("version", env!("CARGO_PKG_VERSION").to_owned())];
        let leading = [(version, term.is_some().into())];
        gauges(&mut registry, "polydra_controller_leading", "Whether this instance leads", leading);
        if let Some(term) = term.as_mut() {
            term.register_claims(&mut registry);
            term.register_classes(&mut registry);
        }
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).map(|()| text)
    }
}

impl Term {
    fn register_claims(&mut self, registry: &mut Registry) {
        let device_classes = self.device_classes.borrow();
        let Some(ours) = device_classes.as_ref() else { return };
        let now = Timestamp::now();
        let mut pending: BTreeMap<_, _> =
            ours.keys().map(|name| (name, Backlog::default())).collect();
        for claim in self.claims.pending().filter(|claim| claim.has_pod) {
            let name = claim.classes.iter().find(|name| ours.contains_key(*name));
            if let Some(backlog) = name.and_then(|name| pending.get_mut(name)) {
                let waited = now.duration_since(claim.since).as_secs_f64();
                backlog.claims += 1.0;
                backlog.longest_seconds = backlog.longest_seconds.max(waited);
            }
        }
        let counts = pending.iter().map(|(name, backlog)| (class_label(name), backlog.claims));
        gauges(registry, "polydra_claims_pending", "Pods' claims that wait for devices", counts);
        let ages =
            pending.iter().map(|(name, backlog)| (class_label(name), backlog.longest_seconds));
        let help = "How long the oldest of those has waited";
        gauges(registry, "polydra_claim_pending_longest_seconds", help, ages);

        // Every class has a series from the start, or its first allocation would show no increase.
        let before = std::mem::replace(&mut self.timed, ours.keys().cloned().collect());
        for times in [&self.allocation_times, &self.queue_times] {
            ours.keys().for_each(|name| drop(times.get_or_create(&class_label(name))));
            before.difference(&self.timed).for_each(|gone| _ = times.remove(&class_label(gone)));
        }
        let help = "The time from a pod's creation until a claim has devices for it";
        registry.register("polydra_pod_queue_seconds", help, self.queue_times.clone());
        let help = "The time from a claim's creation to its first allocation";
        registry.register("polydra_claim_allocation_seconds", help, self.allocation_times.clone());
    }

    fn register_classes(&self, registry: &mut Registry) {
        let classes = self.classes.borrow();
        let statuses = classes.iter().flatten();
        let statuses = statuses.filter_map(|(name, class)| Some((name, class.status.as_ref()?)));
        let devices = statuses.clone().flat_map(|(name, status)| {
            [("matching", status.devices.matching), ("free", status.devices.free)].map(
                |(state, count)| {
                    (vec![("class", name.clone()), ("state", state.into())], count as f64)
                },
            )
        });
        gauges(registry, "polydra_class_devices", "An AcceleratorClass's devices", devices);
        let ready = statuses.map(|(name, status)| {
            let is_ready = (status.conditions.iter())
                .any(|condition| condition.type_ == "Ready" && condition.status == "True");
            (class_label(name), is_ready.into())
        });
        let help = "Whether an AcceleratorClass's DeviceClasses are up to date";
        gauges(registry, "polydra_class_ready", help, ready);
    }
}

fn class_label(name: &str) -> Labels {
    vec![("class", name.to_owned())]
}

fn gauges(
    registry: &mut Registry,
    name: &str,
    help: &str,
    series: impl IntoIterator<Item = (Labels, f64)>,
) {
    let family = Gauges::default();
    for (labels, value) in series {
        family.get_or_create(&labels).set(value);
    }
    registry.register(name, help, family);
}
