//! Pods that were written for HAMi.

use crate::*;

fn annotated(annotation: &str) -> String {
    one_gpu("").replace("name: p", &format!("name: p, annotations: {{nvidia.com/{annotation}}}"))
}

#[test]
fn a_choice_of_cards_becomes_a_selector() {
    let models =
        |names| format!(r#"has(a.model) && a.model.matches("(^|g|[gr]tx|quadro)({names})")"#);
    let ids = r#"a.?id.orValue("") == "GPU-a" || a.?id.orValue("") == "GPU-b""#;
    for (annotation, selector) in [
        ("use-gputype: H200", models("h200")),
        ("nouse-gputype: 'T4, 4090'", format!("!({})", models("t4|4090"))),
        ("use-gpuuuid: 'GPU-a,GPU-b'", ids.into()),
        ("nouse-gpuuuid: 'GPU-a,GPU-b'", format!("!({ids})")),
    ] {
        assert_eq!(convert(&annotated(annotation)).selectors("gpu"), [selector]);
    }
}

#[test]
fn a_choice_that_no_selector_makes_is_named() {
    for annotation in
        ["use-gputype: A100-SXM4", "use-gputype: '.*'", "numa-bind: 'true'", "vgpu-mode: mig"]
    {
        let (key, _) = annotation.split_once(' ').unwrap();
        assert_refused(&annotated(annotation), 3, key);
    }
    let to_class = Converted::attempt(&["--class=big"], &annotated("use-gputype: H200"));
    to_class.assert_says("<stdin>:3: error: not converted: nvidia.com/use-gputype");
}

#[test]
fn memory_becomes_a_capacity() {
    let share = |mib: u32| convert(&asking(&format!("nvidia.com/gpumem: {mib}, {GPU}: 1"), ""));
    let converted = share(3000);
    assert_eq!(converted.request("gpu")["capacity"], json!({"requests": {"memory": "3000Mi"}}));
    assert!(!converted.text.contains("gpumem"), "{}", converted.text);
    converted.assert_says("not enforced");
    converted.assert_says("a class with `enforced: [memory]`");
    assert_ne!(converted.templates()[0]["metadata"], share(4000).templates()[0]["metadata"]);
    for (limits, reason) in [
        ("nvidia.com/gpu: 2, nvidia.com/gpumem: 3000", "only beside nvidia.com/gpu: 1"),
        ("nvidia.com/gpu: 1, nvidia.com/gpumem-percentage: 50", "in bytes"),
        ("nvidia.com/gpu: 1, nvidia.com/gpucores: 30", "does not limit a share's compute"),
    ] {
        assert_refused(&asking(limits, ""), 8, reason);
    }
}
