//! Vendor, device plugin, DRA and all the way back, by the guide's commands, under churn.

use crate::harness::churn::{self, CLAIMS, OLD};
use crate::harness::vendor::{self, Plugin, SWITCH};
use crate::harness::*;

struct Trip<'a> {
    case: &'a Case,
    observer: Observer,
    /// The container of the pod that must notice nothing, and its GPU.
    steady: (Value, String),
    /// The vendor's pods that hold one GPU each.
    holders: Vec<&'static str>,
}

impl<'a> Trip<'a> {
    fn start(case: &'a Case, plugin: Plugin, others: &[&'static str]) -> Self {
        plugin.install(case);
        let observer = Observer::start(NVIDIA);
        let holders = [&["steady"], others].concat();
        for pod in &holders {
            case.run_old(pod, GPU, 1);
            assert!(!case.is_ours(pod));
        }
        churn::start(case);
        churn::await_turnover(&observer, OLD);
        assert_eq!(observer.count(CLAIMS), 0, "a claim had a GPU of the vendor's");
        Self { case, observer, steady: Self::steady(case), holders }
    }

    fn steady(case: &Case) -> (Value, String) {
        let container = case.pod("steady")["status"]["containerStatuses"][0]["containerID"].clone();
        (container, case.usable_gpus("steady"))
    }

    fn end_holder(&mut self, pod: &str) {
        self.case.end(pod);
        self.holders.retain(|holder| *holder != pod);
    }

    /// Waits until every GPU but the holders' is on this API, and pods get them there.
    #[track_caller]
    fn arrive(&self, api: &str) {
        let count = if api == "DRA" { 8 - self.holders.len() } else { 8 };
        wait_for(api, || NVIDIA.served_by(api), |devices| devices.len() == count);
        NVIDIA.await_published(if api == "DRA" { count } else { 0 });
        churn::await_turnover(&self.observer, if api == "DRA" { CLAIMS } else { OLD });
        if api != "Vendor" {
            for pod in &self.holders {
                assert_eq!(NVIDIA.held_by(pod).len(), 1, "{pod}: {}", self.case.pod(pod)["status"]);
            }
        }
        self.observer.assert_no_double_grant();
        assert_eq!(Self::steady(self.case), self.steady);
    }

    /// Returns why the kubelet refused pods, if it did.
    fn finish(self) -> Vec<String> {
        vendor::await_pod(self.case);
        NVIDIA.await_family("LeftToVendor");
        NVIDIA.await_allocatable(GPU, 8);
        wait_until("the taint to go", || !NVIDIA.is_tainted());
        let failures = churn::failures(self.case);
        assert_eq!(failures.broken, [""; 0]);

        self.case.kubectl(&["delete", "jobs", "--all"]);
        self.case.run_old("last", GPU, 1);
        assert!(!self.case.is_ours("last"));
        self.observer.assert_no_double_grant();
        assert_eq!(Self::steady(self.case), self.steady);
        failures.refused
    }
}

#[test]
fn a_node_goes_there_and_back_and_no_pod_is_refused_restarted_or_given_a_held_gpu() {
    let case = Case::new();
    let trip = Trip::start(&case, Plugin::default(), &[]);

    let plan = guide_step("plan", NVIDIA);
    assert_contains(&plan, vendor::NAME);
    // The table names only the first few holders.
    let whole = ["migrate", "--to", "device-plugin", NVIDIA.name, "--dry-run", "-o", "json"];
    assert_contains(&polydra(&whole, "").unwrap(), &format!("pod {}/steady", case.namespace));
    assert_eq!(NVIDIA.polydra_labels().get("takeover.nvidia"), None, "a plan changes nothing");

    for (step, api) in [
        ("takeover", "DevicePlugin"),
        ("to-dra", "DRA"),
        ("to-device-plugin", "DevicePlugin"),
        ("hand-back", "Vendor"),
    ] {
        guide_step(step, NVIDIA);
        trip.arrive(api);
        await_eq(|| vendor::pods(&case).len(), usize::from(api == "Vendor"));
    }
    assert_eq!(trip.finish(), [""; 0]);
}

/// Kills the agent as soon as the step has changed one of its labels.
fn step_and_kill_the_agent(step: &'static str) {
    let (before, agent) = (NVIDIA.polydra_labels(), NVIDIA.await_agent());
    let running = std::thread::spawn(move || try_guide_step(step, NVIDIA));
    wait_until("the step to begin", || running.is_finished() || NVIDIA.polydra_labels() != before);
    NVIDIA.kill_container(&agent["status"]["containerStatuses"][0]);
    // A new pod spares the test the kubelet's growing back-off.
    kubectl(&["-n=polydra", "delete", "pod", &text(&agent["metadata"]["name"])]);
    running.join().unwrap().unwrap_or_else(|error| panic!("{step}: {error}"));
    NVIDIA.await_agent();
}

/// Not even an agent that starts while the vendor is away takes its GPUs.
fn restart_the_vendors_plugin(case: &Case) {
    NVIDIA.label(&format!("{SWITCH}=false"));
    wait_for("the vendor's pod to end", || vendor::pods(case), Vec::is_empty);
    NVIDIA.kill_agent();
    NVIDIA.await_allocatable(GPU, 0);
    let family = || NVIDIA.family_status();
    let family = wait_for("no DaemonSet", family, |family| family["daemonSets"] == json!([]));
    assert_eq!(family["state"], "LeftToVendor");
    assert_eq!(NVIDIA.published(), [""; 0]);
    NVIDIA.label(&format!("{SWITCH}=true"));
    vendor::await_pod(case);
}

#[test]
fn the_same_trip_survives_restarts_of_the_agent_the_vendor_the_kubelet_and_containers() {
    let case = Case::new();
    let manifest = json!({"ICD": {"library_path": "libGLX_nvidia.so.0"}}).to_string();
    case.hardware(NVIDIA).write("usr/share/vulkan/icd.d/nvidia_icd.json", manifest).unwrap();
    let plugin = Plugin { by_operator: true, ..Plugin::default() };
    let mut trip = Trip::start(&case, plugin, &["early", "late"]);
    // The kubelet replays the answer of whichever plugin admitted the pod.
    let restart = |pod: &str| {
        let gpu = case.usable_gpus(pod);
        case.restart_container(pod);
        assert_eq!(case.usable_gpus(pod), gpu, "{pod}");
    };
    restart_the_vendors_plugin(&case);

    step_and_kill_the_agent("operator-takeover");
    restart("early");
    trip.arrive("DevicePlugin");

    step_and_kill_the_agent("to-dra");
    restart("early");
    // The vendor's spec has gone, and the one that keeps its name gives what a claim gets.
    case.sh("early", "ls /etc/vulkan/icd.d/nvidia_icd.json /etc/nvidia/*/10-container.conf");
    // A new kubelet may take a container that has restarted for a stopped one. It then ends the pod
    // unless a plugin has registered within a second, which a busy machine cannot promise.
    trip.end_holder("early");
    NVIDIA.restart_kubelet();
    trip.arrive("DRA");

    step_and_kill_the_agent("to-device-plugin");
    restart("late");
    trip.arrive("DevicePlugin");
    case.run_old("ours", GPU, 1);
    assert!(case.is_ours("ours"));

    step_and_kill_the_agent("operator-hand-back");
    restart("late");
    restart("ours");
    trip.arrive("Vendor");
    // Any plugin that stops without warning has pods refused, until the node's status says so.
    trip.finish();
}
