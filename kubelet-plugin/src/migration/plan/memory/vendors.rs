//! What has been seen of vendors' plugins, and when to look again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use polydra_families::Families;
use polydra_model::{Family, Labels};
use tokio::time::Instant;

use crate::device_plugin::allocations::Snapshot;
use crate::migration::plan::evidence::{Evidence, VendorPod};
use crate::migration::plan::facts::{Facts, Source};
use crate::state::pacer::Pacer;
use crate::state::serving::{Role, Stored};

/// The time between lists of DaemonSets while no family is waiting. It only saves requests: a
/// plugin that starts in between still shows by its socket, its pod or its count.
const LIST_INTERVAL_AT_REST: Duration = Duration::from_secs(300);
/// The longest time between lists while they fail.
const LIST_INTERVAL_WHILE_FAILING: Duration = Duration::from_secs(30);
/// A plugin registers within this time of making its socket. This is a heuristic: a later
/// registration is noticed by the pod that it admits, or by the counts in the Node's status.
const REGISTRATION_WINDOW: Duration = Duration::from_secs(6);
/// For how long a pod that another plugin admitted is evidence of that plugin. This is a heuristic.
const ADMISSION_EVIDENCE_TIME: Duration = Duration::from_secs(10);

/// Which of the costly sources to read. The sockets are always read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VendorRequest {
    /// Whether to read the kubelet's DRA checkpoint.
    pub reads_checkpoint: bool,
    pub lists_daemon_sets: bool,
}

/// The answer to a [`VendorRequest`]. A source that was not requested is `None`.
#[derive(Default)]
pub struct VendorReading {
    /// The DRA drivers that have a claim prepared on this node.
    pub prepared_drivers: Option<BTreeSet<String>>,
    pub daemon_sets: Option<Source<Vec<VendorDaemonSet>>>,
    /// The vendors' sockets on which something listens, by file name.
    pub sockets: BTreeMap<String, SocketId>,
}

/// A DaemonSet that selects this node, and runs a vendor's plugin or driver.
#[derive(Clone, Debug)]
pub struct VendorDaemonSet {
    pub family: &'static str,
    /// As `namespace/name`.
    pub name: String,
    /// Whether it has a pod on any node. Pod Security refuses a tenant's privileged pods but not
    /// the tenant's DaemonSet, so one without pods must not displace Polydra.
    pub has_pods: bool,
}

/// Tells a socket from a later one of the same name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SocketId {
    pub ctime: i64,
    pub ctime_nsec: i64,
}

/// The things whose change suggests that other DaemonSets now select the node.
#[derive(Default, PartialEq, Eq)]
struct ListTrigger {
    labels: Labels,
    /// Whether each vendor's pod will leave, by the pod's UID.
    vendor_pods: BTreeMap<String, bool>,
}

/// A pod's resource that another plugin has allocated.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ForeignAdmission {
    pod_uid: String,
    resource: String,
}

/// What is remembered of the vendors' plugins of all families.
pub struct Vendors {
    trigger: ListTrigger,
    /// The families that were waiting at the last request.
    waiting_families: BTreeSet<String>,
    pacer: Pacer,
    daemon_sets: Source<Vec<VendorDaemonSet>>,
    prepared_drivers: BTreeSet<String>,
    sockets: BTreeMap<String, SocketId>,
    /// Whether a vendor's socket closed between the last two readings.
    has_socket_closed: bool,
    /// Each foreign admission, with the time when it appeared if Polydra was serving by then. It is
    /// `None` until the first complete snapshot, whose admissions may be of any age.
    admissions: Option<BTreeMap<ForeignAdmission, Option<Instant>>>,
    registration_expected_until: Instant,
}

impl Vendors {
    pub fn new(now: Instant) -> Self {
        Self {
            trigger: ListTrigger::default(),
            waiting_families: BTreeSet::new(),
            pacer: Pacer::up_to(LIST_INTERVAL_AT_REST),
            daemon_sets: Source::Known(Vec::new()),
            prepared_drivers: BTreeSet::new(),
            sockets: BTreeMap::new(),
            has_socket_closed: false,
            admissions: None,
            registration_expected_until: now,
        }
    }

    /// Decides what to read in this pass.
    pub fn request(
        &mut self,
        facts: &Facts,
        waiting_families: BTreeSet<String>,
        now: Instant,
    ) -> VendorRequest {
        let is_waiting = !waiting_families.is_empty();
        // A socket or a pod can start a fence while the last list is minutes old. The status should
        // name the DaemonSet within seconds all the same.
        if !waiting_families.is_subset(&self.waiting_families) {
            self.pacer.hurry();
        }
        self.waiting_families = waiting_families;
        if self.list_failure().is_some() {
            self.pacer.limit(LIST_INTERVAL_WHILE_FAILING);
        } else if !is_waiting {
            self.pacer.rest();
        }

        let pods = facts.latest_vendor_pods().iter();
        let trigger = ListTrigger {
            labels: facts.node.labels.clone(),
            vendor_pods: pods.map(|pod| (pod.uid.clone(), pod.will_leave)).collect(),
        };
        let has_changed = std::mem::replace(&mut self.trigger, trigger) != self.trigger;
        if has_changed {
            self.pacer.start_over(now);
        }
        let is_due = has_changed || self.pacer.take_turn(now);
        VendorRequest { reads_checkpoint: is_due || is_waiting, lists_daemon_sets: is_due }
    }

    pub fn record(&mut self, reading: VendorReading, now: Instant) {
        let VendorReading { prepared_drivers, daemon_sets, sockets } = reading;
        if let Some(drivers) = prepared_drivers {
            self.prepared_drivers = drivers;
        }
        match daemon_sets {
            None => {}
            Some(listed @ Source::Known(_)) => self.daemon_sets = listed,
            Some(Source::Unknown { cause, .. }) => {
                if self.list_failure().is_none() {
                    self.pacer.hurry();
                }
                let last_known = self.daemon_sets.latest().cloned();
                self.daemon_sets = Source::Unknown { cause, last_known };
            }
        }
        if sockets.iter().any(|(name, id)| self.sockets.get(name) != Some(id)) {
            self.registration_expected_until = now + REGISTRATION_WINDOW;
        }
        self.has_socket_closed = self.sockets.keys().any(|name| !sockets.contains_key(name));
        self.sockets = sockets;
    }

    /// Notes which pods another plugin has admitted since the last snapshot.
    pub fn record_admissions(
        &mut self,
        snapshot: &Snapshot,
        stored: &Stored,
        families: &Families,
        now: Instant,
    ) {
        let is_served = |resource: &str| {
            families.iter().any(|family| {
                stored.role(family.name()) == Some(Role::Serving)
                    && family.vendor_stack().is_some_and(|stack| stack.has_resource(resource))
            })
        };
        let mut admissions = BTreeMap::new();
        let foreign = snapshot.foreign_assignments().map(|resolved| &resolved.assignment);
        // Only the response shows which plugin made an assignment.
        for assignment in foreign.filter(|assignment| assignment.has_response) {
            let admission = ForeignAdmission {
                pod_uid: assignment.pod_uid.clone(),
                resource: assignment.admission.resource.clone(),
            };
            let appeared = self.admissions.as_ref().and_then(|known| match known.get(&admission) {
                Some(appeared) => *appeared,
                None => is_served(&admission.resource).then_some(now),
            });
            if let Some(appeared) = appeared {
                self.registration_expected_until =
                    self.registration_expected_until.max(appeared + REGISTRATION_WINDOW);
            }
            admissions.insert(admission, appeared);
        }
        if snapshot.is_complete() {
            self.admissions = Some(admissions);
        }
    }

    /// Returns whether a vendor's plugin may be about to register.
    pub fn is_registration_expected(&self, now: Instant) -> bool {
        now < self.registration_expected_until
    }

    /// Returns whether the kubelet may now have a vendor's list in place of ours. A newer kubelet
    /// keeps such a list even after the vendor's plugin has gone.
    pub fn may_have_registered(&self, now: Instant) -> bool {
        self.is_registration_expected(now) || self.has_socket_closed
    }

    /// Returns why the latest list of DaemonSets failed, if it did.
    pub fn list_failure(&self) -> Option<&String> {
        self.daemon_sets.failure()
    }

    /// Collects the evidence of one family's vendor.
    pub fn evidence(
        &self,
        family: &dyn Family,
        facts: &Facts,
        snapshot: Option<&Snapshot>,
        stored: &Stored,
        now: Instant,
    ) -> Evidence {
        let Some(stack) = family.vendor_stack() else { return Evidence::default() };
        let name = family.name();
        let daemon_sets = (self.daemon_sets.latest().into_iter().flatten())
            .filter(|daemon_set| daemon_set.family == name)
            .filter(|daemon_set| daemon_set.has_pods || !stored.is_ours(name));
        // The snapshot's pods are used in place of the watch's newer ones, so that a vendor's pod
        // counts until a snapshot has seen everything that it admitted.
        let pods = snapshot.map_or(facts.latest_vendor_pods(), |snapshot| &snapshot.pods);
        let pods = pods.iter().filter(|pod| pod.vendor_families.contains(&name));
        let publishing = facts.pools.known().into_iter().flatten().map(|pool| &pool.driver);
        let dra_drivers = (publishing.chain(&self.prepared_drivers))
            .filter(|driver| stack.dra_drivers.contains(&driver.as_str()));
        let resources = facts.node.allocatable.iter().filter(|(resource, count)| {
            stack.has_resource(resource)
                && !stored.listed.contains(*resource)
                && (**count > 0 || !stored.ever_listed.contains(*resource))
        });
        let admitted_pods = (self.admissions.iter().flatten())
            .filter(|(admission, appeared)| {
                stack.has_resource(&admission.resource)
                    && appeared.is_some_and(|appeared| now - appeared < ADMISSION_EVIDENCE_TIME)
            })
            .filter_map(|(admission, _)| snapshot?.allocations.get(&admission.pod_uid));
        Evidence {
            daemon_sets: daemon_sets.map(|daemon_set| daemon_set.name.clone()).collect(),
            pods: pods
                .map(|pod| VendorPod {
                    name: format!("{}/{}", pod.namespace, pod.name),
                    will_leave: pod.will_leave,
                })
                .collect(),
            sockets: self.sockets.keys().filter(|name| stack.has_socket(name)).cloned().collect(),
            dra_drivers: dra_drivers.cloned().collect(),
            resources: resources.map(|(resource, count)| (resource.clone(), *count)).collect(),
            admitted_pods: admitted_pods
                .map(|pod| format!("{}/{}", pod.namespace, pod.name))
                .collect(),
            is_partial: self.list_failure().is_some()
                || facts.pools.known().is_none()
                || facts.are_pods_unknown(),
        }
    }
}
