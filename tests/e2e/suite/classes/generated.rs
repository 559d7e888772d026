//! The DeviceClasses and the status that the controller keeps.

use std::time::Duration;

use super::class::*;
use crate::harness::*;

const CONTROLLER: &str = "deployment/polydra-controller";

#[test]
fn an_80_gib_class_takes_the_h100_and_an_fp8_class_leaves_the_mi300x() {
    let case = Case::new();
    let mut spec = rollout("validated", "pilot");
    let large = Class::create(&case, "large", spec.clone());
    spec["capabilities"] = json!({"precision": ["fp8"]});
    let fp8 = Class::create(&case, "fp8", spec);
    large.await_counts(&[[8, 8], [8, 8]]);
    assert_eq!(fp8.await_counts(&[[8, 8], [0, 0]])["matching"], 8);
    let memory = &NVIDIA.slices()[0]["spec"]["devices"][0];
    assert_contains(&memory.to_string(), &(81559_u64 << 20).to_string());

    case.start_with("h100", one_of("large.runtime.cuda"));
    case.start_with("mi300x", one_of("fp8.impl.mi300x"));
    case.await_running("h100");
    assert_eq!(case.allocated("h100"), [NVIDIA.first]);
    await_no_device(&case, "mi300x");
    assert_eq!(large.await_counts(&[[8, 7], [8, 8]])["free"], 15);
}

#[test]
fn drift_is_repaired_a_foreign_class_is_left_alone_and_nothing_else_is_written() {
    let case = Case::new();
    let selectors =
        json!({"selectors": [{"cel": {"expression": "device.driver == 'example.com'"}}]});
    case.apply_globally(&resource("DeviceClass", "drift", selectors));
    let foreign = get(&["deviceclass/drift"]);
    let class = Class::create(&case, "drift", rollout("validated", "pilot"));
    let status = class.await_ready("NameTaken");
    assert_contains(&status.to_string(), "the DeviceClass drift belongs to someone else");
    assert_eq!(get(&["deviceclass/drift"]), foreign);
    let controller = "--as=system:serviceaccount:polydra:polydra-controller";
    let refusal = try_kubectl(&[controller, "delete", "--wait=false", "deviceclass/drift"], "");
    assert_contains(&refusal.unwrap_err(), "only the DeviceClasses that an AcceleratorClass owns");
    kubectl(&["delete", "deviceclass/drift"]);
    class.await_ready("Generated");

    let specs = || {
        let all = items(&["deviceclasses", "-l=polydra.dev/class=drift"]);
        all.iter().map(|class| class["spec"].clone()).collect::<Vec<_>>()
    };
    let before = specs();
    let widen = r#"{"spec": {"selectors": [{"cel": {"expression": "true"}}]}}"#;
    kubectl(&["patch", "deviceclass/drift", "--type=merge", "-p", widen]);
    kubectl(&["label", "deviceclass/drift.runtime.cuda", "polydra.dev/class-"]);
    kubectl(&["delete", "--wait=false", "deviceclass/drift.impl.h100"]);
    wait_for("the repair", specs, |now| *now == before);

    class.await_counts(&[[8, 8], [8, 8]]);
    kubectl(&["annotate", "acceleratorclass/drift", "deviceclass/drift", "touched=yes"]);
    let writes =
        || ["deviceclasses", "acceleratorclasses", "validatingadmissionpolicies"].map(writes_of);
    let before = writes();
    kubectl(&["annotate", "acceleratorclass/drift", "touched-"]);
    std::thread::sleep(Duration::from_secs(3));
    assert_eq!(writes(), [before[0], before[1] + 1, before[2]]);

    kubectl(&["delete", "acceleratorclass/drift"]);
    wait_for("its DeviceClasses to go", specs, Vec::is_empty);
}

#[test]
fn pods_start_and_canaries_stay_guarded_while_the_controller_is_down() {
    let case = Case::new();
    let class = Class::create(&case, "down", rollout("canary", &case.namespace));
    class.await_ready("Generated");
    let scale = |replicas: usize| {
        kubectl(&["-n=polydra", "scale", CONTROLLER, &format!("--replicas={replicas}")]);
        let pods = || items(&["-n=polydra", "pods", "-l=app.kubernetes.io/component=controller"]);
        wait_for("the controllers", pods, |all| all.len() == replicas && all.iter().all(is_ready));
    };
    case.finally(move || scale(1));
    scale(0);

    case.start_with("validated", one_of("down"));
    case.start_with("canary", one_of("down.impl.mi300x"));
    ["validated", "canary"].into_iter().for_each(|pod| case.await_running(pod));
    let claim = resource("ResourceClaim", "out", json!({"devices": one_of("down.impl.mi300x")}));
    let refusal = try_kubectl(&["create", "--dry-run=server", "-f-"], &claim.to_string());
    assert_contains(&refusal.unwrap_err(), "namespace default may not use down.impl.mi300x");

    scale(2);
    class.await_counts(&[[8, 7], [8, 7]]);
    let leader =
        || get(&["-n=polydra", "lease/polydra-controller"])["spec"]["holderIdentity"].clone();
    let first = leader();
    kubectl(&["-n=polydra", "delete", "pod", &text(&first)]);
    class.set_stage(1, "validated");
    assert_ne!(leader(), first);
}
