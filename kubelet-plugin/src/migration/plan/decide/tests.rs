//! Tests of `decide`, on views that are written by hand.

use polydra_api::node_status::FamilyState;

use super::*;
use crate::migration::plan::evidence::{Evidence, VendorPod};
use crate::migration::plan::refusals::{Remedy, TakeoverRefusal};
use crate::migration::plan::view::{DeviceView, Doubt, FamilyView};
use crate::state::serving::{Role, Serving};

const CHIP: &str = "acme.com/chip";

/// A node with the devices `acme-0` and `acme-1`.
struct Node {
    stored: Stored,
    view: View,
}

impl Node {
    fn new(mode: Mode) -> Self {
        let device = |name: &str| DeviceView {
            name: name.into(),
            resource: Some(CHIP.into()),
            ..DeviceView::default()
        };
        let family = FamilyView {
            name: "acme",
            devices: vec![device("acme-0"), device("acme-1")],
            resources: [CHIP.into()].into(),
            ..FamilyView::default()
        };
        let view = View {
            wanted_mode: mode,
            families: vec![family],
            is_taint_effective: false,
            is_complete: true,
            doubt: None,
            allocatable: Default::default(),
            with_capacity: Default::default(),
            healthy: Default::default(),
            lately_listed: Default::default(),
            registered: [CHIP.into()].into(),
        };
        Self { stored: Stored::new(mode), view }
    }

    fn family(&mut self) -> &mut FamilyView {
        &mut self.view.families[0]
    }

    fn evidence(&mut self) -> &mut Evidence {
        &mut self.family().evidence
    }

    fn release_all(&mut self) {
        self.family().devices.iter_mut().for_each(|device| device.is_released = true);
    }

    /// Decides until nothing changes any more.
    fn settle(&mut self) -> Decision {
        for _ in 0..10 {
            let decision = decide(&self.stored, &self.view);
            if std::mem::replace(&mut self.stored, decision.stored.clone()) == self.stored {
                return decision;
            }
        }
        unreachable!("the state never settles: {:?}", self.stored)
    }

    fn state(&mut self) -> (FamilyState, bool) {
        let decision = self.settle();
        (decision.families[0].state, decision.needs_taint)
    }

    fn published(&self) -> [bool; 2] {
        ["acme-0", "acme-1"]
            .map(|name| Serving::provisional(self.stored.clone()).is_published(name))
    }
}

#[test]
fn a_vendors_absence_is_not_enough_and_the_label_waits_for_it_to_go() {
    let mut node = Node::new(Mode::DevicePlugin);
    node.evidence().daemon_sets = vec!["a/plugin".into()];
    assert_eq!(node.state(), (FamilyState::LeftToVendor, false));
    node.evidence().daemon_sets.clear();
    assert_eq!(node.state(), (FamilyState::LeftToVendor, false));

    node.family().has_takeover_label = true;
    node.evidence().daemon_sets = vec!["a/plugin".into()];
    assert_eq!(node.state(), (FamilyState::TakingOver, false));
    *node.evidence() = Evidence { sockets: vec!["acme.sock".into()], ..Evidence::default() };
    assert_eq!(node.state(), (FamilyState::TakingOver, false), "nothing says that it will leave");
    node.evidence().pods = vec![VendorPod { name: "a/plugin-x".into(), will_leave: true }];
    assert_eq!(node.state(), (FamilyState::TakingOver, true));
    *node.evidence() = Evidence::default();
    node.view.doubt = Some(Doubt::SourceFailed("the runtime is down".into()));
    assert_eq!(node.state().0, FamilyState::TakingOver);
    node.view.doubt = None;
    node.family().refusals = vec![TakeoverRefusal::OtherReplicas {
        theirs: Vec::new(),
        is_only_labelled: false,
        remedy: Remedy::StopRenaming,
    }];
    assert_eq!(node.state(), (FamilyState::TakingOver, false));
    assert!(node.settle().endpoints.is_empty());

    node.family().refusals.clear();
    node.view.healthy.insert(CHIP.into(), 2);
    assert_eq!(node.state(), (FamilyState::Served, true));
    node.view.allocatable.insert(CHIP.into(), 2);
    assert_eq!(node.state(), (FamilyState::Served, false));
}

#[test]
fn a_dra_drivers_claims_are_asked_for_and_waited_for() {
    let mut node = Node::new(Mode::Dra);
    node.evidence().dra_drivers.insert("chip.acme.com".into());
    node.settle();
    node.evidence().dra_drivers.clear();
    node.family().has_takeover_label = true;
    assert!(node.settle().needs_claims);
    node.family().claiming_drivers = Some(["chip.acme.com".into()].into());
    assert_eq!(node.state(), (FamilyState::TakingOver, false));
    node.family().claiming_drivers = Some([].into());
    assert_eq!(node.state().0, FamilyState::Served);
}

#[test]
fn a_family_is_not_served_before_the_cluster_has_answered() {
    let mut node = Node::new(Mode::Dra);
    node.evidence().is_partial = true;
    assert_eq!(node.settle().stored.role("acme"), None);
}

#[test]
fn the_taint_comes_first_a_held_device_last_and_its_id_stays_listed() {
    let mut node = Node::new(Mode::DevicePlugin);
    node.settle();
    node.view.allocatable.insert(CHIP.into(), 2);
    node.family().devices[0].is_admitted = true;
    node.view.wanted_mode = Mode::Dra;
    node.view.doubt = Some(Doubt::SourceFailed("the runtime is down".into()));
    assert!(!node.settle().needs_taint);
    node.view.doubt = None;
    assert_eq!((node.settle().needs_taint, node.stored.mode), (true, Mode::DevicePlugin));
    node.view.is_taint_effective = true;
    assert_eq!((node.settle().needs_taint, node.published()), (true, [false, false]));

    node.view.allocatable.insert(CHIP.into(), 0);
    node.release_all();
    let decision = node.settle();
    assert_eq!((decision.needs_taint, node.published()), (false, [false, true]));
    assert!(decision.endpoints.contains(CHIP));
    node.family().devices[0].is_admitted = false;
    assert_eq!((node.settle().endpoints.len(), node.published()), (0, [true, true]));
}

#[test]
fn a_returning_vendor_is_fenced_and_gets_the_node_only_once_no_claim_is_left() {
    let mut node = Node::new(Mode::Dra);
    node.family().has_takeover_label = true;
    node.settle();
    node.evidence().sockets = vec!["acme.sock".into()];
    let decision = node.settle();
    assert!(decision.must_reregister && decision.needs_taint && decision.endpoints.contains(CHIP));

    node.family().has_takeover_label = false;
    (node.family().has_claims, node.family().devices[0].is_claimed) = (true, true);
    node.release_all();
    assert_eq!((node.state(), node.published()), ((FamilyState::Fenced, true), [false, false]));
    (node.family().has_claims, node.family().devices[0].is_claimed) = (false, false);
    let decision = node.settle();
    assert_eq!((node.stored.role("acme"), decision.needs_taint), (Some(Role::Off), false));
    assert!(decision.endpoints.is_empty());
}

#[test]
fn after_a_hand_back_the_taint_stays_while_the_count_may_be_ours() {
    for count_drops in [true, false] {
        let mut node = Node::new(Mode::DevicePlugin);
        node.family().has_takeover_label = true;
        node.settle();
        node.view.allocatable.insert(CHIP.into(), 2);
        node.view.lately_listed.insert(CHIP.into());
        node.family().has_takeover_label = false;
        node.evidence().pods = vec![VendorPod { name: "a/plugin-x".into(), will_leave: false }];
        assert_eq!(node.state(), (FamilyState::LeftToVendor, true));
        if count_drops {
            node.view.allocatable.insert(CHIP.into(), 0);
        } else {
            node.view.lately_listed.clear();
        }
        assert_eq!(node.state(), (FamilyState::LeftToVendor, false));
    }
}

#[test]
fn a_fence_begins_on_partial_evidence_and_ends_only_on_whole_evidence_even_after_a_restart() {
    let mut node = Node::new(Mode::Dra);
    node.family().has_takeover_label = true;
    node.settle();
    node.evidence().is_partial = true;
    assert_eq!(node.state(), (FamilyState::Served, false));
    node.evidence().sockets = vec!["acme.sock".into()];
    assert_eq!(node.state(), (FamilyState::Fenced, true));
    node.evidence().sockets.clear();
    node.family().had_conflict = true;
    assert_eq!(node.state(), (FamilyState::Fenced, true));
    node.family().had_conflict = false;
    assert!(node.settle().needs_taint, "a new agent knows only what is stored");
    node.evidence().is_partial = false;
    assert_eq!(node.state(), (FamilyState::Served, false));
}

#[test]
fn a_vanished_device_is_forgotten_once_no_claim_has_it() {
    let mut node = Node::new(Mode::Dra);
    node.settle();
    (node.view.wanted_mode, node.view.is_taint_effective) = (Mode::DevicePlugin, true);
    node.settle();
    node.release_all();
    (node.family().devices[0].is_gone, node.family().devices[0].is_claimed) = (true, true);
    assert!(Serving::provisional(node.settle().stored).needs_dra());
    node.family().devices[0].is_claimed = false;
    assert_eq!(Vec::from_iter(node.settle().stored.device_apis.into_keys()), ["acme-1"]);
    assert!(!Serving::provisional(node.stored).needs_dra());
}

#[test]
fn a_resource_stays_ours_until_the_node_shows_no_unhealthy_id_of_it_either() {
    let mut node = Node::new(Mode::DevicePlugin);
    node.settle();
    node.family().devices.clear();
    node.view.with_capacity.insert(CHIP.into());
    assert!(node.settle().endpoints.contains(CHIP) && node.stored.listed.contains(CHIP));
    node.view.with_capacity.clear();
    assert!(node.settle().endpoints.is_empty() && node.stored.listed.is_empty());
}
