//! What containers hold that a vendor's plugin admitted.

use polydra_model::{Admission, Labels};
use serde_json::json;

use crate::served::{Served, admission, pairs};
use crate::*;

#[test]
fn gaudi_cards_are_known_by_the_variables_since_their_ids_are_not() {
    let (_dir, tree) = simulate("gaudi3x8");
    let served = Served::on(&tree, "gaudi");
    let given = |env| served.given(&admission("habana.ai/gaudi", &["AO12345678"], env));
    assert_eq!(given("HABANA_VISIBLE_DEVICES=2,0"), "y-y-----");
    assert_eq!(
        given("HABANA_VISIBLE_DEVICES=all HL_VISIBLE_DEVICES=/dev/accel/accel6"),
        "nynnnnnn"
    );
    assert_eq!(given("HABANA_VISIBLE_DEVICES=all"), "--------");
    assert_eq!(served.given(&admission("", &[], "HABANA_VISIBLE_DEVICES=all")), "nnnnnnnn");
}

#[test]
fn an_intel_replica_holds_its_card_and_is_refused_while_a_monitor_holds_nothing() {
    let (_dir, tree) = simulate("intel-max");
    let served = Served::on(&tree, "intel-gpu");
    let of = |name: &str, ids: &[&str]| admission(&format!("gpu.intel.com/{name}"), ids, "");
    let refusal = |served: &Served, admission| served.refuse_takeover(&admission);
    assert_eq!(served.given(&of("i915", &["card2-7", "card11-0"])), "-y--");
    assert_eq!(served.given(&of("monitoring", &["all"])), "nnnn");
    assert_eq!(served.given(&of("i915_monitoring", &["all"])), "nnnn");
    assert!(refusal(&served, of("i915", &["card1-0", "card1-1"])).unwrap().contains("card1-1"));
    for harmless in
        [of("i915", &["card1-0"]), of("monitoring", &["all"]), admission("a.com/b", &["c-1"], "")]
    {
        assert_eq!(refusal(&served, harmless), None);
    }

    let (_dir, tree) = simulate("edge");
    let (npu, shared) =
        (Served::on(&tree, "npu"), admission("npu.intel.com/accel", &["accel1-1"], ""));
    assert_eq!(npu.given(&shared), "y-");
    assert!(refusal(&npu, shared).unwrap().contains("-shared-dev-num=1"));
}

#[test]
fn any_name_means_a_jetsons_one_gpu() {
    let (_dir, tree) = simulate("jetson");
    let served = Served::on(&tree, "jetson");
    let replica = admission("nvidia.com/gpu", &["tegra::1"], "NVIDIA_VISIBLE_DEVICES=all");
    assert_eq!(served.given(&replica), "y");
    assert_eq!(served.given(&admission("", &[], "NVIDIA_VISIBLE_DEVICES=all")), "n");
    assert_eq!(served.given(&Admission::default()), "-");
    assert_eq!(served.refuse_takeover(&replica), None);
}

#[test]
fn neuron_holders_are_found_whichever_resource_either_plugin_serves() {
    let (_dir, tree) = empty_host();
    polydra_sim::neuron::Instance { chips: 4, ..polydra_sim::neuron::INF2 }.install(&tree).unwrap();
    let chips = Served::on(&tree, "neuron");
    let cores =
        Served::with(&tree, "neuron", json!({"neuron": {"resource": "neuroncore"}}), Labels::new());
    for (resource, ids, env, annotations, of_chips, of_cores) in [
        ("neuron", &["0"][..], "", "AWS_NEURON_IDS=2", "y-y-", "yy--yy--"),
        ("neuron", &["1"], "NEURON_RT_VISIBLE_CORES=0-1", "", "-y--", "--yy----"),
        ("neurondevice", &[], "AWS_NEURON_VISIBLE_DEVICES=2,3", "", "--yy", "----yyyy"),
        ("neuroncore", &["3"], "", "", "-y--", "--ny----"),
        ("neuroncore", &["0"], "NEURON_RT_VISIBLE_CORES=5-6", "", "y-yy", "yn--nyyn"),
        (
            "neuroncore",
            &[],
            "NEURON_RT_VISIBLE_CORES=x,9-1",
            "AWS_NEURON_IDS=7",
            "---y",
            "------ny",
        ),
        ("other", &["0"], "", "AWS_NEURON_IDS=2", "----", "--------"),
        ("other", &[], "AWS_NEURON_VISIBLE_DEVICES=ALL", "", "nnnn", "nnnnnnnn"),
    ] {
        let given = admission(&format!("aws.amazon.com/{resource}"), ids, env);
        let given = Admission { pod_annotations: pairs(annotations), ..given };
        assert_eq!([chips.given(&given), cores.given(&given)], [of_chips, of_cores], "{given:?}");
    }
}

#[test]
fn nvidias_dra_driver_counts_only_where_it_serves_gpus() {
    let stack = crate::served::families().named("nvidia").unwrap().vendor_stack().unwrap();
    let serves_gpus = |command: &[&str]| {
        let command = Vec::from_iter(command.iter().map(ToString::to_string));
        stack.is_driver("mirror/nvidia/dra-driver-nvidia-gpu:v0.5.1", &command)
    };
    // Its chart and the GPU Operator each start both plugins from a script.
    let runs = |line: &str| {
        serves_gpus(&[
            "bash",
            "-c",
            &format!("# A comment.\nif true; then\n  cp a b\nfi\n{line}\n"),
        ])
    };
    assert!(!runs("compute-domain-kubelet-plugin -v 4"));
    assert!(!runs("exec compute-domain-kubelet-plugin -v 4"));
    assert!(!serves_gpus(&["compute-domain-daemon", "run"]));
    assert!(runs("gpu-kubelet-plugin -v 4"));
    assert!(runs("compute-domain-kubelet-plugin &\nexec /usr/bin/gpu-kubelet-plugin"));
    assert!(runs("/scripts/start.sh"));
}

#[test]
fn a_misplaced_field_of_nvidias_config_is_a_problem_that_names_its_place() {
    let (_dir, tree) = simulate("mixed");
    let sharing = "sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 5}]}}";
    let with = |config: &str| {
        Found::configured(&tree, &format!("settings: {{nvidia: {{devicePluginConfig: {config}}}}}"))
    };
    with(&format!("{{version: v1, flags: {{renameByDefault: true}}, {sharing}}}")).assert_problem(
        "flags.renameByDefault is misplaced, and so ignored; it belongs at \
         sharing.timeSlicing.renameByDefault",
    );
    with("''").assert_no_problems();
}

#[test]
fn platforms_that_run_nvidias_plugin_as_a_service_are_told_apart() {
    let stack = crate::served::families().named("nvidia").unwrap().vendor_stack().unwrap();
    let advice = |os_image, labels| {
        let mut services = stack.host_services.iter();
        let labels = crate::served::pairs(labels);
        services
            .find(|service| (service.is_on)(os_image, &labels))
            .map_or("", |service| service.how_to_stop)
    };
    assert!(advice("Bottlerocket OS 1.39.1 (aws-k8s-1.31-nvidia)", "").contains("apiclient set"));
    assert!(
        advice("Ubuntu 24.04 LTS", "kubernetes.azure.com/cluster=a").contains("systemctl disable")
    );
    assert_eq!(advice("Ubuntu 24.04 LTS", ""), "");
}
