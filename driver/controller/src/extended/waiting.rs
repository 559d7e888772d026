//! Tells a pod that waits for an extended resource about the nodes that have enough such devices
//! free and do not serve the resource. The scheduler says only that no node has it.
//!
//! The work is done in rounds. Each examines every distinct demand once, however many pods have it.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::Duration;

use kube::runtime::watcher;
use polydra_api::classes::unserved::{REASON, Unserved};
use polydra_kubernetes::objects::Pod;
use polydra_kubernetes::watch::Watched;
use polydra_kubernetes::{Event, PodReference, WatchCache};
use tokio::time::{Instant, sleep, timeout};

use super::diagnosis::{Demand, Diagnosis, diagnose};
use crate::cluster::Cluster;
use crate::device_class::StoredClass;

const ROUND_INTERVAL: Duration = Duration::from_secs(10);
const EVENT_DEADLINE: Duration = Duration::from_secs(10);
/// Bounds the writes that a long queue of pods causes. The other pods are told in later rounds.
const MAX_EVENTS_PER_ROUND: usize = 100;
/// An event is sent again after this long, since by default the API server keeps it for an hour.
const EVENT_LIFETIME: Duration = Duration::from_secs(65 * 60);

/// The pods that ask for an extended resource and that the scheduler has found no node for, by UID.
/// Clones share the same pods.
#[derive(Clone, Default)]
pub struct WaitingPods(Rc<RefCell<HashMap<String, WaitingPod>>>);

struct WaitingPod {
    pod: PodReference,
    demands: Vec<Demand>,
    sent: Vec<SentEvent>,
    /// Whether no round has seen the pod yet.
    is_new: bool,
    /// False while a list of pods has yet to name it.
    is_listed: bool,
}

struct SentEvent {
    resource: String,
    cause: Unserved,
    time: Instant,
}

struct DueEvent<'a> {
    pod: PodReference,
    resource: &'a str,
    cause: &'a Unserved,
    message: &'a str,
}

impl WaitingPods {
    /// Applies an event of the watch of pods.
    pub fn apply(&self, event: &watcher::Event<Watched<Pod>>) {
        use watcher::Event::{Apply, Delete, Init, InitApply, InitDone};
        let mut pods = self.0.borrow_mut();
        match event {
            Init => pods.values_mut().for_each(|waiting| waiting.is_listed = false),
            InitDone => pods.retain(|_, waiting| waiting.is_listed),
            Delete(pod) => drop(pods.remove(&pod.metadata.uid)),
            InitApply(pod) | Apply(pod) => {
                let demands = unmet_demands(pod);
                if demands.is_empty() {
                    pods.remove(&pod.metadata.uid);
                    return;
                }
                let new = || WaitingPod {
                    pod: PodReference::from(&pod.metadata),
                    demands,
                    sent: Vec::new(),
                    is_new: true,
                    is_listed: true,
                };
                pods.entry(pod.metadata.uid.clone()).or_insert_with(new).is_listed = true;
            }
        }
    }

    /// Runs the rounds, and never returns.
    pub async fn run(self, cluster: Cluster, classes: WatchCache<StoredClass>) {
        let mut diagnoses = BTreeMap::new();
        loop {
            sleep(ROUND_INTERVAL).await;
            if classes.borrow().is_none() {
                continue;
            }
            let mut earlier: BTreeMap<Demand, Diagnosis> = std::mem::take(&mut diagnoses);
            for (demand, has_new_pod) in self.start_round() {
                let previous = earlier.remove(&demand).filter(|_| !has_new_pod).unwrap_or_default();
                let diagnosis = diagnose(&cluster, &classes, &demand, &previous).await;
                diagnoses.insert(demand, diagnosis);
            }
            self.send_events(&cluster, &diagnoses).await;
        }
    }

    /// Forgets the events that have expired. Returns each distinct demand, and whether a pod that
    /// is new in this round has it.
    fn start_round(&self) -> BTreeMap<Demand, bool> {
        let mut demands = BTreeMap::<Demand, bool>::new();
        for waiting in self.0.borrow_mut().values_mut() {
            let is_new = std::mem::take(&mut waiting.is_new);
            waiting.sent.retain(|event| event.time.elapsed() < EVENT_LIFETIME);
            for demand in &waiting.demands {
                *demands.entry(demand.clone()).or_default() |= is_new;
            }
        }
        demands
    }

    fn due_events<'a>(&self, diagnoses: &'a BTreeMap<Demand, Diagnosis>) -> Vec<DueEvent<'a>> {
        let mut due = Vec::new();
        for WaitingPod { pod, demands, sent, .. } in self.0.borrow().values() {
            let diagnosed = demands.iter().filter_map(|demand| diagnoses.get_key_value(demand));
            for (Demand { resource, .. }, diagnosis) in diagnosed {
                for (cause, message) in &diagnosis.messages {
                    let is_sent = (sent.iter())
                        .any(|event| event.resource == *resource && event.cause == *cause);
                    if !is_sent && due.len() < MAX_EVENTS_PER_ROUND {
                        due.push(DueEvent { pod: pod.clone(), resource, cause, message });
                    }
                }
            }
        }
        due
    }

    /// Leaves the rest for the next round as soon as the API server seems busy or away.
    async fn send_events(&self, cluster: &Cluster, diagnoses: &BTreeMap<Demand, Diagnosis>) {
        for DueEvent { pod, resource, cause, message } in self.due_events(diagnoses) {
            let key = Some(format!("{resource}/{}", cause.cause()));
            let event = Event { key, ..Event::warning(REASON, message.into()) };
            let recording = event.record_on_pod(cluster.api.client(), &pod);
            let Ok(recorded) = timeout(EVENT_DEADLINE, recording).await else { return };
            if let Err(error) = recorded {
                tracing::warn!(pod.namespace, pod.name, %error, "cannot record an event");
                if error.is_transient() {
                    return;
                }
            }
            if let Some(waiting) = self.0.borrow_mut().get_mut(&pod.uid) {
                let (resource, cause) = (resource.into(), cause.clone());
                waiting.sent.push(SentEvent { resource, cause, time: Instant::now() });
            }
        }
    }
}

/// The extended resources that a pod asks for, if the scheduler has found it no node.
fn unmet_demands(pod: &Pod) -> Vec<Demand> {
    if !pod.is_unschedulable() {
        return Vec::new();
    }
    let resources = pod.spec.extended_resources().into_iter();
    resources.map(|(resource, count)| Demand { resource: resource.into(), count }).collect()
}
