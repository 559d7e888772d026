//! A simulated GPU that goes to VFIO, through a real scheduler and a real admission policy.

use polydra_sim::iommu;

use crate::harness::*;

const ADDRESS: &str = "0000:18:00.0";
const CLASS: &str = "passthrough.polydra.dev";

/// The first GPU of the NVIDIA node is the only device that is offered for passthrough.
fn case_with_offer() -> Case {
    let case = Case::new();
    iommu::add_group(&case.hardware(NVIDIA), 7, &[ADDRESS]).unwrap();
    case.configure("passthrough: [{devices: {pciBusID: '18:00.0'}}]");
    wait_until("the offer", || json!(NVIDIA.slices()).to_string().contains("passthrough"));
    case
}

pub fn allow(case: &Case) {
    kubectl(&["label", "namespace", &case.namespace, "polydra.dev/passthrough=true"]);
    let claim = resource("ResourceClaim", "probe", json!({"devices": of_class(CLASS, 1)}));
    wait_for("the label", || case.dry_run(&claim), Result::is_ok).unwrap();
}

fn driver() -> Option<String> {
    iommu::driver_of(&NVIDIA.tree(), ADDRESS)
}

#[test]
fn the_example_gets_only_its_group_and_the_address_that_kubevirt_reads() {
    let case = case_with_offer();
    allow(&case);
    case.apply_example("passthrough.yaml");
    let mut launcher = pod("launcher", &["gpu"]);
    launcher["spec"]["resourceClaims"] =
        json!([{"name": "gpu", "resourceClaimTemplateName": "vm-gpu"}]);
    launcher["spec"]["securityContext"] = json!({"runAsUser": 107});
    case.apply(&launcher);
    case.await_running("launcher");
    assert_eq!(driver().unwrap(), "vfio-pci");
    let nodes = "shopt -s nullglob; echo /dev/vfio/* /dev/nvidia* /usr/bin/nvidia*";
    assert_eq!(case.sh("launcher", nodes), "/dev/vfio/7 /dev/vfio/vfio");
    assert_contains(&case.sh("launcher", "(: <>/dev/vfio/7) 2>&1 || true"), "No such device");
    let dir = "/var/run/kubernetes.io/dra-device-attributes/resourceclaimtemplates/gpu/gpu";
    let metadata = case.sh("launcher", &format!("cat {dir}/*-metadata.json"));
    for line in metadata.lines() {
        let device = &serde_json::from_str::<Value>(line).unwrap()["requests"][0]["devices"][0];
        assert_eq!(device["attributes"]["resource.kubernetes.io/pciBusID"]["string"], ADDRESS);
    }

    case.start("container", NVIDIA.first);
    case.await_event("container", "cannot allocate all claims");
    // After a forced deletion the kubelet asks for the release while the container still runs.
    let claim =
        case.pod("launcher")["status"]["resourceClaimStatuses"][0]["resourceClaimName"].clone();
    let uid = text(&case.get(&format!("resourceclaim/{}", text(&claim)))["metadata"]["uid"]);
    let held = polydra_proto::dra::v1::Claim {
        namespace: case.namespace.clone(),
        name: text(&claim),
        uid,
    };
    assert_contains(&NVIDIA.try_unprepare(&[held])[0], "container");
    assert_eq!(driver().unwrap(), "vfio-pci");

    case.end("launcher");
    case.await_running("container");
    assert_eq!(driver().unwrap(), "nvidia");
    assert_eq!(case.usable_gpus("container").split(' ').next(), Some("/dev/nvidia2"));
}

#[test]
fn a_namespace_without_the_label_gets_no_passthrough_under_any_class() {
    let case = case_with_offer();
    let claim = resource("ResourceClaim", "named", json!({"devices": of_class(CLASS, 1)}));
    assert_contains(&case.dry_run(&claim).unwrap_err(), "polydra.dev/passthrough=true");

    let spec = get(&["deviceclass", CLASS])["spec"].clone();
    case.apply_globally(&resource("DeviceClass", "renamed", spec));
    case.start_with("renamed", of_class("renamed", 1));
    case.await_event("renamed", "may not have devices passed through");
    assert_eq!(driver().unwrap(), "nvidia");
    assert_eq!(case.get("resourceclaim/renamed")["status"]["allocation"], Value::Null);
}
