//! Which container gets which devices.

use std::collections::BTreeSet;

use crate::*;

/// `i` is an init container, `s` a sidecar and `m` a main container, each with its count.
fn with_containers(resource: &str, containers: &[(char, u64)]) -> String {
    let list = |kinds: &str| -> Vec<Value> {
        let chosen = containers.iter().filter(|(kind, _)| kinds.contains(*kind));
        chosen
            .map(|(kind, count)| {
                let policy = (*kind == 's').then_some("Always");
                json!({"restartPolicy": policy, "resources": {"limits": {resource: count}}})
            })
            .collect()
    };
    json!({"kind": "Pod", "spec": {"initContainers": list("is"), "containers": list("m")}})
        .to_string()
}

/// The claims of each container, in order.
fn claims(converted: &Converted) -> Vec<BTreeSet<String>> {
    let spec = &converted.workload()["spec"];
    let all = ["initContainers", "containers"]
        .into_iter()
        .flat_map(|list| spec[list].as_array().unwrap());
    all.map(|container| container["resources"]["claims"].as_array().into_iter().flatten())
        .map(|claims| claims.map(|claim| claim["name"].as_str().unwrap().into()).collect())
        .collect()
}

fn count<'a>(converted: &Converted, claims: impl IntoIterator<Item = &'a String>) -> u64 {
    claims.into_iter().map(|claim| converted.request(claim)["count"].as_u64().unwrap()).sum()
}

#[test]
fn each_container_keeps_its_count_and_the_pod_its_total() {
    for (containers, total) in [
        (&[('m', 1), ('m', 2)][..], 3),
        (&[('i', 2), ('m', 2)], 2),
        (&[('i', 1), ('m', 4)], 4),
        (&[('i', 4), ('m', 1)], 4),
        (&[('i', 3), ('m', 2), ('m', 2)], 4),
        (&[('i', 1), ('i', 2), ('i', 3), ('m', 0)], 3),
        (&[('s', 1), ('m', 1)], 2),
        (&[('i', 2), ('s', 1), ('m', 1)], 2),
        (&[('s', 1), ('i', 2), ('m', 1)], 3),
        (&[('i', 5), ('s', 2), ('i', 3), ('s', 1), ('i', 3), ('m', 1)], 6),
        (&[('m', 64)], 64),
    ] {
        let converted = convert(&with_containers(GPU, containers));
        let claims = claims(&converted);
        let all: BTreeSet<_> = claims.iter().flatten().collect();
        assert!(all.iter().all(|claim| count(&converted, [*claim]) <= 32));
        assert_eq!(count(&converted, all), total, "{containers:?}");
        let mut running = BTreeSet::new();
        for ((kind, asked), used) in containers.iter().zip(claims) {
            assert_eq!(count(&converted, &used), *asked, "{containers:?}");
            assert!(used.is_disjoint(&running), "{containers:?}");
            running.extend(used.into_iter().filter(|_| *kind != 'i'));
        }
    }
}

#[test]
fn a_runtime_that_needs_a_whole_claim_gets_one() {
    for (containers, total) in [
        (&[('i', 4), ('m', 4)][..], 4),
        (&[('i', 1), ('m', 4)], 4),
        (&[('i', 4), ('i', 2), ('m', 0)], 4),
        (&[('s', 2), ('i', 2), ('m', 2)], 4),
    ] {
        let converted = convert(&with_containers("habana.ai/gaudi", containers));
        let claims = claims(&converted);
        let all: BTreeSet<_> = claims.iter().flatten().collect();
        assert_eq!(count(&converted, all), total, "{containers:?}");
        for ((_, asked), used) in containers.iter().zip(&claims) {
            assert_eq!(used.len() as u64, 1.min(*asked), "{containers:?}");
        }
    }
    convert(&with_containers("habana.ai/gaudi", &[('i', 1), ('m', 4)])).assert_says("both see 4");
    let larger = with_containers("habana.ai/gaudi", &[('i', 4), ('m', 1)]);
    assert_refused(&larger, 1, "would hold more devices than before");
}

#[test]
fn a_count_of_zero_needs_no_claim() {
    let input = asking("nvidia.com/gpu: 0, nvidia.com/gpu.shared: '0'", "");
    assert_eq!(convert(&input).text, input);
    let beside = convert(&with_containers(GPU, &[('m', 0), ('m', 1)])).workload();
    assert_eq!(beside["spec"]["containers"][0], json!({"restartPolicy": null}));
}

#[test]
fn a_count_is_read_from_limits_or_requests_in_any_spelling() {
    let expected = convert(&asking("nvidia.com/gpu: 2", "")).objects();
    for count in ["'2'", "\"2\"", "2.0", "2000m", "+2", "!!str 2"] {
        assert_eq!(convert(&asking(&format!("{GPU}: {count}"), "")).objects(), expected);
    }
    let both = asking("nvidia.com/gpu: 2", "      requests: {nvidia.com/gpu: '2'}");
    assert_eq!(convert(&both).objects(), expected);
    let requested = asking("nvidia.com/gpu: 2", "").replace("limits", "requests");
    assert_eq!(convert(&requested).objects(), expected);
}

#[test]
fn the_toleration_is_added_unless_one_covers_it() {
    for (existing, covers) in [
        ("{operator: Exists}", true),
        ("{key: nvidia.com/gpu, operator: Exists}", true),
        ("{key: '', operator: Exists, effect: NoSchedule}", true),
        ("{key: nvidia.com/gpu, operator: Exists, effect: NoExecute}", false),
        ("{key: nvidia.com/gpu, value: present}", false),
        ("{key: other, operator: Exists}", false),
    ] {
        let pod = convert(&one_gpu(&format!("tolerations:\n- {existing}"))).workload();
        let mut expected = vec![serde_saphyr::from_str(existing).unwrap()];
        expected.extend((!covers).then(|| toleration(GPU)));
        assert_eq!(pod["spec"]["tolerations"], json!(expected));
    }
}
