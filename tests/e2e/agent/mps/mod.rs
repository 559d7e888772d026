//! MPS, with the real agent and the real supervisor. The daemon is a stand-in, except in `real`.

mod crashes;
mod real;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};

use polydra_sim::nvidia::mps::{self, ComputeMode};
use polydra_sim::nvidia::{self, Gpu};
use polydra_test_support::{ApiServer, program};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::node::*;

pub const RULE: &str = "sharing: [{by: shares, shares: 3, limitCompute: true}]";

/// The supervisor's container. The runtime kills all of its processes with it.
pub struct Supervisor {
    process: Child,
    root: PathBuf,
}

impl Supervisor {
    /// Gives the host the stand-in programs. Returns `false` if no supervisor can run here.
    pub fn equip(node: &SimulatedNode) -> bool {
        mps::install(&node.tree).unwrap();
        // The kubelet makes this directory before the supervisor starts.
        fs::create_dir_all(node.tree.path("dev/shm/polydra")).unwrap();
        if !node.tree.has_real_nodes() {
            polydra_sim::skipped("giving a daemon its own /dev/shm needs root");
        }
        node.tree.has_real_nodes()
    }

    /// Returns once it has the node.
    pub fn start(node: &SimulatedNode) -> Self {
        let log = File::options().create(true).append(true).open(node.path("log")).unwrap();
        let mut command = Command::new(program("polydra-node"));
        command.env_clear().arg("--host-root").arg(node.tree.root());
        command.arg("--kubelet-dir").arg(node.path("kubelet")).arg("supervise");
        let process = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let is_locked = || File::open(node.tree.path("dev/shm/polydra")).unwrap().try_lock_shared();
        wait_until("the supervisor's lock", || is_locked().is_err());
        Self { process, root: node.tree.root().into() }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        drop((self.process.kill(), self.process.wait()));
        // These are all that the supervisor started: it alone gives a program this directory.
        let mark = format!("LD_LIBRARY_PATH={}/dev/shm/polydra/", self.root.display());
        let is_started = |dir: &PathBuf| {
            fs::read_to_string(dir.join("environ")).is_ok_and(|env| env.contains(&mark))
        };
        wait_until("its processes to end", || {
            let all = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
            all.filter(is_started).inspect(|dir| kill(dir)).count() == 0
        });
    }
}

/// Kills the process with this directory in `/proc`, unless it has ended.
fn kill(dir: &std::path::Path) {
    let id = dir.file_name().unwrap().to_str().unwrap().parse().unwrap();
    kill_process(Pid::from_raw(id).unwrap(), Signal::KILL).unwrap_or_default();
}

fn equipped(gpus: &[Gpu]) -> Option<SimulatedNode> {
    Some(SimulatedNode::new(gpus, RULE)).filter(Supervisor::equip)
}

fn replica(index: usize) -> String {
    format!("{GPU}--r{index}")
}

fn run_dir(node: &SimulatedNode) -> PathBuf {
    node.tree.path("dev/shm/polydra").join(GPU)
}

fn service_file(node: &SimulatedNode) -> PathBuf {
    node.journal().with_extension("service")
}

/// The first GPU's compute mode, and how many daemons and servers the host has.
pub fn state(node: &SimulatedNode) -> (ComputeMode, [usize; 2]) {
    (mps::compute_mode(&node.tree, BUS), mps::processes(&node.tree).map(|all| all.len()))
}

pub const RUNNING: (ComputeMode, [usize; 2]) = (ComputeMode::Exclusive, [1, 1]);

#[track_caller]
pub fn await_nothing_left(node: &SimulatedNode) {
    let files = [node.journal(), service_file(node), run_dir(node)];
    wait_until("the files to go", || !files.iter().any(|file| file.exists()));
    assert_eq!(state(node), (ComputeMode::Default, [0, 0]));
}

fn await_modes(node: &SimulatedNode, expected: &[u32]) {
    let expected = Vec::from_iter(expected.iter().map(|mode| format!("18 compute-mode {mode}")));
    wait_for("the modes", || nvidia::journal(&node.tree), |changes| *changes == expected);
}

#[test]
fn a_daemon_outlives_the_agent_and_its_gpu_admits_nobody_while_it_is_down() {
    let Some(mut node) = equipped(&[h100()]) else { return };
    let mut supervisor = Supervisor::start(&node);
    node.start(None);
    let claims = [0, 1].map(|index| node.hold(&replica(index)));
    let spec = node.spec(&claims[0]).unwrap().to_string();
    for part in ["CUDA_MPS_PIPE_DIRECTORY=/run/nvidia-mps", "MEM_LIMIT=0=27", "check-service"] {
        assert!(spec.contains(part), "{part}: {spec}");
    }
    assert_eq!(state(&node), RUNNING);
    // The server's files are in the directory that the containers get, and not in the host's.
    assert_eq!(fs::read_dir(run_dir(&node).join("shm")).unwrap().count(), 1);

    let first = mps::processes(&node.tree);
    node.start(None);
    assert_eq!(node.prepare(&claims[0]), Outcome::Done);
    assert_eq!(mps::processes(&node.tree), first);

    node.stop();
    kill(&first[0][0]);
    await_modes(&node, &[3, 2, 3]);
    wait_for("a new server", || state(&node), |state| *state == RUNNING);
    assert_ne!(mps::processes(&node.tree)[1], first[1]);

    kill_process(Pid::from_child(&supervisor.process), Signal::TERM).unwrap();
    assert!(supervisor.process.wait().unwrap().success());
    assert_eq!(state(&node), (ComputeMode::Prohibited, [0, 0]));

    // A mode that we set is no fault of the GPU, and is undone with no supervisor too.
    node.start(None);
    claims.iter().for_each(|uid| assert_eq!(node.unprepare(uid), Outcome::Done));
    assert_eq!(state(&node), (ComputeMode::Default, [0, 0]));
    drop(supervisor);
    let _supervisor = Supervisor::start(&node);
    await_nothing_left(&node);
}

#[test]
fn with_no_supervisor_no_claim_is_prepared_and_no_process_is_admitted() {
    let Some(mut node) = equipped(&[h100()]) else { return };
    node.start(None);
    let uid = node.claim(&replica(0), json!({}));
    let Outcome::Refused(cause) = node.prepare(&uid) else { panic!() };
    assert!(cause.contains("MPS daemon is not running") && cause.contains("polydra-services"));
    assert_eq!((node.spec(&uid), state(&node)), (None, (ComputeMode::Prohibited, [0, 0])));

    let _supervisor = Supervisor::start(&node);
    assert_eq!((node.prepare(&uid), state(&node)), (Outcome::Done, RUNNING));

    // NVIDIA's own daemon does this as it leaves the node.
    node.tree.write(".polydra-sim/nvml/18/compute-mode", "0").unwrap();
    node.hold(&replica(1));
    assert_eq!(state(&node), RUNNING);
}

#[test]
fn a_request_for_two_shares_is_refused_since_it_would_get_one() {
    let Some(mut node) = equipped(&[h100()]) else { return };
    let _supervisor = Supervisor::start(&node);
    node.start(None);
    node.claims.allocate("two", &[&replica(0), &replica(1)], &json!({}));
    let Outcome::Refused(cause) = node.prepare("two") else { panic!() };
    assert!(cause.contains("one share of one GPU"), "{cause}");
    assert_eq!(node.unprepare("two"), Outcome::Done);
    await_nothing_left(&node);
}

#[test]
fn a_daemon_does_not_keep_the_driver_of_a_paused_family_loaded() {
    let api = ApiServer::new();
    let mut node = SimulatedNode::in_cluster(&api, &[h100()], RULE);
    if !Supervisor::equip(&node) {
        return;
    }
    let pause = |value| {
        api.merge(
            "nodes",
            NODE,
            &json!({"metadata": {"labels": {"polydra.dev/pause.nvidia": value}}}),
        );
    };
    let _supervisor = Supervisor::start(&node);
    node.start(None);
    let claims = [0, 1].map(|index| node.hold(&replica(index)));
    pause("true");
    node.start(None);
    assert_eq!(node.unprepare(&claims[0]), Outcome::Done);
    assert!(service_file(&node).exists());
    assert_eq!(node.unprepare(&claims[1]), Outcome::Done);
    wait_for("no daemon", || state(&node), |state| *state == (ComputeMode::Prohibited, [0, 0]));
    pause("false");
    await_nothing_left(&node);
}
