//! The controller's Prometheus metrics. Only the leader gives the cluster's, so that sums are right.
//! They name classes that exist, and never a tenant or anything that a tenant wrote.

mod claims;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::FutureExt;
use k8s_openapi::jiff::Timestamp;
use kube::api::DynamicObject;
use kube::runtime::watcher::{Config, Event};
use polydra_api::classes::AcceleratorClass;
use polydra_model::DRIVER;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::Task;
use crate::claim::Claim;
use crate::cluster::Cluster;
use crate::store::{Store, store};
use claims::Claims;
pub use prometheus_text::CONTENT_TYPE;

const BUCKETS: [f64; 10] = [0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 1800.0, 7200.0, 43200.0];

type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;

#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<Option<Term>>>);

/// What is kept while this instance leads.
struct Term {
    classes: Store<AcceleratorClass>,
    /// Those whose selectors name our driver.
    device_classes: Store<()>,
    claims: Claims,
    waits: Family<Labels, Histogram>,
    /// The classes that have a series in that.
    timed: BTreeSet<String>,
}

/// Ends the term when the leader's tasks are dropped.
struct Leading(Metrics);

impl Drop for Leading {
    fn drop(&mut self) {
        *self.0.term() = None;
    }
}

impl Metrics {
    fn term(&self) -> MutexGuard<'_, Option<Term>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The term lasts as long as the task.
    pub fn lead(&self, cluster: &Cluster) -> Task {
        let is_ours = |class: DynamicObject| {
            class.data.pointer("/spec/selectors")?.to_string().contains(DRIVER).then_some(())
        };
        let (device_classes, follow) =
            store(cluster.all("DeviceClass"), Config::default(), is_ours);
        *self.term() = Some(Term {
            classes: cluster.classes.clone(),
            device_classes,
            claims: Claims::default(),
            waits: Family::new_with_constructor(|| Histogram::new(BUCKETS)),
            timed: BTreeSet::new(),
        });
        let leading = Leading(self.clone());
        let follow = follow.map(|()| drop(leading));
        ("the watch of our DeviceClasses", follow.boxed_local())
    }

    pub fn see_claim(&self, event: &Event<Claim>) {
        if let Some(term) = self.term().as_mut()
            && let Some((name, seconds)) = term.claims.see(event, Timestamp::now())
        {
            term.waits.get_or_create(&class(&name)).observe(seconds);
            term.timed.insert(name);
        }
    }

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
        let mut pending: BTreeMap<_, _> = ours.keys().map(|name| (name, (0.0, 0.0_f64))).collect();
        for claim in self.claims.waiting().filter(|claim| claim.has_pod) {
            let name = claim.classes.iter().find(|name| ours.contains_key(*name));
            if let Some((count, oldest)) = name.and_then(|name| pending.get_mut(name)) {
                (*count, *oldest) =
                    (*count + 1.0, oldest.max(now.duration_since(claim.since).as_secs_f64()));
            }
        }
        let counts = pending.iter().map(|(name, (count, _))| (class(name), *count));
        gauges(registry, "polydra_claims_pending", "Pods' claims that wait for devices", counts);
        let ages = pending.iter().map(|(name, (_, oldest))| (class(name), *oldest));
        let help = "How long the oldest of those has waited";
        gauges(registry, "polydra_claim_pending_longest_seconds", help, ages);

        // Every class has a series from the start, or its first allocation would show no increase.
        ours.keys().for_each(|name| drop(self.waits.get_or_create(&class(name))));
        let before = std::mem::replace(&mut self.timed, ours.keys().cloned().collect());
        for gone in before.difference(&self.timed) {
            self.waits.remove(&class(gone));
        }
        let help = "The time from a claim's creation to its first allocation";
        registry.register("polydra_claim_allocation_seconds", help, self.waits.clone());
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
            let is_ready =
                status.conditions.iter().any(|own| own.type_ == "Ready" && own.status == "True");
            (class(name), is_ready.into())
        });
        let help = "Whether an AcceleratorClass's DeviceClasses are up to date";
        gauges(registry, "polydra_class_ready", help, ready);
    }
}

fn class(name: &str) -> Labels {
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
