//! The names of claims and templates.

use crate::*;

fn named(metadata: &str, count: u32) -> String {
    asking(&format!("{GPU}: {count}"), "").replace("name: p", metadata)
}

fn template_names(converted: &Converted) -> Vec<String> {
    converted
        .templates()
        .iter()
        .map(|template| template["metadata"]["name"].as_str().unwrap().into())
        .collect()
}

#[test]
fn existing_claims_stay_and_keep_their_names() {
    let existing =
        "      claims: [{name: gpu}]\nresourceClaims:\n- {name: gpu, resourceClaimName: mine}";
    let converted = convert(&one_gpu(existing));
    let spec = &converted.workload()["spec"];
    assert_eq!(spec["resourceClaims"][0], json!({"name": "gpu", "resourceClaimName": "mine"}));
    let claims = json!([{"name": "gpu"}, {"name": "gpu-2"}]);
    assert_eq!(spec["containers"][0]["resources"], json!({"claims": claims}));
    assert_eq!(converted.request("gpu-2")["count"], 1);
}

#[test]
fn files_that_are_converted_apart_do_not_clash() {
    let name = |metadata, count| template_names(&convert(&named(metadata, count))).remove(0);
    assert_ne!(name("name: a", 1), name("name: a", 2));
    assert_ne!(name("name: a.b", 1), name("name: a-b", 1));
    assert_ne!(name("generateName: a-", 1), name("generateName: a-", 2));
    assert_eq!(name("name: a", 1), name("name: a", 1));
}

#[test]
fn a_template_is_written_once_for_each_namespace() {
    let [here, there] = ["generateName: a-", "generateName: a-, namespace: '007'"]
        .map(|metadata| named(metadata, 1));
    let converted = convert(&[&*here, &there, &here].join("---\n"));
    let namespaces: Vec<_> = converted
        .templates()
        .iter()
        .map(|template| template["metadata"]["namespace"].clone())
        .collect();
    assert_eq!(namespaces, [json!(null), json!("007")]);
    converted.assert_says("<stdin>:3: warning: its claim template has a fixed name");
}

#[test]
fn a_template_in_the_file_is_used_only_if_it_is_the_same() {
    let first = convert(&one_gpu(""));
    let name = template_names(&first).remove(0);
    let (template, _) = first.text.split_once("---\n").unwrap();
    let same = convert(&format!("{}---\n{template}", one_gpu("")));
    assert_eq!(template_names(&same), [&*name]);

    let other = template.replace("count: 1", "count: 7");
    let converted = convert(&format!("{other}---\n{}", one_gpu("")));
    assert_eq!(template_names(&converted), [name.clone(), format!("{name}-2")]);
    assert_eq!(converted.request("gpu")["count"], 1);
}

#[test]
fn any_owner_gives_a_valid_name() {
    for metadata in [&format!("name: {}", "a.".repeat(126)), "name: 'Ü:x'", "name: 123", ""] {
        let name = template_names(&convert(&named(metadata, 1))).remove(0);
        let is_label = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        assert!(is_label && name.len() <= 63 && !name.starts_with('-'), "{name}");
    }
}
