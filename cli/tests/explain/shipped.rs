//! Every selector that we ship or print, on a device of our driver that has no attribute.
//! Cluster Autoscaler invents such devices, and one failed selector stops a pod on every node.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use super::*;

const REPO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn find_selectors(value: &Value, found: &mut BTreeSet<String>) {
    found.extend(value["cel"]["expression"].as_str().map(String::from));
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    for inner in fields.chain(value.as_array().into_iter().flatten()) {
        find_selectors(inner, found);
    }
}

fn read_yaml(text: &str, found: &mut BTreeSet<String>) {
    let documents: Vec<Value> = serde_saphyr::from_multiple(text).unwrap();
    find_selectors(&documents.into(), found);
}

fn read_files(path: &Path, found: &mut BTreeSet<String>) {
    match path.extension().and_then(|extension| extension.to_str()) {
        _ if path.is_dir() => {
            fs::read_dir(path).unwrap().for_each(|entry| read_files(&entry.unwrap().path(), found));
        }
        Some("yaml") => read_yaml(&fs::read_to_string(path).unwrap(), found),
        Some("md") => {
            let page = fs::read_to_string(path).unwrap();
            let blocks = page.split("```").skip(1).step_by(2);
            for block in blocks.filter(|block| block.contains("device.attributes")) {
                match block.split_once('\n').unwrap() {
                    ("yaml", text) => read_yaml(text, found),
                    ("cel", text) => drop(found.insert(text.into())),
                    (language, _) => panic!("{}: a selector in {language:?}", path.display()),
                }
            }
        }
        _ => {}
    }
}

fn read_output(args: &[&str], found: &mut BTreeSet<String>) {
    let output = Command::new(env!("CARGO_BIN_EXE_polydra")).env_clear().args(args).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
    read_yaml(str::from_utf8(&output.stdout).unwrap(), found);
}

fn shipped_and_printed() -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for place in ["README.md", "docs", "examples", "chart/deviceclasses"] {
        read_files(&Path::new(REPO).join(place), &mut found);
    }
    let narrowed = "--min-memory-gib=80 --precision=bf16 --high-speed-collective --rdma --ecc \
                    --vendor=a --runtime=cuda --model=b --architecture=c --stack=d";
    for count in ["1", "2", "3", "4", "8", "12", "16", "24", "32"] {
        let args = ["claim", "any", "--offline", "--count", count];
        read_output(&Vec::from_iter(args.into_iter().chain(narrowed.split(' '))), &mut found);
    }
    let manifest = tempfile::NamedTempFile::new().unwrap();
    for (resource, count, labels) in [
        ("nvidia.com/gpu", 1, json!({"nvidia.com/gpu.product": "NVIDIA-H100-NVL"})),
        ("nvidia.com/gpu", 1, json!({"nvidia.com/gpu.family": "ampere"})),
        ("nvidia.com/gpu", 1, json!({"nvidia.com/gpu.compute.major": "8"})),
        ("google.com/tpu", 1, json!({})),
        ("aws.amazon.com/neuron", 12, json!({})),
        ("aws.amazon.com/neuron", 16, json!({})),
    ] {
        let container = json!({"name": "main", "resources": {"limits": {resource: count}}});
        let spec = json!({"nodeSelector": labels, "containers": [container]});
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec});
        fs::write(&manifest, serde_saphyr::to_string(&pod).unwrap()).unwrap();
        read_output(&["convert", manifest.path().to_str().unwrap()], &mut found);
    }
    found
}

/// An evaluation shows only the reads that it reaches, so the text is checked too.
fn unguarded_reads(selector: &str) -> Vec<String> {
    let selector = selector.replace(r#"device.attributes["polydra.dev"]"#, "a");
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || "_.?".contains(c);
    let reads = selector.split(|c| !is_in_name(c)).filter_map(|word| word.strip_prefix("a."));
    let names = reads.map(|read| read.split('.').next().unwrap());
    let is_guarded =
        |name: &&str| name.starts_with('?') || selector.contains(&format!("has(a.{name}) &&"));
    names.filter(|name| !is_guarded(name)).map(String::from).collect()
}

#[test]
fn no_selector_that_we_ship_or_print_fails_on_a_device_without_attributes() {
    let mut world = fleet();
    world.node("big", vec![json!({"name": "gpu-0"})]).node("small", Vec::new());
    let mut cause = |selector: &str| {
        let selectors = json!([{"cel": {"expression": selector}}]);
        world.ask(json!({"selectors": selectors})).report()["cause"].take()
    };
    let plain = r#"device.attributes["polydra.dev"].kind == "gpu""#;
    assert_eq!(
        (cause(plain), unguarded_reads(plain)),
        ("SelectorError".into(), vec!["kind".into()])
    );

    let selectors = shipped_and_printed();
    assert!(selectors.len() > 35, "{selectors:#?}");
    for selector in selectors {
        let cause = cause(&selector);
        assert!(cause == "Selector" || cause == "Fits", "{cause}: {selector}");
        assert_eq!(unguarded_reads(&selector), [""; 0], "{selector}");
    }
}
