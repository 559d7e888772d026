//! Faults, from the vendor's signal to the scheduler and the pod, and back.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use polydra_sim::{neuron, nvidia, pci};
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{AddressFamily, SendFlags, SocketType};

use crate::harness::*;

/// Each device of the node that is not offered as sound, with its taint's value if it has one.
fn out_of_service(node: Node, all: &[String]) -> Vec<(String, Option<String>)> {
    let published: Vec<_> = node
        .slices()
        .iter()
        .flat_map(|slice| slice["spec"]["devices"].as_array().cloned().unwrap_or_default())
        .collect();
    let state = |name: &String| match published.iter().find(|device| device["name"] == *name) {
        None => Some((name.clone(), None)),
        Some(device) => {
            Some((name.clone(), Some(device["taints"][0]["value"].as_str()?.to_owned())))
        }
    };
    all.iter().filter_map(state).collect()
}

#[track_caller]
fn await_pod_health(case: &Case, pod: &str, health: &str) {
    let status = || {
        case.pod(pod)["status"]["containerStatuses"][0]["allocatedResourcesStatus"][0]["resources"]
            [0]["health"]
            .clone()
    };
    wait_for("the pod's status", status, |status| status == health);
}

fn a_fault_takes_one_device_out_until_its_evidence_goes(with_taints: bool) {
    let _gates = (!with_taints).then(|| with_gates("DRADeviceTaints=false"));
    let case = Case::new();
    let (tree, all) = (case.hardware(NVIDIA), NVIDIA.await_published(8));
    let out = || out_of_service(NVIDIA, &all);
    let faulty = vec![(NVIDIA.first.to_owned(), with_taints.then(|| "memory".to_owned()))];
    kubectl(&["delete", "events", "--all"]);
    case.run("pod", NVIDIA.first);
    await_pod_health(&case, "pod", "Healthy");

    nvidia::raise_xid(&tree, 0x2a, 31, None).unwrap();
    nvidia::raise_xid(&tree, 0x18, 48, None).unwrap();
    wait_for("one device to be out", out, |out| *out == faulty);
    await_pod_health(&case, "pod", "Unhealthy");
    let events = wait_for("two events", || NVIDIA.events(), |events| events.lines().count() == 2);
    assert_contains(
        &events,
        "Warning DeviceUnhealthy nvidia-0000-18-00-0: an uncorrectable memory error (xid-48)",
    );
    assert_contains(
        &events,
        "Normal DeviceNotice nvidia-0000-2a-00-0 stays in service: an application failed on it \
         (xid-31)",
    );

    // Neither a harmless event nor a new agent ends the fault, and it stops no container that has
    // the device.
    let slices = NVIDIA.slices();
    nvidia::raise_xid(&tree, 0x18, 13, None).unwrap();
    NVIDIA.kill_agent();
    case.restart_container("pod");
    await_pod_health(&case, "pod", "Unhealthy");
    assert_eq!(NVIDIA.slices(), slices);
    let health = json!({
        "state": "Unhealthy", "reason": "memory",
        "message": "an uncorrectable memory error (xid-48)",
    });
    await_eq(|| NVIDIA.device_status(NVIDIA.first)["health"].clone(), health);

    nvidia::set_readings(&tree, "18:00.0 energy 5").unwrap();
    wait_for("the reset to end it", out, Vec::is_empty);
    await_pod_health(&case, "pod", "Healthy");
    wait_for(
        "an event",
        || NVIDIA.events(),
        |events| events.contains("DeviceRecovered nvidia-0000-18-00-0"),
    );

    case.end("pod");
    nvidia::set_readings(&tree, "18:00.0 ecc 1").unwrap();
    wait_for("it to be out again", out, |out| *out == faulty);
    case.start("waits", NVIDIA.first);
    case.await_event("waits", "cannot allocate all claims");
    let late = [case.allocated_claim("late", NVIDIA, NVIDIA.first)];
    assert_contains(&NVIDIA.prepare(&late)[0].error, "is unhealthy: 1 uncorrected memory errors");
    case.end("late");
    if with_taints {
        let mut fields = device_fields(NVIDIA.first);
        fields["tolerations"] = json!([{"key": "polydra.dev/unhealthy", "operator": "Exists"}]);
        case.start_with("diagnosis", json!({"requests": [request("gpu", fields)]}));
        case.await_running("diagnosis");
        case.end("diagnosis");
    }
    nvidia::set_readings(&tree, "").unwrap();
    case.await_running("waits");
    case.end("waits");
}

#[test]
fn without_the_taint_gate_a_faulty_device_is_unpublished() {
    a_fault_takes_one_device_out_until_its_evidence_goes(false);
}

#[test]
fn with_the_taint_gate_a_faulty_device_is_tainted() {
    a_fault_takes_one_device_out_until_its_evidence_goes(true);
}

#[test]
fn an_xid_of_an_instance_costs_it_alone_and_one_of_the_gpu_all_of_them() {
    let case = Case::new();
    let tree = case.simulate(NVIDIA, "a100-mig", 11);
    let gone_at = |count| {
        let published = NVIDIA.await_published(count);
        ["07-00-0--1g-10gb-8-0", "07-00-0--1g-10gb-9-0", "47-00-0--3g-40gb-2-0"]
            .map(|name| !published.contains(&format!("nvidia-0000-{name}")))
    };
    nvidia::raise_xid(&tree, 0x07, 95, Some(8)).unwrap();
    assert_eq!(gone_at(10), [true, false, false]);
    nvidia::raise_xid(&tree, 0x47, 79, None).unwrap();
    assert_eq!(gone_at(7), [true, false, true]);
    nvidia::set_readings(&tree, "07:00.0 recovery-action 0\n47:00.0 recovery-action 0").unwrap();
    assert_eq!(gone_at(11), [false; 3]);
}

#[test]
fn only_a_gpus_own_grave_xid_or_its_fabric_takes_it_out() {
    let case = Case::new();
    let (tree, all) = (case.hardware(NVIDIA), NVIDIA.await_published(8));
    let out = || Vec::from_iter(out_of_service(NVIDIA, &all).into_iter().map(|(name, _)| name));
    kubectl(&["delete", "events", "--all"]);
    nvidia::set_readings(&tree, "18:00.0 hears-all 1").unwrap();
    nvidia::raise_xid(&tree, 0xdb, 94, None).unwrap();
    let notice = "nvidia-0000-db-00-0 stays in service: a memory error ended one application";
    wait_for("a notice", || NVIDIA.events(), |events| events.contains(notice));
    nvidia::raise_xid(&tree, 0x2a, 48, None).unwrap();
    wait_for("the named GPU to be out", out, |out| *out == [NVIDIA.second]);

    // Had the first XID counted, its GPU would stay out, since no reading says that it has
    // recovered.
    let readings = "18:00.0 hears-all 1\n2a:00.0 recovery-action 0";
    nvidia::set_readings(&tree, &format!("{readings}\n3a:00.0 fabric-state 2")).unwrap();
    wait_for("the waiting GPU to be out", out, |out| *out == ["nvidia-0000-3a-00-0"]);
    await_contains(|| NVIDIA.events(), "check that the fabric manager runs");
    nvidia::set_readings(&tree, readings).unwrap();
    wait_for("its return", out, Vec::is_empty);
}

/// When the agent last finished writing its slices, or the epoch if it never has.
fn last_published(node: Node) -> Timestamp {
    let log = node.agent_log();
    let line = log.lines().rfind(|line| line.contains(" INFO published "));
    line.map_or(Timestamp::UNIX_EPOCH, |line| line.split(' ').next().unwrap().parse().unwrap())
}

/// Sends a uevent as the kernel would, but only into the network namespace of this process.
fn send_uevent(process: &Path, fields: &[&str]) {
    let network = File::open(process.join("ns/net")).unwrap();
    let message = fields.join("\0") + "\0";
    let send = move || {
        rustix::thread::move_into_link_name_space(network.as_fd(), None).unwrap();
        let socket =
            rustix::net::socket(AddressFamily::NETLINK, SocketType::DGRAM, Some(KOBJECT_UEVENT))
                .unwrap();
        rustix::net::sendto(
            socket,
            message.as_bytes(),
            SendFlags::empty(),
            &SocketAddrNetlink::new(0, 1),
        )
        .unwrap();
    };
    std::thread::spawn(send).join().unwrap();
}

#[test]
fn a_vendors_event_reaches_the_slice_within_two_seconds_and_the_return_takes_its_delay() {
    let case = Case::new();
    let (gpus, others) = (case.hardware(NVIDIA), case.simulate(AMD, "trn2x16", 16));
    polydra_sim::intel::Gpu::b60(0x33).add(&others, 0).unwrap();
    case.finally(|| helm_upgrade(&[]));
    helm_upgrade(&["--set=env.POLYDRA_DISCOVERY_INTERVAL=3600,env.POLYDRA_RECOVERY_DELAY=4"]);
    AMD.await_published(17);
    let assert_prompt = |what: &str, node: Node, left, inject: &dyn Fn()| {
        let started = Timestamp::now();
        inject();
        node.await_published(left);
        // The agent's log has the time of the write, which the test's own polling would overstate.
        let written = wait_for("its log", || last_published(node), |time| *time > started);
        let took = written.duration_since(started).unsigned_abs();
        println!("{what}: {took:?}");
        assert!(took < Duration::from_secs(2), "{what} took {took:?}");
    };
    assert_prompt("an XID", NVIDIA, 7, &|| nvidia::raise_xid(&gpus, 0x18, 79, None).unwrap());
    assert_prompt("a sysfs notification", AMD, 16, &|| {
        let dir = format!("{}/health_status", neuron::dir(5));
        others.facts(&dir, &[("unhealthy_components", "hbm")]).unwrap();
        fs::write(others.path(dir).join("hw_error_event"), "1\n").unwrap();
    });
    let agent = AMD.agent_process();
    let announce = || {
        send_uevent(
            &agent,
            &[
                "change@/devices/pci0000:30/drm/card1",
                "ACTION=change",
                "SUBSYSTEM=drm",
                "WEDGED=rebind",
            ],
        )
    };
    assert_prompt("a uevent", AMD, 15, &|| {
        others.answer_ioctl("dev/dri/renderD128", "errno 125").unwrap();
        announce();
    });

    let mended = Instant::now();
    others.answer_ioctl("dev/dri/renderD128", "xe 25669140480").unwrap();
    wait_until("its return", || {
        announce();
        AMD.published().len() == 16
    });
    assert!(mended.elapsed() >= Duration::from_secs(4));
    // Building the host anew looks like a reboot to the next agent, which then forgets the XID.
    polydra_sim::build(NVIDIA.profile, gpus.root()).unwrap();
}

#[test]
fn a_routine_reset_costs_nothing_and_a_vanished_card_shows_as_lost() {
    let case = Case::new();
    let tree = case.simulate(AMD, "gaudi3x8", 8);
    case.configure("exclude: [{id: \"0000:db:00.0\"}]");
    AMD.await_published(7);
    case.start_with("pod", some(1, "a.id == '0000:19:00.0'"));
    case.await_running("pod");
    tree.facts(&pci::dir(0x3b), &[("status", "In reset after device release")]).unwrap();
    tree.remove("sys/bus/pci/devices/0000:19:00.0").unwrap();
    await_pod_health(&case, "pod", "Unhealthy");
    assert!(AMD.await_published(6).contains(&"gaudi-0000-3b-00-0".into()));
    let lost = wait_for(
        "its status",
        || AMD.device_status("gaudi-0000-19-00-0"),
        |status| status["health"]["reason"] == "lost",
    );
    assert_eq!(
        [&lost["product"], &lost["servedBy"], &lost["holders"][0]["claim"]],
        ["GAUDI3", "None", "pod"]
    );
}
