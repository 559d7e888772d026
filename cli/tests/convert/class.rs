//! `polydra convert --class`.

use crate::*;

#[track_caller]
fn to_class(input: &str) -> Converted {
    let converted = Converted::attempt(&["--class=big"], input);
    assert_eq!(converted.code, Some(0), "{}", converted.messages);
    assert_eq!(convert(&converted.text).text, converted.text);
    converted
}

#[test]
fn a_pod_stays_on_the_runtime_of_its_image_unless_it_lists_others() {
    let input = asking("amd.com/gpu: 4", "");
    let [pod] = &to_class(&input).objects()[..] else { panic!() };
    let expected = json!({"acceleratorClass": "big", "count": 4, "limits": {"runtime": "rocm"}});
    assert_eq!(placed_request(pod, "accelerator"), expected);
    let resources = json!({"claims": [{"name": "accelerator"}]});
    assert_eq!(pod["spec"]["containers"][0]["resources"], resources);

    let images = "name: p, annotations: {image.polydra.dev/c: 'cuda=a,rocm=b'}";
    let listing = input.replace("name: p", images);
    assert_eq!(placed_request(&to_class(&listing).workload(), "accelerator"), expected);
    let pod = to_class(&listing.replace("name: c\n", CHOSEN_IMAGE)).workload();
    assert_eq!(placed_request(&pod, "accelerator"), json!({"acceleratorClass": "big", "count": 4}));
}

#[test]
fn each_container_gets_a_request_of_its_own() {
    let pod =
        to_class(&one_gpu("  - {name: d, resources: {limits: {nvidia.com/gpu: 2}}}")).workload();
    for (index, claim) in ["accelerator", "accelerator-2"].into_iter().enumerate() {
        assert_eq!(placed_request(&pod, claim)["count"], index + 1);
        assert_eq!(pod["spec"]["containers"][index]["resources"]["claims"][0]["name"], claim);
    }
}

#[test]
fn a_vendors_node_label_stays_with_a_warning() {
    let converted = to_class(&one_gpu("nodeSelector: {nvidia.com/gpu.product: NVIDIA-L4}"));
    assert!(converted.text.contains("NVIDIA-L4"));
    converted.assert_says("<stdin>:9: warning: nvidia.com/gpu.product stays");
}

#[test]
fn what_a_class_cannot_give_is_refused() {
    let queued = "name: p, labels: {kueue.x-k8s.io/queue-name: q}";
    for (input, reason) in [
        (asking("nvidia.com/gpu: 1, amd.com/gpu: 1", ""), "one kind of device"),
        (one_gpu("  - {resources: {limits: {class.polydra.dev/big: 1}}}"), "cannot mix"),
        (asking("nvidia.com/gpu: 33", ""), "at most 32"),
        (asking("nvidia.com/gpu: 1, nvidia.com/gpumem: 3000", ""), "not to a class"),
        (one_gpu("").replace("name: p", queued), "Kueue"),
    ] {
        let result = Converted::attempt(&["--class=big"], &input);
        assert_eq!((&result.text, result.code), (&input, Some(1)));
        result.assert_says(reason);
    }
}

#[test]
fn a_class_limit_needs_no_conversion() {
    let input = asking("class.polydra.dev/big.gpu: 2", "");
    let converted = convert(&input);
    assert_eq!((converted.text, &*converted.messages), (input, ""));
}
