//! The work that only the leader does.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::{Config, Event};
use polydra_kubernetes::objects::Pod;
use polydra_kubernetes::watch::{self, Watched, cache_by_name, events};

use crate::claims::WatchedClaim;
use crate::classes;
use crate::cluster::Cluster;
use crate::device_class::StoredClass;
use crate::election::Election;
use crate::extended::{WaitingPods, names};
use crate::fleet::Fleet;
use crate::images::Images;
use crate::metrics::Metrics;
use crate::nominations::Nominations;
use crate::placement::Placer;
use crate::pods::{Allocation, TrackedPod};
use crate::records::Records;
use crate::tasks::{Task, TaskEnded, supervise};

const PRUNE_INTERVAL: Duration = Duration::from_secs(60);

/// Runs the leader's tasks whenever this instance leads, and returns only if one of them ends.
pub async fn run(election: &mut Election, cluster: &Cluster, metrics: &Metrics) -> TaskEnded {
    loop {
        election.win().await;
        tracing::info!("leading");
        tokio::select! {
            biased;
            () = election.hold() => tracing::warn!("no longer leading"),
            ended = supervise(tasks(cluster, metrics)) => return ended,
        }
    }
}

fn tasks(cluster: &Cluster, metrics: &Metrics) -> Vec<Task> {
    let keep_whole = |object| Some(StoredClass::from(object));
    let (device_classes, follow_device_classes) =
        cache_by_name(cluster.device_classes(), Config::default(), keep_whole);
    let waiting = WaitingPods::default();
    let name_resources = names::run(cluster.device_classes(), device_classes.clone());
    let explain_waits = waiting.clone().run(cluster.clone(), device_classes.clone());
    let follow_pods = follow_pods_and_claims(cluster.clone(), waiting, metrics.clone());
    cluster.fleet.send_modify(Fleet::await_claims);

    let mut tasks = classes::tasks(cluster, device_classes);
    tasks.extend([
        Task::new("the watch of DeviceClasses", follow_device_classes),
        Task::new("naming extended resources", name_resources),
        Task::new("telling waiting pods", explain_waits),
        metrics.start_term(cluster),
        Task::new("the watch of pods and claims", follow_pods),
    ]);
    tasks
}

/// Keeps the one watch of pods and the one of claims, and passes each event to all who need it.
///
/// No selector picks out the pods that have claims, so every pod of the cluster passes by. They are
/// listed in small pages and read only in part, and of those without claims only their requests are
/// kept.
async fn follow_pods_and_claims(cluster: Cluster, waiting: WaitingPods, metrics: Metrics) {
    let (mut images, mut records) = (Images::new(&cluster), Records::new(&cluster).await);
    let mut placer = Placer::new(&cluster);
    let mut nominations = Nominations::new(&cluster);
    let mut pods = pin!(events(watch::pods(cluster.client()), Config::default()));
    let claims = cluster.api.all::<WatchedClaim>("ResourceClaim");
    let mut claims = pin!(events(claims, Config::default()));
    let mut pruning = tokio::time::interval(PRUNE_INTERVAL);
    loop {
        tokio::select! {
            Some(event) = pods.next() => match event {
                Ok(event) => {
                    waiting.apply(&event);
                    metrics.apply_pod(&event);
                    placer.apply_pod(&event);
                    apply_pod(event, &mut images, &mut records);
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot watch pods");
                    records.fall_behind();
                }
            },
            Some(event) = claims.next() => match event {
                Ok(event) => {
                    nominations.apply_claim(&event);
                    apply_claim(event, &cluster, &metrics, &mut records);
                    placer.reconsider();
                }
                Err(error) => tracing::warn!(%error, "cannot watch claims"),
            },
            () = placer.make_progress() => {}
            () = images.make_progress() => {}
            Some(()) = records.finish_one() => {}
            Some(()) = nominations.finish_one() => {}
            _ = pruning.tick() => records.prune(),
        }
    }
}

fn apply_pod(event: Event<Watched<Pod>>, images: &mut Images, records: &mut Records) {
    let mut update = |pod: &Pod, is_deleted: bool| {
        let tracked = TrackedPod::of(pod).map(Rc::new);
        images.update(&pod.metadata.uid, tracked.as_ref().filter(|_| !is_deleted));
        if let Some(tracked) = &tracked {
            records.update(tracked);
        }
    };
    match event {
        Event::Init => {
            images.start_list();
            records.start_list();
        }
        Event::InitApply(pod) | Event::Apply(pod) if pod.is_bound() => update(&pod, false),
        Event::InitApply(_) | Event::Apply(_) => {}
        // A short pod's deletion may be the first event that says that it has run.
        Event::Delete(pod) => {
            update(&pod, true);
            records.forget(&pod.metadata.uid);
        }
        Event::InitDone => {
            images.end_list();
            records.end_list();
        }
    }
}

fn apply_claim(
    event: Event<WatchedClaim>,
    cluster: &Cluster,
    metrics: &Metrics,
    records: &mut Records,
) {
    cluster.fleet.send_if_modified(|fleet| fleet.apply_claim(&event));
    metrics.apply_claim(&event);
    if let Event::InitApply(claim) | Event::Apply(claim) | Event::Delete(claim) = event {
        records.remember(Allocation::without_facts(&claim));
    }
}
