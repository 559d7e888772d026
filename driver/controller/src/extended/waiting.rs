//! Tells a pod that waits for an extended resource about the nodes that have enough such devices
//! free and do not serve it. The scheduler says only that no node has the resource.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::Duration;

use kube::ResourceExt;
use kube::runtime::watcher::Event;
use polydra_api::classes::unserved::{REASON, Unserved};
use polydra_slices::serving_classes;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep, timeout};

use super::plan::resource_of;
use crate::classes::DeviceClass;
use crate::cluster::Cluster;
use crate::pods::{Notice, Object, Pod, awaited_resources};
use crate::store::Store;

const INTERVAL: Duration = Duration::from_secs(10);
const DEADLINE: Duration = Duration::from_secs(10);
/// Bounds the writes that a long queue of pods causes. The rest are told in later rounds.
const MOST_EVENTS_IN_A_ROUND: usize = 100;
/// Bounds the reads. Where more nodes could take a pod, it waits for something else.
const MOST_NODES_ASKED: usize = 3;
/// By default, the API server has dropped the event by then.
const TELL_AGAIN_AFTER: Duration = Duration::from_secs(65 * 60);

/// An extended resource, and how many of it.
type Ask = (String, u64);

/// The pods that the scheduler has found no node for and that ask for an extended resource, by UID.
#[derive(Clone, Default)]
pub struct Waiting(Rc<RefCell<HashMap<String, WaitingPod>>>);

struct WaitingPod {
    pod: Pod,
    asks: Vec<Ask>,
    /// Each resource and cause that it has an event for, and since when.
    told: Vec<(String, Unserved, Instant)>,
    /// No round has seen it yet.
    is_new: bool,
    is_listed: bool,
}

/// What a round found for one ask.
#[derive(Default)]
struct Finding {
    /// The first few nodes that seem to serve it, whose own status may say otherwise.
    asked: Vec<String>,
    messages: BTreeMap<Unserved, String>,
}

impl Waiting {
    pub fn see(&self, event: &Event<Object>) {
        let mut pods = self.0.borrow_mut();
        match event {
            Event::Init => pods.values_mut().for_each(|waiting| waiting.is_listed = false),
            Event::InitDone => pods.retain(|_, waiting| waiting.is_listed),
            Event::Delete(object) => drop(pods.remove(&object.uid().unwrap_or_default())),
            Event::InitApply(object) | Event::Apply(object) => {
                let (uid, asks) = (object.uid().unwrap_or_default(), awaited_resources(object));
                if asks.is_empty() {
                    pods.remove(&uid);
                    return;
                }
                let new = || WaitingPod {
                    pod: Pod::reference_to(object),
                    asks: asks.into_iter().collect(),
                    told: Vec::new(),
                    is_new: true,
                    is_listed: true,
                };
                pods.entry(uid).or_insert_with(new).is_listed = true;
            }
        }
    }

    pub async fn run(self, cluster: Cluster, classes: Store<DeviceClass>) {
        let mut findings = BTreeMap::new();
        loop {
            sleep(INTERVAL).await;
            if classes.borrow().is_none() {
                continue;
            }
            let mut earlier: BTreeMap<Ask, Finding> = std::mem::take(&mut findings);
            for (ask, has_new_pod) in self.asks() {
                let before = earlier.remove(&ask).filter(|_| !has_new_pod).unwrap_or_default();
                let finding = examine(&cluster, &classes, &ask, &before.asked).await;
                findings.insert(ask, finding);
            }
            self.tell(&cluster, &findings).await;
        }
    }

    /// Each with whether a new pod has it.
    fn asks(&self) -> BTreeMap<Ask, bool> {
        let mut asks = BTreeMap::<Ask, bool>::new();
        for waiting in self.0.borrow_mut().values_mut() {
            let is_new = std::mem::take(&mut waiting.is_new);
            waiting.told.retain(|(.., since)| since.elapsed() < TELL_AGAIN_AFTER);
            for ask in &waiting.asks {
                *asks.entry(ask.clone()).or_default() |= is_new;
            }
        }
        asks
    }

    async fn tell(&self, cluster: &Cluster, findings: &BTreeMap<Ask, Finding>) {
        let mut due = Vec::new();
        for WaitingPod { pod, asks, told, .. } in self.0.borrow().values() {
            for (ask, finding) in asks.iter().filter_map(|ask| findings.get_key_value(ask)) {
                for (cause, message) in &finding.messages {
                    let is_told = told.iter().any(|told| told.0 == ask.0 && told.1 == *cause);
                    if !is_told && due.len() < MOST_EVENTS_IN_A_ROUND {
                        due.push((pod.reference(), &ask.0, cause, message));
                    }
                }
            }
        }
        for (pod, resource, cause, message) in due {
            let notice = Notice {
                is_warning: true,
                reason: REASON,
                message: message.clone(),
                key: Some(format!("{resource}/{}", cause.cause())),
                ..Notice::default()
            };
            let Ok(sent) = timeout(DEADLINE, notice.send(&cluster.client, &pod)).await else {
                return;
            };
            if let Err(error) = sent {
                tracing::warn!(pod.namespace, pod.name, %error, "cannot record an event");
                if error.is_transient() {
                    return;
                }
            }
            if let Some(waiting) = self.0.borrow_mut().get_mut(&pod.uid) {
                waiting.told.push((resource.clone(), cause.clone(), Instant::now()));
            }
        }
    }
}

/// It reads no node's status again while the nodes to ask are those in `asked_before`.
async fn examine(
    cluster: &Cluster,
    classes: &Store<DeviceClass>,
    (resource, count): &Ask,
    asked_before: &[String],
) -> Finding {
    let stocks = cluster.fleet.borrow().stocks(resource);
    let in_cluster = classes.borrow().as_ref().and_then(|classes| cause_in(classes, resource));
    let (mut nodes, mut asked) = (BTreeMap::<Unserved, Vec<&str>>::new(), Vec::new());
    for stock in stocks.iter().filter(|stock| stock.free >= *count) {
        match in_cluster.clone().or((!stock.is_offered).then_some(Unserved::Kubelet)) {
            Some(cause) => nodes.entry(cause).or_default().push(&stock.node),
            None if asked.len() < MOST_NODES_ASKED => asked.push(stock.node.clone()),
            None => {}
        }
    }
    let mut is_answered = true;
    for node in asked.iter().filter(|_| asked != asked_before) {
        match timeout(DEADLINE, cluster.node_status::<NodeStatus>(node)).await {
            Ok(Ok(status)) if status.is_changing(resource) => {
                nodes.entry(Unserved::ChangingMode).or_default().push(node);
            }
            Ok(Ok(_)) => {}
            Ok(Err(_)) | Err(_) => is_answered = false,
        }
    }
    let message = |(cause, nodes): (Unserved, Vec<&str>)| {
        let message = cause.message(resource, &nodes);
        (cause, message)
    };
    let messages = nodes.into_iter().map(message).collect();
    Finding { messages, asked: if is_answered { asked } else { Vec::new() } }
}

fn cause_in(classes: &BTreeMap<String, DeviceClass>, resource: &str) -> Option<Unserved> {
    let carriers = Vec::from_iter(classes.values().filter_map(DeviceClass::extended));
    let serving = serving_classes(&carriers).remove(resource);
    let serving = serving.map(|class| (class.name.as_str(), class.selects_our_devices));
    Unserved::in_cluster(
        serving,
        classes.values().any(|class| resource_of(class) == Some(resource)),
    )
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    migrating: bool,
    families: Vec<FamilyStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct FamilyStatus {
    unserved_resources: BTreeMap<String, IgnoredAny>,
}

impl NodeStatus {
    /// With the class and the kubelet in order, a resource is unserved only while the kubelet still
    /// lists it for a plugin that has stopped.
    fn is_changing(&self, resource: &str) -> bool {
        self.migrating
            || self.families.iter().any(|family| family.unserved_resources.contains_key(resource))
    }
}
