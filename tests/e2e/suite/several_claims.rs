//! One container with two claims.

use crate::harness::*;

fn start(case: &Case, name: &str, claims: [Value; 2]) {
    let names = [format!("{name}-a"), format!("{name}-b")];
    for (claim, devices) in names.iter().zip(claims) {
        case.claim(claim, devices);
    }
    case.apply(&pod(name, &[&names[0], &names[1]]));
}

#[test]
fn where_variables_list_the_devices_a_second_claim_is_refused_with_the_reason() {
    let case = Case::new();
    case.configure("settings: {neuron: {resource: neuroncore}}");
    for (profile, count, family) in
        [("gaudi3x8", 8, "gaudi"), ("tpu-7x", 4, "tpu"), ("inf2x12", 24, "neuron")]
    {
        case.simulate(AMD, profile, count);
        let condition = "a.vendor != 'nvidia'";
        start(&case, family, [some(1, condition), some(1, condition)]);
        case.await_event(family, &format!("lists only the {family} devices of claim {family}-"));
        case.await_event(family, "ask for all of them in one claim");
        assert!(!is_ready(&case.pod(family)));
        case.kubectl(&["delete", "pods,resourceclaims", "--all"]);
    }
}

#[test]
fn a_container_with_part_of_a_claim_is_not_told_of_the_rest() {
    let case = Case::new();
    case.simulate(AMD, "gaudi3x8", 8);
    let fields = json!({"deviceClassName": "intel.polydra.dev"});
    case.claim("pair", json!({"requests": [request("a", fields.clone()), request("b", fields)]}));
    let mut pod = pod("pod", &["pair"]);
    pod["spec"]["containers"][0]["resources"]["claims"][0]["request"] = "a".into();
    case.apply(&pod);
    case.await_event("pod", "lists every gaudi device of claim pair, and this container lacks");
}

#[test]
fn shares_from_two_claims_run_if_the_variables_are_true_of_both() {
    let case = Case::new();
    // The GPU on bus 3a stays whole.
    let shared = |bus| {
        format!(
            "{{devices: {{id: GPU-5a1e00{bus}-7c3b-4f0e-9d21-0000000000{bus}}}, by: shares, \
             shares: 4}}"
        )
    };
    case.configure(&format!("sharing: [{}, {}]", shared("18"), shared("2a")));
    NVIDIA.await_published(6 + 8);
    start(&case, "alike", [any_form_of(NVIDIA.first), any_form_of(NVIDIA.second)]);
    start(&case, "unlike", [any_form_of(NVIDIA.first), any_form_of("nvidia-0000-3a-00-0")]);
    case.await_running("alike");
    assert_eq!(case.sh("alike", "echo $XLA_PYTHON_CLIENT_MEM_FRACTION"), "0.25");
    case.await_event(
        "unlike",
        "for the whole container, which does not suit its nvidia-0000-3a-00-0",
    );
}

#[test]
fn one_request_that_is_answered_with_a_share_and_a_whole_gpu_runs() {
    let case = Case::new();
    case.configure(&format!(
        "sharing: [{{devices: {{name: {}}}, by: shares, shares: 2}}]",
        NVIDIA.first
    ));
    NVIDIA.await_published(9);
    case.start_with("one", some(1, "a.shared"));
    case.await_running("one");
    // What is left is the other half of that GPU, and seven whole ones.
    assert_eq!(case.run_old("rest", GPU, 8).split(' ').count(), 8);
    assert_eq!(case.sh("rest", "echo $TF_FORCE_GPU_ALLOW_GROWTH"), "true");
}
