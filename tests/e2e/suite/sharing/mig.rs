//! MIG instances on demand and in fixed layouts, and the time slice.

use std::collections::BTreeSet;

use polydra_sim::Tree;
use polydra_sim::nvidia::{self, Gpu, Layout, Modes, VERSION};

use crate::harness::*;

const BUS: u8 = 0x18;
const ON_DEMAND: &str = "partitions: [{devices: {vendor: nvidia}, onDemand: true}]";
const FOUR: [(&str, &str); 4] =
    [("first", "1g.10gb"), ("large", "3g.40gb"), ("second", "1g.10gb"), ("third", "1g.10gb")];

fn layout(profiles: &str) -> String {
    format!("partitions: [{{devices: {{vendor: nvidia}}, layout: [{profiles}]}}]")
}

fn one_h100(case: &Case) -> Tree {
    let tree = case.empty(NVIDIA);
    nvidia::install(&tree, &[Gpu::h100(BUS, 0)], Layout::Host, VERSION).unwrap();
    NVIDIA.await_published(1);
    tree
}

fn modes(tree: &Tree) -> Modes {
    nvidia::modes(tree, BUS).unwrap()
}

fn of_profile(profile: &str) -> Value {
    some(1, &format!("a.vendor == 'nvidia' && a.partition == '{profile}'"))
}

fn with_time_slice(mut devices: Value, length: &str) -> Value {
    let parameters = json!({
        "apiVersion": "polydra.dev/v1beta1", "kind": "DeviceConfig",
        "settings": {"nvidia": {"timeSlice": length}},
    });
    devices["config"] = json!([{"opaque": {"driver": "polydra.dev", "parameters": parameters}}]);
    devices
}

/// Runs four pods, and checks that each has the two capability nodes of its own instance, and that
/// the GPU has no other instance.
fn run_four(case: &Case, tree: &Tree) {
    FOUR.iter().for_each(|(name, profile)| drop(case.start_with(name, of_profile(profile))));
    FOUR.iter().for_each(|(name, _)| case.await_running(name));
    let mut instances = modes(tree).instances;
    for (name, profile) in FOUR {
        let start = case.allocated(name)[0].rsplit_once("-at").unwrap().1.parse::<u32>().unwrap();
        let is_the_pods = |_: &_, instance: &mut nvidia::GpuInstance| {
            instance.profile == profile && instance.start == start
        };
        let (id, _) = instances.extract_if(.., is_the_pods).next().unwrap();
        let capabilities =
            BTreeSet::from([3, 4].map(|first| format!("nvidia-cap{}", first + id * 9)));
        let seen = case.sh(name, "ls /dev/nvidia-caps");
        assert_eq!(BTreeSet::from_iter(seen.lines().map(String::from)), capabilities);
    }
    assert!(instances.is_empty(), "{instances:?}");
}

fn end(case: &Case, names: &[&str]) {
    case.kubectl(&[&["delete", "pod,resourceclaim"], names].concat());
}

#[test]
fn one_gpu_serves_four_parts_and_then_a_whole_claim_with_no_admin() {
    let case = Case::new();
    let tree = one_h100(&case);
    case.configure(ON_DEMAND);
    NVIDIA.await_published(26);
    assert_eq!(modes(&tree), Modes::default());

    run_four(&case, &tree);
    case.start_with("whole", with_time_slice(of_profile(""), "long"));
    case.await_event("whole", "cannot allocate all claims");

    // An instance's fault takes its whole GPU from the scheduler.
    let before = modes(&tree);
    nvidia::raise_xid(&tree, BUS, 48, before.instances.keys().next().copied()).unwrap();
    NVIDIA.await_tainted(26);
    nvidia::set_readings(&tree, "18:00.0 recovery-action 0").unwrap();
    NVIDIA.await_tainted(0);

    nvidia::reboot(&tree).unwrap();
    wait_for("the instances to be made again", || modes(&tree), |now| *now == before);

    end(&case, &FOUR.map(|(name, _)| name));
    case.await_running("whole");
    assert_eq!(
        case.sh("whole", "echo /dev/nvidia[0-9]* /dev/nvidia-cap*"),
        "/dev/nvidia0 /dev/nvidia-cap*"
    );
    assert_eq!(modes(&tree), Modes { time_slice: 3, ..Modes::default() });
    case.end("whole");
    wait_for("the time slice to be undone", || modes(&tree), |now| *now == Modes::default());
}

#[test]
fn without_counters_a_fixed_layout_serves_them_and_changes_only_when_they_end() {
    let _gates = with_gates("DRAPartitionableDevices=false");
    let case = Case::new();
    let tree = one_h100(&case);
    case.configure(ON_DEMAND);
    NVIDIA.await_problem("turn on the DRAPartitionableDevices gate");
    assert_eq!(NVIDIA.published(), [NVIDIA.first]);

    case.configure(&layout("3g.40gb, 1g.10gb, 1g.10gb, 1g.10gb"));
    let published = NVIDIA.await_published(4);
    run_four(&case, &tree);
    let before = modes(&tree);

    case.configure(&layout("3g.40gb, 5g.50gb"));
    NVIDIA.await_problem("its profiles are 1g.10gb (up to 7)");
    assert_eq!((NVIDIA.published(), modes(&tree)), (published, before.clone()));

    end(&case, &["first", "second", "third"]);
    case.start_with("sliced", with_time_slice(of_profile("1g.10gb"), "short"));
    case.await_event("sliced", "timeSlice");
    case.end("sliced");
    // A class cannot give an instance a time slice either: it could be neither set nor undone.
    let config = with_time_slice(json!({}), "short");
    case.apply_globally(&resource("DeviceClass", &case.namespace, config));
    let selector =
        json!({"cel": {"expression": "device.attributes['polydra.dev'].partition == '1g.10gb'"}});
    let of_class = json!({"deviceClassName": case.namespace, "selectors": [selector]});
    case.start_with("classy", json!({"requests": [request("gpu", of_class)]}));
    case.await_event("classy", "a MIG instance has no timeSlice");
    case.end("classy");

    case.configure("");
    NVIDIA.await_problem(&format!("waits for the end of claim {}/large", case.namespace));
    assert_eq!(modes(&tree), before);
    case.end("large");
    wait_for("the whole GPU", || NVIDIA.published(), |names| *names == [NVIDIA.first]);
    assert_eq!(modes(&tree), Modes::default());
}
