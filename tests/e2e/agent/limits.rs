//! Limits on memory, asked for as the hook asks. Plain directories stand for the cgroups.

mod promises;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use polydra_e2e::{install_limiting_driver, limit_on_cgroup};
use polydra_sim::nvidia;
use serde_json::{Value, json};

use crate::node::*;

/// The stand-in has this file while the first GPU is in persistence mode.
const PERSISTENT: &str = ".polydra-sim/nvml-persistent-0";
const QUARTERS: &str = "sharing: [{by: shares, shares: 4}]";
/// A quarter of an H100, in MiB.
const QUARTER: u64 = 20389;

fn limiting_node(config: &str) -> SimulatedNode {
    let node = SimulatedNode::new(&[], config);
    install_limits(&node);
    node
}

fn install_limits(node: &SimulatedNode) {
    let tree = polydra_sim::Tree::create(node.tree.root()).unwrap();
    install_limiting_driver(&tree);
    tree.write("sys/fs/cgroup/cgroup.controllers", "cpu memory\n").unwrap();
}

fn hold_replica(node: &mut SimulatedNode, index: u32) -> String {
    node.hold(&format!("{GPU}--r{index}"))
}

/// The argument of the claim's call to `limit-memory`, if its spec has one.
fn hook_argument(node: &SimulatedNode, uid: &str) -> Option<Value> {
    let spec = node.spec(uid).unwrap();
    let devices = spec["devices"].as_array().unwrap().iter();
    let mut hooks =
        devices.filter_map(|entry| entry["containerEdits"]["hooks"].as_array()).flatten();
    let hook = hooks.find(|hook| hook["args"][1] == "limit-memory")?;
    Some(serde_json::from_str(hook["args"][2].as_str().unwrap()).unwrap())
}

fn cgroup(node: &SimulatedNode, container: &str) -> PathBuf {
    node.tree.path("sys/fs/cgroup/kubepods").join(container)
}

fn set_running(node: &SimulatedNode, container: &str, is_running: bool) {
    fs::create_dir_all(cgroup(node, container)).unwrap();
    let events = format!("populated {}\nfrozen 0\n", u8::from(is_running));
    let file = File::options().create(true).write(true).truncate(false).clone();
    // The file is never empty, as the kernel's is not.
    let mut file = file.open(cgroup(node, container).join("cgroup.events")).unwrap();
    file.write_all(events.as_bytes()).unwrap();
}

/// Returns the agent's verdict, or `None` if it was killed first.
fn create_container(node: &mut SimulatedNode, uid: &str, container: &str) -> Option<Value> {
    set_running(node, container, true);
    let argument = hook_argument(node, uid).unwrap();
    let (sockets, share) = (argument["sockets"].as_str().unwrap(), &argument["share"]);
    let request = json!({"cgroup": format!("/kubepods/{container}"), "shares": [share]});
    let ask = |socket: fs::DirEntry| {
        let mut agent = UnixStream::connect(socket.path()).ok()?;
        writeln!(agent, "{request}").ok()?;
        serde_json::from_str::<Value>(&BufReader::new(agent).lines().next()?.ok()?).ok()
    };
    let attempt = || match fs::read_dir(sockets).unwrap().flatten().find_map(ask) {
        // An agent that has just started has yet to find its GPUs.
        Some(verdict) if verdict.to_string().contains("has not finished") => None,
        Some(verdict) => Some(Some(verdict)),
        None => node.is_killed().then_some(None),
    };
    wait_for("a verdict", attempt, Option::is_some).unwrap()
}

#[track_caller]
fn start_container(node: &mut SimulatedNode, uid: &str, container: &str) {
    assert_eq!(create_container(node, uid, container), Some(json!("admitted")));
}

/// The container's limit in MiB, as the driver has it.
fn limit(node: &SimulatedNode, container: &str) -> Option<u64> {
    limit_on_cgroup(&cgroup(node, container), 0)
}

fn account(node: &SimulatedNode) -> PathBuf {
    node.plugin_path(&format!("limited/{GPU}.json"))
}

#[test]
fn containers_divide_a_share_and_the_last_one_gets_it_back() {
    let mut node = limiting_node(QUARTERS);
    node.start(None);
    let [ours, theirs] = [0, 1].map(|index| hold_replica(&mut node, index));
    start_container(&mut node, &ours, "first");
    start_container(&mut node, &theirs, "neighbour");
    assert_eq!(limit(&node, "first"), Some(QUARTER));
    start_container(&mut node, &ours, "second");
    let limits =
        |node: &SimulatedNode| ["first", "second", "neighbour"].map(|name| limit(node, name));
    assert_eq!(limits(&node), [Some(QUARTER / 2), Some(QUARTER / 2), Some(QUARTER)]);

    // A claim that is released while its container runs does not lift that container's limit.
    set_running(&node, "first", false);
    assert_eq!(node.unprepare(&theirs), Outcome::Done);
    wait_for("the limits", || limits(&node), |now| *now == [None, Some(QUARTER), Some(QUARTER)]);

    set_running(&node, "second", false);
    fs::remove_dir_all(cgroup(&node, "neighbour")).unwrap();
    assert_eq!(node.unprepare(&ours), Outcome::Done);
    wait_until("the account to go", || !account(&node).exists());
    assert_eq!(limit(&node, "second"), None);
}

#[test]
fn a_further_container_is_refused_while_another_uses_more_than_its_part() {
    let mut node = limiting_node(QUARTERS);
    node.start(None);
    let uid = hold_replica(&mut node, 0);
    start_container(&mut node, &uid, "first");
    nvidia::set_readings(&node.tree, &format!("18:00.0 cgroup-memory {}", 15000u64 << 20)).unwrap();
    let changes = nvidia::journal(&node.tree).len();
    let verdict = create_container(&mut node, &uid, "second").unwrap();
    let refusal = verdict["refused"].as_str().unwrap();
    assert!(refusal.contains("uses 15000 MiB where its part would be 10194 MiB"), "{refusal}");
    assert_eq!(nvidia::journal(&node.tree).len(), changes, "no limit moved meanwhile");
    nvidia::set_readings(&node.tree, "").unwrap();
    start_container(&mut node, &uid, "second");
}

#[test]
fn a_limit_that_cannot_be_set_admits_no_container() {
    let mut node = limiting_node(QUARTERS);
    node.start(None);
    let uid = hold_replica(&mut node, 0);
    nvidia::set_faults(&node.tree, "nvmlDeviceSetMemoryLimits 4").unwrap();
    let verdict = create_container(&mut node, &uid, "first").unwrap();
    assert!(verdict["unknown"].as_str().unwrap().contains("permission"), "{verdict}");
    assert!(!account(&node).exists());
}

#[test]
fn a_share_keeps_the_limit_that_it_was_granted_with_and_gains_none() {
    let unlimited = "sharing: [{by: shares, shares: 4, limitMemory: false}]";
    let mut node = limiting_node(QUARTERS);
    node.start(None);
    let limited = hold_replica(&mut node, 0);
    node.stop();
    node.configure(unlimited);
    node.start(None);
    let free = hold_replica(&mut node, 1);
    assert_eq!(node.prepare(&limited), Outcome::Done);
    start_container(&mut node, &limited, "first");
    assert_eq!(limit(&node, "first"), Some(QUARTER));
    node.stop();
    node.configure(QUARTERS);
    node.start(None);
    assert_eq!(node.prepare(&free), Outcome::Done);
    start_container(&mut node, &free, "free");
    assert_eq!(limit(&node, "free"), None);
    let has_fraction = |uid| node.spec(uid).unwrap().to_string().contains("MEM_FRACTION=0.25");
    assert_eq!([has_fraction(&limited), has_fraction(&free)], [false, true]);
}

#[test]
fn no_limit_is_promised_where_the_driver_or_the_cgroups_have_none() {
    let changes: [fn(&polydra_sim::Tree); 3] = [
        |tree| nvidia::set_faults(tree, "nvmlDeviceSetMemoryLimits 3").unwrap(),
        |tree| tree.write("proc/cgroups", "pids\t0\t9\t1\nmisc\t0\t9\t1\n").unwrap(),
        |tree| tree.remove("sys/fs/cgroup/cgroup.controllers").unwrap(),
    ];
    for change in changes {
        let mut node = limiting_node(QUARTERS);
        change(&node.tree);
        node.start(None);
        let uid = hold_replica(&mut node, 0);
        assert_eq!(hook_argument(&node, &uid), None);
        assert!(!node.tree.path("sys/fs/cgroup/polydra-trial").exists());
    }
}

#[test]
fn a_trial_that_the_driver_does_not_answer_takes_no_limit_away() {
    let mut node = limiting_node(QUARTERS);
    nvidia::set_faults(&node.tree, "nvmlDeviceSetMemoryLimits hang 18:00.0").unwrap();
    node.start(None);
    let uid = hold_replica(&mut node, 0);
    nvidia::set_faults(&node.tree, "").unwrap();
    assert!(hook_argument(&node, &uid).is_some());
}

/// The driver charges a process to the nearest cgroup that has this controller.
#[test]
fn the_misc_controller_is_turned_on_down_to_the_container() {
    let mut node = limiting_node(QUARTERS);
    node.tree.write("sys/fs/cgroup/cgroup.controllers", "cpu memory misc\n").unwrap();
    let controls =
        ["", "kubepods/"].map(|dir| format!("sys/fs/cgroup/{dir}cgroup.subtree_control"));
    controls.iter().for_each(|control| node.tree.write(control, "").unwrap());
    node.start(None);
    let uid = hold_replica(&mut node, 0);
    start_container(&mut node, &uid, "first");
    let written = controls.map(|control| fs::read_to_string(node.tree.path(control)).unwrap());
    assert_eq!(written, ["+misc"; 2]);
}

/// The driver knows a cgroup by an address that the kernel reuses. Here a name stands for that.
#[test]
fn a_whole_gpu_inherits_no_limit_from_an_earlier_share_of_it() {
    let mut node = limiting_node(QUARTERS);
    node.start(None);
    let share = hold_replica(&mut node, 0);
    start_container(&mut node, &share, "reused");
    assert_eq!(node.unprepare(&share), Outcome::Done);
    node.stop();
    // The agent forgets a container whose cgroup has gone, and the driver does not.
    fs::remove_file(account(&node)).unwrap();
    node.configure("");
    node.start(None);
    let [whole, never_shared] = [GPU, SECOND_GPU].map(|device| node.hold(device));
    assert_eq!(
        (limit(&node, "reused"), hook_argument(&node, &never_shared)),
        (Some(QUARTER), None)
    );
    start_container(&mut node, &whole, "reused");
    assert_eq!((limit(&node, "reused"), account(&node).exists()), (None, false));

    nvidia::reboot(&node.tree).unwrap();
    node.start(None);
    assert_eq!(node.prepare(&whole), Outcome::Done);
    assert_eq!(hook_argument(&node, &whole), None);
}

/// A round makes 11 changes. The trial sets and clears a limit on each of two GPUs. The first
/// container brings persistence mode and gets a limit, and the second lowers that and gets its own.
/// When one has ended, its limit is cleared and the other's raised. The last is cleared on release.
///
/// `SEED` chooses which container ends first.
#[test]
fn no_limit_is_missing_leaked_or_too_large_after_a_crash_at_any_step() {
    const CHANGES: usize = 11;
    let (mut node, mut random) = (limiting_node(QUARTERS), seeded());
    for (moment, nth, expected_kills) in kill_points(CHANGES) {
        drop(fs::remove_file(node.tree.path(PERSISTENT)));
        let mut kills = 0;
        let mut recover = |node: &mut SimulatedNode| {
            kills += 1;
            node.start(None);
        };
        node.start(Some((moment, nth)));
        let uid = node.claim(&format!("{GPU}--r{}", random.u32(..4)), json!({}));
        while node.prepare(&uid) == Outcome::Killed {
            recover(&mut node);
        }
        let mut containers = ["a", "b"].map(|name| format!("{name}-{nth}-{moment:?}"));
        for container in &containers {
            // The hook asks again, until the next agent answers.
            while create_container(&mut node, &uid, container) != Some(json!("admitted")) {
                assert!(node.is_killed());
                recover(&mut node);
            }
        }
        assert!(node.tree.path(PERSISTENT).exists());
        random.shuffle(&mut containers);
        let limits = |node: &SimulatedNode| containers.each_ref().map(|name| limit(node, name));
        assert_eq!(limits(&node), [Some(QUARTER / 2); 2]);
        for (ended, expected) in containers.iter().zip([[None, Some(QUARTER)], [None, None]]) {
            set_running(&node, ended, false);
            let is_last = expected == [None, None];
            let settled = || {
                // Any release wakes the upkeep, which spares this test the wait for its timer.
                if node.unprepare(if is_last { &uid } else { "other" }) == Outcome::Killed {
                    recover(&mut node);
                }
                let now = limits(&node);
                assert!(
                    now[0].is_none_or(|limit| limit + now[1].unwrap_or(0) <= QUARTER),
                    "{now:?}"
                );
                now == expected && account(&node).exists() != is_last
            };
            wait_until("the limits to settle", settled);
        }
        if node.unprepare("other") == Outcome::Killed {
            recover(&mut node);
        }
        assert!(!node.tree.path("sys/fs/cgroup/polydra-trial").exists());
        assert_eq!(kills, expected_kills);
    }
}
