//! Tests of whole passes of `plan`: their order, their timers, unknown sources and a full disk.

mod node;

use polydra_api::node_status::FamilyState::{Fenced, Served};
use polydra_api::node_status::Mode::{DevicePlugin, Dra};

use crate::device_plugin::allocations::PodFacts;
use node::{Broken, Node};

#[test]
fn a_pass_reads_in_order_and_stores_before_it_acts() {
    for (mode, passes) in [
        (Dra, ["vendors store apply", "vendors apply", "vendors apply"]),
        (
            DevicePlugin,
            ["vendors store apply", "watch vendors snapshot apply", "vendors snapshot apply"],
        ),
    ] {
        let mut node = Node::new(mode);
        for steps in passes {
            node.pass();
            assert_eq!(node.steps.join(" "), steps, "{mode:?}");
        }
    }
}

#[test]
fn a_standby_looks_for_vendors_in_advance_only_where_a_plugin_runs_and_decides_nothing() {
    for (mode, steps) in [(Dra, ""), (DevicePlugin, "vendors")] {
        let mut node = Node::serving(mode);
        node.stand_by();
        node.pass();
        assert_eq!(node.steps.join(" "), steps, "{mode:?}");
    }
}

#[test]
fn a_quiet_node_lists_daemon_sets_every_five_minutes_and_a_failing_one_sooner() {
    for (broken, lists) in
        [(None, vec![0, 300]), (Some(Broken::DaemonSets), vec![0, 5, 13, 24, 41, 67, 97])]
    {
        let mut node = Node::new(Dra);
        node.broken = broken;
        node.run_for(if broken.is_some() { 100 } else { 400 });
        assert_eq!(node.daemon_set_lists, lists, "{broken:?}");
    }
}

#[test]
fn a_new_family_is_not_served_while_the_vendor_cannot_be_ruled_out_or_nothing_can_be_stored() {
    for broken in [Broken::DaemonSets, Broken::Slices, Broken::Disk] {
        let mut node = Node::new(Dra);
        node.broken = Some(broken);
        assert_eq!(node.seconds_until(|node| node.offered_through().is_some()), None, "{broken:?}");
        node.broken = None;
        assert!(node.seconds_until(|node| node.offered_through().is_some()).unwrap() <= 30.0);
    }
}

#[test]
fn the_mode_changes_only_once_the_taint_has_had_its_time() {
    let arriving = PodFacts { resources: vec!["acme.com/chip".into()], ..PodFacts::default() };
    // The first pass asks for the taint, and the second sees it and starts the wait.
    for (pods, seconds) in [(vec![], 3.5), (vec![arriving], 16.5)] {
        let mut node = Node::serving(DevicePlugin);
        node.snapshot.pods = pods;
        node.label_mode(Dra);
        assert_eq!(node.seconds_until(|node| node.serving.mode() == Dra), Some(seconds));
        assert!(node.is_tainted());
    }
}

#[test]
fn a_withdrawn_device_is_on_neither_api_until_its_wait_is_over() {
    for (from, to, seconds) in [(DevicePlugin, Dra, 2.0), (Dra, DevicePlugin, 4.0)] {
        let mut node = Node::serving(from);
        node.label_mode(to);
        node.seconds_until(|node| node.offered_through().is_none()).unwrap();
        assert_eq!(node.seconds_until(|node| node.offered_through() == Some(to)), Some(seconds));
        assert!(node.seconds_until(|node| !node.is_tainted()).unwrap() <= 2.0, "{to:?}");
    }
}

#[test]
fn no_device_changes_api_while_a_source_that_could_show_its_holder_is_unknown() {
    for (from, to, broken) in [
        (Dra, DevicePlugin, Broken::Slices),
        (Dra, DevicePlugin, Broken::Claims),
        (Dra, DevicePlugin, Broken::Snapshot),
        (Dra, DevicePlugin, Broken::Disk),
        (DevicePlugin, Dra, Broken::Snapshot),
        (DevicePlugin, Dra, Broken::Disk),
    ] {
        let mut node = Node::serving(from);
        node.broken = Some(broken);
        node.label_mode(to);
        let has_moved = |node: &Node| node.offered_through() == Some(to);
        assert_eq!(node.seconds_until(has_moved), None, "{to:?} {broken:?}");
        node.broken = None;
        assert!(node.seconds_until(has_moved).is_some(), "{to:?} {broken:?}");
    }
}

#[test]
fn a_device_that_the_scheduler_took_at_the_last_moment_stays_on_dra_without_the_taint() {
    let mut node = Node::serving(Dra);
    node.is_allocated = true;
    node.label_mode(DevicePlugin);
    node.run_for(30);
    assert_eq!((node.offered_through(), node.is_tainted()), (None, false));
    node.is_allocated = false;
    assert!(node.seconds_until(|node| node.offered_through() == Some(DevicePlugin)).is_some());
}

#[test]
fn a_vendors_socket_is_fenced_in_one_pass_whatever_is_broken() {
    use Broken::{DaemonSets, Disk, Pods, Slices, Snapshot};
    for mode in [Dra, DevicePlugin] {
        for broken in [DaemonSets, Pods, Slices, Snapshot, Disk].map(Some).into_iter().chain([None])
        {
            let mut node = Node::serving(mode);
            node.broken = broken;
            node.run_for(300);
            let round = node.serving.registration_round;
            node.has_vendor_socket = true;
            node.pass();
            let case = format!("{mode:?} {broken:?}");
            assert_eq!((node.family_state(), node.is_tainted()), (Some(Fenced), true), "{case}");
            assert_eq!(node.serving.endpoints.len(), 1, "{case}");
            assert_eq!(node.serving.registration_round, round + 1, "{case}");
        }
    }
}

#[test]
fn a_fence_ends_on_a_full_disk_but_not_while_the_vendor_cannot_be_ruled_out() {
    for (broken, state) in [
        (Broken::DaemonSets, Fenced),
        (Broken::Pods, Fenced),
        (Broken::Slices, Fenced),
        (Broken::Disk, Served),
    ] {
        let mut node = Node::serving(DevicePlugin);
        (node.broken, node.has_vendor_socket) = (Some(broken), true);
        node.run_for(10);
        node.has_vendor_socket = false;
        node.run_for(600);
        assert_eq!(node.family_state(), Some(state), "{broken:?}");
        assert_eq!(node.is_tainted(), state == Fenced, "{broken:?}");
        node.broken = None;
        node.run_for(35);
        assert_eq!((node.family_state(), node.is_tainted()), (Some(Served), false), "{broken:?}");
    }
}

#[test]
fn a_fence_that_a_socket_began_names_the_daemon_set_within_seconds() {
    let mut node = Node::serving(DevicePlugin);
    (node.has_vendor_socket, node.has_vendor_daemon_set) = (true, true);
    node.pass();
    assert_eq!(node.family_state(), Some(Fenced));
    assert!(node.status().unwrap().daemon_sets.is_empty());
    let is_named = |node: &Node| node.status().unwrap().daemon_sets == ["a/plugin"];
    assert!(node.seconds_until(is_named).unwrap() <= 5.0);
}
