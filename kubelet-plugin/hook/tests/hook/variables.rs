//! Containers with several claims.

use super::*;

fn check(claim: &str, scope: Value, devices: &[u8], value: &str) -> Value {
    let devices = Vec::from_iter(devices.iter().map(|number| format!("card-{number}")));
    json!({
        "claim": claim,
        "family": "card",
        "scope": scope,
        "devices": devices,
        "values": {"V": value},
    })
}

/// Runs each claim's check on a container with these cards, in which the last claim's value won.
fn refusal(checks: &[Value], cards: &[u8]) -> Option<String> {
    let bundle = Bundle::new();
    let mut env = Vec::from_iter(cards.iter().map(|card| format!("POLYDRA_DEVICE_CARD_{card}=id")));
    env.push("POLYDRA_DEVICE_OTHER_1=id".into());
    env.push(format!("V={}", checks.last().unwrap()["values"]["V"].as_str().unwrap()));
    let hook = |check: &Value| {
        let args = ["polydra-hook", "check-variables", &check.to_string(), "/"];
        json!({"args": args})
    };
    let hooks = Vec::from_iter(checks.iter().map(hook));
    bundle.configure(json!({"process": {"env": env}, "hooks": {"createRuntime": hooks}}));
    let mut outputs = checks.iter().map(|check| bundle.call("", ("check-variables", check), ""));
    let refused = outputs.find(|output| !output.status.success())?;
    Some(String::from_utf8_lossy(&refused.stderr).into())
}

#[test]
fn a_container_is_refused_unless_each_variable_covers_all_of_its_devices() {
    let set = |claim, devices: &[u8], value| check(claim, json!("set"), devices, value);
    let process = |claim, device, value| check(claim, json!("process"), &[device], value);
    let device = |claim, device, value| check(claim, json!("device"), &[device], value);
    for (checks, cards, expected) in [
        (vec![set("a", &[1, 2], "1,2")], &[1, 2][..], None),
        (
            vec![set("a", &[1], "1"), set("b", &[2], "2")],
            &[1, 2],
            Some("claim a, and this container also has card-2"),
        ),
        (vec![set("a", &[1], "same"), set("b", &[2], "same")], &[1, 2], Some("also has card-2")),
        (vec![set("a", &[1], "1")], &[1, 2], Some("also has card-2")),
        (vec![set("a", &[1, 2], "1,2")], &[1], Some("this container lacks card-2")),
        (vec![process("a", 1, "0.5"), process("b", 2, "0.5")], &[1, 2], None),
        (
            vec![process("a", 1, "0.5"), process("b", 2, "0.2")],
            &[1, 2],
            Some("does not suit its card-2"),
        ),
        (vec![process("a", 1, "0.5")], &[1, 2], Some("does not suit its card-2")),
        (vec![device("a", 1, "x")], &[1, 2], None),
        (
            vec![device("a", 1, "x"), device("b", 2, "y")],
            &[1, 2],
            Some(r#"needs V=x, and another claim of this container sets it to "y""#),
        ),
    ] {
        match (refusal(&checks, cards), expected) {
            (None, None) => {}
            (Some(refusal), Some(expected)) if refusal.contains(expected) => {}
            (refusal, _) => panic!("{checks:?} with {cards:?}: {refusal:?}"),
        }
    }
}
