//! A node that answers `plan` from plain values, with a clock that the test advances.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1 as core;
use polydra_api::node_status::{FamilyState, FamilyStatus, MODE_LABEL, Mode, TAKEOVER_LABEL};
use polydra_families::{Families, Flags};
use polydra_kubernetes::PublishedDevices;
use polydra_model::{DRIVER, Device, Discovery, Listing, VendorStack};
use tokio::time::Instant;

use crate::device_plugin::allocations::Snapshot;
use crate::device_plugin::list;
use crate::engine::withdrawal::AllocatedDevice;
use crate::migration::plan::{
    Answer, ClaimList, Facts, Observed, Settings, SocketId, Source, State, Step, TaintChange,
    VendorDaemonSet, VendorReading, plan,
};
use crate::state::availability::Availability;
use crate::state::config::Config;
use crate::state::inventory::{DiscoveryState, Inventory};
use crate::state::serving::{Serving, Stored};

/// The time between two passes.
const TICK: Duration = Duration::from_millis(500);

/// A source that a test can break.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broken {
    DaemonSets,
    Pods,
    Slices,
    Snapshot,
    Claims,
    Disk,
}

/// A node with one device. Its kubelet and its slices follow each decision by the next pass.
pub struct Node {
    state: State,
    facts: Facts,
    start: Instant,
    now: Instant,
    family: &'static str,
    stack: &'static VendorStack,
    pub device: String,
    pub broken: Option<Broken>,
    pub has_vendor_socket: bool,
    pub has_vendor_daemon_set: bool,
    /// Whether the scheduler has allocated the device to a claim that is not prepared yet.
    pub is_allocated: bool,
    pub snapshot: Snapshot,
    /// The content of `serving.json`.
    pub on_disk: Option<Stored>,
    pub serving: Serving,
    /// The steps of the last pass.
    pub steps: Vec<&'static str>,
    /// The whole seconds since the start at which the DaemonSets were listed.
    pub daemon_set_lists: Vec<u64>,
}

impl Node {
    /// Returns a node on which no pass has run, with a device of a family that has a vendor's
    /// plugin.
    pub fn new(mode: Mode) -> Self {
        let families = Families::new(&Flags::default());
        let mut stacks =
            families.iter().filter_map(|family| Some((family.name(), family.vendor_stack()?)));
        let (family, stack) = stacks.find(|(_, stack)| !stack.sockets.is_empty()).unwrap();
        drop(stacks);
        let listing = Listing { resource: example_of(stack.resources), id: "0".into() };
        let device = Device { listing: Some(listing), ..Device::new(family, "0") };
        let mut inventory = Inventory::new(&families);
        for name in inventory.families() {
            let devices = Vec::from_iter((name == family).then(|| device.clone()));
            let found = Discovery { devices, ..Discovery::default() };
            inventory.set_state(name, DiscoveryState::Found(Arc::new(found)));
        }
        let mut facts = Facts {
            is_leader: true,
            node: core::Node::default().into(),
            inventory: inventory.clone(),
            dra_problem: None,
            cdi_problem: None,
            disk_problem: None,
            pools: Source::Known(Vec::new()),
            classes: Source::Known(Vec::new()),
            availability: Availability {
                config: Config::default(),
                inventory,
                holders: [].into(),
                cordons: Default::default(),
            },
            vendor_pods: None,
            registrations: [].into(),
            failing_check: None,
        };
        facts.node.labels.insert(format!("{TAKEOVER_LABEL}{family}"), "true".into());
        let settings = Settings { mode_flag: None, startup_taint: "starting".into(), families };
        let (serving, now) = (Serving::provisional(Stored::new(mode)), Instant::now());
        Self {
            state: State::new(settings, serving.clone(), now),
            facts,
            start: now,
            now,
            family,
            stack,
            device: device.name,
            broken: None,
            has_vendor_socket: false,
            has_vendor_daemon_set: false,
            is_allocated: false,
            snapshot: Snapshot::default(),
            on_disk: None,
            serving,
            steps: Vec::new(),
            daemon_set_lists: Vec::new(),
        }
    }

    /// Returns a node that has been serving its device for a minute.
    pub fn serving(mode: Mode) -> Self {
        let mut node = Self::new(mode);
        node.run_for(60);
        assert_eq!((node.offered_through(), node.is_tainted()), (Some(mode), false));
        node
    }

    pub fn stand_by(&mut self) {
        self.facts.is_leader = false;
    }

    pub fn label_mode(&mut self, mode: Mode) {
        self.facts.node.labels.insert(MODE_LABEL.into(), mode.as_str().into());
    }

    pub fn is_tainted(&self) -> bool {
        self.facts.node.migrating_taint.is_some()
    }

    pub fn status(&self) -> Option<&FamilyStatus> {
        self.serving.families.first()
    }

    pub fn family_state(&self) -> Option<FamilyState> {
        self.status().map(|status| status.state)
    }

    /// Returns the API through which a new pod could get the device, and checks that it is one.
    pub fn offered_through(&self) -> Option<Mode> {
        let is_listed = self.facts.node.allocatable.values().any(|count| *count > 0);
        let is_published = self.serving.is_published(&self.device);
        assert!(!(is_listed && is_published), "the device is on offer through both APIs");
        is_listed.then_some(Mode::DevicePlugin).or(is_published.then_some(Mode::Dra))
    }

    pub fn run_for(&mut self, seconds: u64) {
        (0..seconds * 2).for_each(|_| self.pass());
    }

    /// Returns after how many seconds the condition holds, or `None` if ten minutes are not enough.
    pub fn seconds_until(&mut self, condition: impl Fn(&Self) -> bool) -> Option<f32> {
        let began = self.now;
        for _ in 0..1200 {
            self.pass();
            if condition(self) {
                return Some((self.now - began).as_secs_f32());
            }
        }
        None
    }

    /// Advances the clock by one tick, and runs one pass.
    pub fn pass(&mut self) {
        self.now += TICK;
        self.steps.clear();
        let is_published = self.serving.is_published(&self.device) && !self.serving.is_provisional;
        let devices = Vec::from_iter(is_published.then(|| self.device.clone()));
        let pools = vec![PublishedDevices { driver: DRIVER.into(), devices, ..Default::default() }];
        self.facts.pools = self.read(Broken::Slices, pools);
        let mut answer = Answer::Start { has_changed: false };
        loop {
            if self.facts.vendor_pods.is_some() {
                self.facts.vendor_pods = Some(self.read(Broken::Pods, Vec::new()));
            }
            let step = plan(&mut self.state, Observed { facts: &self.facts, answer }, self.now);
            let Some(next) = self.take(step) else { return };
            answer = next;
        }
    }

    fn read<T>(&self, source: Broken, value: T) -> Source<T> {
        if self.broken == Some(source) {
            Source::unknown("down".into())
        } else {
            Source::Known(value)
        }
    }

    /// Does one step, and returns its answer unless it ends the pass.
    fn take(&mut self, step: Step) -> Option<Answer> {
        match step {
            Step::WatchPods => {
                self.steps.push("watch");
                self.facts.vendor_pods = Some(Source::Known(Vec::new()));
                Some(Answer::Start { has_changed: false })
            }
            Step::DetectVendors(request) => {
                self.steps.push("vendors");
                Some(Answer::Vendors(self.detect_vendors(request.lists_daemon_sets)))
            }
            Step::TakeSnapshot => {
                self.steps.push("snapshot");
                Some(Answer::Snapshot(self.read(Broken::Snapshot, Arc::new(self.snapshot.clone()))))
            }
            Step::ListClaims(draft) => {
                self.steps.push("claims");
                let device = AllocatedDevice { driver: DRIVER.into(), name: self.device.clone() };
                let allocated = BTreeSet::from_iter(self.is_allocated.then_some(device));
                let list = ClaimList { began: self.now, allocated };
                Some(Answer::Claims(draft, self.read(Broken::Claims, list)))
            }
            Step::Store(proposal) if self.broken == Some(Broken::Disk) => {
                Some(Answer::NotStored(proposal, "the disk is full".into()))
            }
            Step::Store(proposal) => {
                self.steps.push("store");
                self.on_disk = Some(proposal.stored().clone());
                Some(Answer::Stored(proposal))
            }
            Step::Apply(actions) => {
                self.steps.push("apply");
                self.apply(actions.serving, actions.node_edits.migration_taint);
                None
            }
            Step::StandBy => None,
        }
    }

    fn detect_vendors(&mut self, lists_daemon_sets: bool) -> VendorReading {
        let mut reading = VendorReading::default();
        if lists_daemon_sets {
            self.daemon_set_lists.push((self.now - self.start).as_secs());
            let daemon_set =
                VendorDaemonSet { family: self.family, name: "a/plugin".into(), has_pods: true };
            let daemon_sets = Vec::from_iter(self.has_vendor_daemon_set.then_some(daemon_set));
            reading.daemon_sets = Some(self.read(Broken::DaemonSets, daemon_sets));
        }
        if self.has_vendor_socket {
            reading.sockets.insert(example_of(self.stack.sockets), SocketId::default());
        }
        reading
    }

    fn apply(&mut self, serving: Serving, taint: Option<TaintChange>) {
        // A fence may set `moving` without the disk. Nothing else may get ahead of it.
        if let Some(on_disk) = &self.on_disk {
            let mut acted_on = serving.stored.clone();
            acted_on.moving = on_disk.moving;
            assert_eq!(acted_on, *on_disk);
        }
        let Facts { node, availability, registrations, .. } = &mut self.facts;
        if let Some(change) = taint {
            node.migrating_taint = (change == TaintChange::Add).then(String::new);
        }
        node.allocatable.values_mut().for_each(|count| *count = 0);
        registrations.clear();
        for resource in &serving.endpoints {
            let listed = list::of_resource(resource, availability, &serving);
            let healthy = listed.iter().filter(|device| device.health == list::HEALTHY);
            node.allocatable.insert(resource.clone(), healthy.count() as u64);
            registrations.insert(resource.clone(), serving.registration_round);
        }
        self.serving = serving;
        self.offered_through();
    }
}

/// Returns a name that matches the first of these patterns.
fn example_of(patterns: &[&str]) -> String {
    patterns[0].replace('*', "x")
}
