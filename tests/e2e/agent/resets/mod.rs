//! Resets of free devices, whether a fault or an admin asks for them.

mod crashes;
mod families;
mod limits;

use std::fs;

use polydra_sim::nvidia::{self, Gpu};
use polydra_sim::pci;
use polydra_test_support::ApiServer;
use serde_json::{Value, json};

use crate::node::*;

const QUICK: [&str; 2] = ["--recovery-delay=0", "--discovery-interval=1"];
const XID_FOR_A_RESET: u32 = 119;

/// A running agent, and the API server that it reports to.
struct Fixture {
    node: SimulatedNode,
    api: ApiServer,
}

impl Fixture {
    fn two_gpus() -> Self {
        Self::of_gpus(&[h100(), Gpu::h100(SECOND_BUS, 1)], "", &[])
    }

    fn of_gpus(gpus: &[Gpu], config: &str, flags: &[&'static str]) -> Self {
        let api = ApiServer::new();
        let mut node = SimulatedNode::in_cluster(&api, gpus, config);
        gpus.iter().for_each(|gpu| nvidia::track_users(&node.tree, gpu.bus).unwrap());
        node.flags.extend(flags);
        Self::start(node, api)
    }

    fn start(mut node: SimulatedNode, api: ApiServer) -> Self {
        node.flags.extend(QUICK);
        node.start(None);
        node.register();
        let fixture = Self { node, api };
        let is_healthy = |device: &Value| device["health"]["state"] == "Healthy";
        wait_for("a status", || fixture.devices(), |devices| devices.iter().any(is_healthy));
        fixture
    }

    fn devices(&self) -> Vec<Value> {
        let report = self.api.get("acceleratornodes", NODE).unwrap_or_default();
        report["status"]["devices"].as_array().cloned().unwrap_or_default()
    }

    /// The status of the device, or of its first partition.
    fn status(&self, device: &str) -> Value {
        let is_within = |status: &Value| status["name"].as_str().unwrap().starts_with(device);
        self.devices().into_iter().find(is_within).unwrap_or_default()
    }

    #[track_caller]
    fn await_health(&self, device: &str, state: &str) {
        wait_for(state, || self.status(device), |status| status["health"]["state"] == state);
    }

    #[track_caller]
    fn await_repair(&self, device: &str, needs: &str, part: &str) {
        let is_as_expected = |repair: &Value| {
            repair["needs"] == needs && repair["message"].to_string().contains(part)
        };
        wait_for(part, || self.status(device)["repair"].clone(), is_as_expected);
    }

    fn annotate(&self, key: String, value: Value) {
        self.api.merge("nodes", NODE, &json!({"metadata": {"annotations": {key: value}}}));
    }

    fn ask(&self, device: &str, id: &str) {
        self.annotate(format!("reset.polydra.dev/{device}"), id.into());
    }

    /// Waits for the final answer to a request, and returns its state and its message.
    #[track_caller]
    fn answer(&self, device: &str, id: &str) -> String {
        let look = || self.status(device)["repair"]["lastRequest"].clone();
        let answer =
            wait_for("an answer", look, |last| last["id"] == id && last["state"] != "Underway");
        let words = ["state", "message"].map(|field| answer[field].as_str().unwrap_or_default());
        words.join(" ").trim().into()
    }

    #[track_caller]
    fn request(&self, device: &str) -> String {
        let id = format!("request-{}", fastrand::u32(..));
        self.ask(device, &id);
        self.answer(device, &id)
    }

    fn fail(&self, bus: u8) {
        nvidia::raise_xid(&self.node.tree, bus, XID_FOR_A_RESET, None).unwrap();
    }

    fn unplug(&self, bus: u8) {
        for dir in ["devices", "drivers/nvidia"] {
            self.node.tree.remove(format!("sys/bus/pci/{dir}/{}", pci::address(bus))).unwrap();
        }
    }

    fn set_faults(&self, faults: &str) {
        nvidia::set_faults(&self.node.tree, faults).unwrap();
    }

    /// The buses of the GPUs that have been reset, in order.
    fn resets(&self) -> Vec<String> {
        let journal = nvidia::journal(&self.node.tree).into_iter();
        journal.filter_map(|line| Some(line.strip_suffix(" reset 0")?.to_owned())).collect()
    }

    fn record(&self) -> Value {
        let text = fs::read(self.node.plugin_path(&format!("hardware/resets/{GPU}.json")));
        text.map(|text| serde_json::from_slice(&text).unwrap()).unwrap_or_default()
    }

    #[track_caller]
    fn await_stage(&self, stage: &str) {
        wait_for(stage, || self.record(), |record| record["stage"] == stage);
    }

    /// Waits until the first GPU has had this many resets, and its record says that it is healthy.
    #[track_caller]
    fn await_mended(&self, resets: usize) {
        wait_for("the reset", || self.resets(), |done| done.len() == resets);
        wait_for("its end", || self.record(), |now| now["stage"] == "idle" && now["tries"] == 0);
        self.await_health(GPU, "Healthy");
    }

    /// Each of the Node's conditions, as its type and its message.
    fn conditions(&self) -> Vec<String> {
        let node = self.api.get("nodes", NODE).unwrap();
        let all = node["status"]["conditions"].as_array().into_iter().flatten();
        let text =
            |one: &Value| ["type", "message"].map(|key| one[key].as_str().unwrap()).join(" ");
        all.map(text).collect()
    }

    fn events(&self, kind: &str) -> Vec<String> {
        let events = self.api.list("events").into_iter();
        let events = events.filter(|event| event["involvedObject"]["kind"] == kind);
        events.map(|event| event["reason"].as_str().unwrap().to_owned()).collect()
    }
}

#[test]
fn a_failed_gpu_is_reset_once_it_is_free_and_its_neighbour_notices_nothing() {
    let mut fixture = Fixture::two_gpus();
    let (claim, neighbour) = (fixture.node.hold(GPU), fixture.node.hold(SECOND_GPU));
    let spec = fixture.node.spec(&neighbour);
    fixture.node.claims.reserve(&claim, &["pod"]);
    fixture.fail(BUS);
    fixture.await_repair(GPU, "reset", "(xid-119); it is not reset yet: it is held by claim");
    wait_for("the pod's event", || fixture.events("Pod"), |all| *all == ["DeviceUnhealthy"]);
    assert!(fixture.resets().is_empty());

    assert_eq!(fixture.node.unprepare(&claim), Outcome::Done);
    fixture.await_mended(1);
    assert_eq!(fixture.resets(), ["18"]);
    let expected = ["DeviceUnhealthy", "DeviceResetStarted", "DeviceReset", "DeviceRecovered"];
    wait_for("the Node's events", || fixture.events("Node"), |all| *all == expected);
    assert_eq!(fixture.node.spec(&neighbour), spec);
    fixture.node.hold(GPU);
}

#[test]
fn a_pod_that_keeps_its_gpu_is_told_when_the_driver_vouches_for_it_again() {
    let mut fixture = Fixture::two_gpus();
    let claim = fixture.node.hold(GPU);
    fixture.node.claims.reserve(&claim, &["pod"]);
    fixture.fail(BUS);
    wait_for("the fault", || fixture.events("Pod"), |all| *all == ["DeviceUnhealthy"]);
    nvidia::set_readings(&fixture.node.tree, "18:00.0 recovery-action 0").unwrap();
    let has_recovered = |all: &Vec<String>| all.contains(&"DeviceRecovered".into());
    wait_for("its end", || fixture.events("Pod"), has_recovered);

    // The driver's word spares a free GPU its reset too.
    assert_eq!(fixture.node.unprepare(&claim), Outcome::Done);
    fixture.fail(BUS);
    let expected = ["DeviceUnhealthy", "DeviceRecovered"].repeat(2);
    wait_for("both faults to end", || fixture.events("Node"), |all| *all == expected);
    assert!(fixture.resets().is_empty());
}

#[test]
fn a_pod_is_not_told_of_a_fault_that_the_admin_has_the_agent_ignore() {
    let gpus = [h100(), Gpu::h100(SECOND_BUS, 1)];
    let mut fixture = Fixture::of_gpus(&gpus, "health: [{ignore: [vanished]}]", &[]);
    let claims = [SECOND_GPU, GPU].map(|gpu| fixture.node.hold(gpu));
    fixture.node.claims.reserve(&claims[0], &["spared"]);
    fixture.node.claims.reserve(&claims[1], &["told"]);
    fixture.unplug(SECOND_BUS);
    fixture.await_health(SECOND_GPU, "Unhealthy");
    fixture.fail(BUS);
    let told = || {
        let events = fixture.api.list("events").into_iter();
        let of_pods = events.filter(|event| event["involvedObject"]["kind"] == "Pod");
        Vec::from_iter(of_pods.map(|event| event["message"].to_string()))
    };
    let told = wait_for("the other's event", told, |all| all.iter().any(|one| one.contains("xid")));
    assert_eq!(told.len(), 1, "{told:?}");
}

#[test]
fn a_request_is_refused_with_its_cause_and_is_carried_out_only_once() {
    let mut fixture = Fixture::two_gpus();
    let claim = fixture.node.hold(GPU);
    assert_eq!(fixture.request(GPU), format!("Refused it is held by claim default/{claim}"));
    assert_eq!(fixture.node.unprepare(&claim), Outcome::Done);
    open_in_process(&fixture.node.tree, 77, "python", "dev/nvidia0");
    assert_eq!(fixture.request(GPU), "Refused process 77 (python) has it open");
    assert!(fixture.resets().is_empty());

    fs::remove_dir_all(fixture.node.tree.path("proc/77")).unwrap();
    assert_eq!(fixture.request(GPU), "Succeeded");
    fixture.node.start(None);
    assert_eq!(fixture.request(SECOND_GPU), "Succeeded");
    assert_eq!(fixture.resets(), ["18", "2a"]);
}

#[test]
fn a_gpu_is_not_given_out_from_the_moment_that_its_reset_begins() {
    let mut fixture = Fixture::two_gpus();
    // Discovery cannot take the GPU out before a new NVML has started.
    fixture.set_faults("nvmlInitWithFlags hang");
    fixture.ask(GPU, "first");
    fixture.await_stage("closing");
    assert_eq!(fixture.node.refusal_of(GPU), format!("device {GPU} is being reset"));
    fixture.set_faults("");
    assert_eq!(fixture.answer(GPU, "first"), "Succeeded");
}

#[test]
fn a_claim_that_comes_after_the_decision_to_reset_still_wins() {
    let mut fixture = Fixture::two_gpus();
    let path = fixture.node.plugin_path(&format!("hardware-locks/{GPU}"));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let lock = fs::File::create(&path).unwrap();
    lock.lock().unwrap();
    fixture.ask(GPU, "late");
    wait_until("the agent to wait for the lock", || {
        let mut files = fs::read_dir(fixture.node.process().join("fd")).unwrap().flatten();
        files.any(|file| file.path().read_link().is_ok_and(|target| target == path))
    });
    fixture.node.hold(GPU);
    drop(lock);
    assert!(fixture.answer(GPU, "late").starts_with("Refused"));
    assert!(fixture.resets().is_empty());
}

#[test]
fn nothing_is_reset_unasked_that_an_admin_has_cordoned_or_partitioned_or_if_that_is_off() {
    let fixture = Fixture::two_gpus();
    fixture.annotate(format!("cordon.polydra.dev/{GPU}"), "keep the evidence".into());
    wait_until("the cordon", || !fixture.status(GPU)["cordon"].is_null());
    fixture.fail(BUS);
    fixture.await_repair(GPU, "reset", "is cordoned: keep the evidence");
    fixture.annotate(format!("cordon.polydra.dev/{GPU}"), Value::Null);
    fixture.await_mended(1);

    let split = Gpu::a100(BUS, 0, Some(vec![("3g.40gb", 2, 0, 40192)]));
    for (gpu, flags, cause) in [
        (split, &[][..], "would destroy partitions"),
        (h100(), &["--automatic-reset=false"], "automatic resets are off"),
    ] {
        let fixture = Fixture::of_gpus(&[gpu], "", flags);
        fixture.fail(BUS);
        fixture.await_repair(GPU, "reset", cause);
        assert!(fixture.resets().is_empty());
    }
}

#[test]
fn a_layout_that_the_reset_destroys_is_made_again() {
    let fixture = Fixture::of_gpus(&[h100()], &crate::splits::layout("3g.40gb, 3g.40gb"), &[]);
    let layout = [0, 4].map(|start| part("3g.40gb", start)).into();
    wait_until("its partitions", || fixture.status(&part("3g.40gb", 4)).is_object());
    assert_eq!(fixture.node.instances(), layout);
    fixture.fail(BUS);
    wait_for("the reset", || fixture.resets(), |done| done.len() == 1);
    wait_for("the layout again", || fixture.node.instances(), |made| *made == layout);
    fixture.await_health(&part("3g.40gb", 4), "Healthy");
}
