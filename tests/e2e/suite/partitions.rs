//! GPUs that an admin has partitioned, and AMD partitions on demand.

use polydra_sim::amd;

use crate::harness::*;

fn selecting(expression: &str, count: u32) -> Value {
    let expression = format!("cel.bind(a, device.attributes['polydra.dev'], {expression})");
    request(
        "gpu",
        json!({
            "deviceClassName": "accelerator.polydra.dev", "count": count,
            "selectors": [{"cel": {"expression": expression}}],
        }),
    )
}

#[test]
fn a_mig_pod_can_open_its_instances_capabilities_and_not_a_siblings() {
    let case = Case::new();
    polydra_sim::build("a100-mig", case.hardware(NVIDIA).root()).unwrap();
    NVIDIA.await_published(11);
    for (name, profile) in [("large", "3g.40gb"), ("medium", "2g.20gb")] {
        case.claim(
            name,
            json!({"requests": [
                selecting(&format!("a.partition == '{profile}'"), 1),
            ]}),
        );
        case.apply(&pod(name, &[name]));
        case.await_running(name);
        assert_eq!(case.usable_gpus(name), "/dev/nvidia0");
    }
    assert_eq!(case.sh("large", "ls /dev/nvidia-caps"), "nvidia-cap21\nnvidia-cap22");
    assert_eq!(case.sh("medium", "ls /dev/nvidia-caps"), "nvidia-cap30\nnvidia-cap31");
    assert_contains(
        &case.sh("large", "(: </dev/nvidia-caps/nvidia-cap22) 2>&1; true"),
        "No such device or address",
    );
    assert_contains(
        &case.sh("large", "mknod /dev/other c 121 31 && (: </dev/other) 2>&1; true"),
        "Operation not permitted",
    );
}

#[test]
fn one_match_attribute_gives_amd_partitions_of_one_gpu() {
    let case = Case::new();
    polydra_sim::build("mi300x-cpx", case.hardware(AMD).root()).unwrap();
    AMD.await_published(64);
    for (name, count, expected) in [("most", 7, 128..135), ("pair", 2, 136..138)] {
        let request = selecting("a.partition == 'cpx-nps4' && a.memoryGiB == 24", count);
        case.claim(
            name,
            json!({
                "requests": [request], "constraints": [{"matchAttribute": "polydra.dev/parent"}],
            }),
        );
        case.apply(&pod(name, &[name]));
        case.await_running(name);
        let nodes: Vec<_> = expected.map(|minor| format!("/dev/dri/renderD{minor}")).collect();
        assert_eq!(case.usable_gpus(name), nodes.join(" "));
    }
    assert_eq!(case.sh("pair", "ls /dev/dri/card*"), "/dev/dri/card10\n/dev/dri/card9");
}

#[test]
fn a_gpu_split_under_its_holder_goes_to_nobody_else_until_that_pod_ends() {
    let case = Case::new();
    case.run("whole", AMD.first);
    let tree = case.hardware(AMD);
    amd::install(&tree, &[amd::Gpu { partitions: 2, ..amd::Gpu::mi300x(0x05) }], 0).unwrap();
    assert_eq!(AMD.await_published(2), ["amd-0000-05-00-0--dpx-0", "amd-0000-05-00-0--dpx-1"]);

    case.start_with("half", any_form_of(AMD.first));
    case.await_event(
        "half",
        &format!("may overlap {} of an earlier partitioning, which claim whole", AMD.first),
    );
    case.kubectl(&["delete", "pod/whole"]);
    case.await_running("half");
    assert_eq!(case.usable_gpus("half"), "/dev/dri/renderD128");
}

#[test]
fn amd_parts_on_demand_go_together_only_within_one_mode() {
    let case = Case::new();
    let tree = case.empty(AMD);
    amd::install_driver(&tree, amd::NEW_DRIVER, &[amd::Gpu::mi300x(0x05)], 0).unwrap();
    case.configure("partitions: [{devices: {vendor: amd}, onDemand: true}]");
    AMD.await_published(1 + 2 + 4 + 8);
    let part = |count, mode: &str| some(count, &format!("a.partition == '{mode}-nps1'"));
    let seen_by = |pod| {
        case.await_running(pod);
        (amd::mode(&tree, 0x05).unwrap(), case.usable_gpus(pod))
    };

    case.start_with("one", part(1, "cpx"));
    assert_eq!(seen_by("one"), ("cpx".into(), "/dev/dri/renderD128".into()));
    case.start_with("two", part(2, "cpx"));
    case.start_with("half", part(1, "dpx"));
    assert_eq!(seen_by("two").1, "/dev/dri/renderD129 /dev/dri/renderD130");
    // The GPU's second half is idle, and still cannot have another mode.
    case.await_event("half", "cannot allocate all claims");

    ["one", "two"].iter().for_each(|name| case.end(name));
    assert_eq!(seen_by("half"), ("dpx".into(), "/dev/dri/renderD128".into()));
    case.end("half");
    assert_eq!(amd::mode(&tree, 0x05).unwrap(), "spx");
}
