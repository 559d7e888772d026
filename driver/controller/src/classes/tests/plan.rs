use super::*;
use crate::classes::enforcement::Enforcement::{self, Off, On, Unknown};
use crate::classes::grants::Grants;
use crate::classes::plan::{Action, plan};
use crate::device_class::StoredClass;

type Existing = BTreeMap<String, StoredClass>;

/// Carries a plan out, and describes its steps.
fn apply(
    class: &AcceleratorClass,
    existing: &mut Existing,
    enforcement: &Enforcement,
) -> Vec<String> {
    let steps = plan(&one(class.clone()), existing, enforcement).into_iter().map(|step| {
        let name = step.device_class;
        match step.action {
            Action::Write(new) => {
                existing.insert(name.clone(), new);
                format!("write {name}")
            }
            Action::Delete(_) => {
                existing.remove(&name);
                format!("delete {name}")
            }
            Action::Yield => format!("yield {name}"),
        }
    });
    steps.filter(|step| !step.contains(".runtime.")).collect()
}

fn generated(class: &AcceleratorClass) -> Existing {
    let mut existing = Existing::new();
    apply(class, &mut existing, &On);
    existing
}

fn foreign(name: &str, metadata: Value) -> (String, StoredClass) {
    let mut class =
        StoredClass { metadata: serde_json::from_value(metadata).unwrap(), spec: json!({}) };
    class.metadata.name = Some(name.into());
    (name.into(), class)
}

fn grants(class: &AcceleratorClass, existing: &Existing) -> Vec<String> {
    Grants::new(&one(class.clone()), existing).0.into_iter().collect()
}

#[test]
fn a_canary_exists_only_while_the_policy_is_enforced() {
    let (class, mut existing) = (rollout("canary"), Existing::new());
    assert_eq!(apply(&class, &mut existing, &Unknown), ["write big", "write big.impl.old"]);
    assert_eq!(apply(&class, &mut existing, &On), ["write big.impl.new"]);
    for enforcement in [On, Unknown] {
        assert_eq!(plan(&one(class.clone()), &existing, &enforcement), []);
    }
    let steps = apply(&class, &mut existing, &Off(String::new()));
    assert_eq!(steps, ["delete big.impl.new"]);
}

#[test]
fn a_rollback_does_not_wait_for_the_policy() {
    let mut existing = generated(&rollout("validated"));
    assert_eq!(apply(&rollout("canary"), &mut existing, &Unknown), ["write big"]);
    assert_eq!(apply(&rollout("retired"), &mut existing, &Unknown), ["write big.impl.new"]);
    assert_eq!(existing, generated(&rollout("retired")));
}

#[test]
fn drift_is_undone_and_other_peoples_labels_stay() {
    let class = rollout("canary");
    let mut expected = generated(&class);
    let labels = expected.get_mut("big").unwrap().metadata.labels.as_mut().unwrap();
    labels.insert("team".into(), "ml".into());
    let mut existing = expected.clone();
    let whole = existing.get_mut("big").unwrap();
    whole.spec["extendedResourceName"] = "example.com/gpu".into();
    whole.metadata.labels.as_mut().unwrap().remove("polydra.dev/class");
    existing.remove("big.impl.old");
    assert_eq!(apply(&class, &mut existing, &On), ["write big", "write big.impl.old"]);
    assert_eq!(existing, expected);
}

#[test]
fn a_device_class_of_another_owner_is_never_written() {
    let owned_by = |api, kind, name| {
        json!({"ownerReferences": [
            {"apiVersion": api, "kind": kind, "name": name, "uid": "u", "controller": true},
        ]})
    };
    for metadata in [
        json!({}),
        json!({"labels": {"polydra.dev/class": "big"}}),
        owned_by("example.com/v1", "AcceleratorClass", "big"),
        owned_by("polydra.dev/v1beta1", "AcceleratorNode", "big"),
        owned_by("polydra.dev/v1beta1", "AcceleratorClass", "other"),
    ] {
        let class = rollout("canary");
        let mut existing = generated(&class);
        existing.extend(["big", "big.impl.gone"].map(|name| foreign(name, metadata.clone())));
        assert_eq!(apply(&class, &mut existing, &On), ["yield big"], "{metadata}");
    }
}

#[test]
fn what_a_class_no_longer_has_is_deleted_and_not_granted() {
    let mut class = rollout("validated");
    let mut existing = generated(&class);
    class.spec.implementations.pop();
    assert_eq!(grants(&class, &existing), ["big.impl.old"]);
    assert_eq!(apply(&class, &mut existing, &On), ["write big", "delete big.impl.new"]);

    class.metadata.deletion_timestamp = serde_json::from_value("2026-01-01T00:00:00Z".into()).ok();
    existing.remove("big");
    assert_eq!(plan(&one(class.clone()), &existing, &On), []);
    assert_eq!(grants(&class, &existing), [""; 0]);

    let steps = plan(&BTreeMap::new(), &existing, &On);
    assert_eq!(steps.len(), existing.len());
    assert!(steps.iter().all(|step| matches!(step.action, Action::Delete(_))));
}

#[test]
fn only_validated_and_foreign_names_are_granted_to_everyone() {
    let existing = Existing::from([
        foreign("theirs.impl.a", json!({})),
        foreign("theirs.example.com", json!({})),
        foreign("big.impl.new", json!({})),
        foreign("orphan.impl.a", json!({"labels": {"polydra.dev/class": "orphan"}})),
    ]);
    for (stage, new) in [
        ("validated", "big.impl.new"),
        ("canary", "big.impl.new/pilot"),
        ("retired", "big.impl.new/pilot"),
    ] {
        assert_eq!(grants(&rollout(stage), &existing), [new, "big.impl.old", "theirs.impl.a"]);
    }
}

#[test]
fn every_device_class_tells_the_agent_what_its_class_requires_to_be_enforced() {
    let mut class = rollout("canary");
    let mut existing = generated(&class);
    assert!(existing.values().all(|stored| stored.spec.get("config").is_none()));
    class.spec.capabilities.enforced = [polydra_api::Enforceable::Memory].into();
    apply(&class, &mut existing, &On);
    for stored in existing.values() {
        let parameters = &stored.spec["config"][0]["opaque"]["parameters"];
        let config = polydra_api::DeviceConfig::parse(parameters, &[]).unwrap();
        assert_eq!(config.enforced, class.spec.capabilities.enforced, "{}", stored.name());
    }
    assert_eq!(apply(&class, &mut existing, &On), [""; 0]);
}
