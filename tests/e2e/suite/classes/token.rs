//! The telemetry token, which the controller makes.

use crate::harness::*;

const SECRET: &str = "secret/polydra-telemetry";

fn token() -> Value {
    get(&["-n=polydra", SECRET])["data"]["token"].take()
}

fn remove(keys: Value) {
    let patch = json!({"data": keys}).to_string();
    kubectl(&["-n=polydra", "patch", SECRET, "--type=merge", "-p", &patch]);
}

#[test]
fn the_token_keeps_its_value_and_without_the_controller_a_job_sees_to_it_and_to_the_classes() {
    const CLASS: &str = "deviceclass/big-gpu.example.com.polydra.dev";
    let case = Case::new();
    let first = wait_for("a token", token, Value::is_string);
    remove(json!({"token": null}));
    assert_eq!(wait_for("the token", token, Value::is_string), first);

    case.finally(|| helm_upgrade(&[]));
    helm_upgrade(&[
        "--set=controller.enabled=false,deviceClasses.moreResources={example.com/Big_gpu}",
    ]);
    assert_eq!(token(), first);
    let controllers =
        || items(&["-n=polydra", "pods", "-l=app.kubernetes.io/component=controller"]);
    wait_for("the controller to end", controllers, Vec::is_empty);
    if RESOURCE_API.ends_with("/v1") {
        assert_eq!(get(&[CLASS])["spec"]["extendedResourceName"], "example.com/Big_gpu");
    }
}
