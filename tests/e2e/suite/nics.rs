//! The RDMA NICs that come with a pod's GPUs.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{major, minor};

use crate::harness::*;
use crate::placement::workload::{bare_pod, ready_class, template};

#[test]
fn a_pod_with_four_gpus_has_their_four_nics_and_cannot_open_another() {
    let case = Case::new();
    case.configure("serveRdma: true");
    let spec = json!({
        "capabilities": {"rdma": true},
        "implementations": [{"name": "h100", "model": "h100", "stage": "validated"}],
    });
    let _class = ready_class(&case, "with-nics", spec);
    // The agent publishes nothing new for this config, so a claim that needs it shows its arrival.
    let mut needing = only(AMD.second);
    let parameters =
        json!({"apiVersion": "polydra.dev/v1beta1", "kind": "DeviceConfig", "rdma": true});
    needing["config"] = json!([{"opaque": {"driver": "polydra.dev", "parameters": parameters}}]);
    case.start_with("amd", needing.clone());
    needing["requests"] = only(NVIDIA.first)["requests"].clone();
    case.start_with("first", needing);
    for (pod, nodes) in [("amd", "rdma_cm\nuverbs1"), ("first", "rdma_cm\nuverbs0")] {
        case.await_running(pod);
        assert_eq!(case.sh(pod, "ls /dev/infiniband"), nodes);
    }

    case.apply(&bare_pod("four", template("with-nics", 4)));
    case.await_running("four");
    // The simulator numbers the NICs in the order of their GPUs' buses.
    let gpus = Vec::from_iter(BTreeSet::from_iter(NVIDIA.await_published(8)));
    let nic = |gpu: String| gpus.iter().position(|other| *other == gpu).unwrap();
    let given = BTreeSet::from_iter(case.allocated("four").into_iter().map(nic));
    assert_eq!(given.len(), 4);
    let names = Vec::from_iter(given.iter().map(|index| format!("uverbs{index}")));
    assert_eq!(case.sh("four", "ls /dev/infiniband"), format!("rdma_cm\n{}", names.join("\n")));

    // With no driver behind a node, an open that the device cgroup allows ends in ENXIO.
    for index in 0..8 {
        let node = NVIDIA.tree().path(format!("dev/infiniband/uverbs{index}"));
        let number = node.metadata().unwrap().rdev();
        let (major, minor) = (major(number), minor(number));
        let open =
            format!("(mknod /dev/{index} c {major} {minor} && : <>/dev/{index}) 2>&1 || true");
        let expected = if given.contains(&index) { "No such device" } else { "not permitted" };
        assert_contains(&case.sh("four", &open), expected);
    }
}
