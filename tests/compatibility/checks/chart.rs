//! The chart's values, and the classes, roles and custom resources that it installs.

use std::fs;
use std::path::Path;
use std::process::Command;

use polydra_compatibility::{Lines, assert_kept, files, json, of_each_release, record};
use serde_json::Value;

use crate::programs::stdout;
use crate::promises::REPO;
use crate::schema::narrowings;

fn render(chart: &Path, values: &[&Path]) -> Vec<Value> {
    let mut helm = Command::new("helm");
    helm.args(["template", "polydra"]).arg(chart).args(["-n=polydra", "--kube-version=1.34.3"]);
    for kind in ["", "/DeviceClass", "/ResourceSlice"] {
        helm.arg(format!("--api-versions=resource.k8s.io/v1{kind}"));
    }
    values.iter().for_each(|path| _ = helm.arg("-f").arg(path));
    let all: Vec<Value> =
        serde_saphyr::from_multiple(&stdout(helm.env("KUBECONFIG", "/dev/null"))).unwrap();
    assert!(all.iter().any(|object| object["kind"] == "DaemonSet"));
    all
}

#[track_caller]
fn assert_no_narrower(name: &str, schema: &Value) {
    let file = format!("schemas/{name}.json");
    record(&file, format!("{schema:#}\n"));
    for path in of_each_release(&file) {
        let found = narrowings("", &json(&path), schema);
        assert!(found.is_empty(), "narrower than {}:\n{}", path.display(), found.join("\n"));
    }
}

#[test]
fn the_values_schema_takes_all_that_it_did() {
    assert_no_narrower("values", &json(&Path::new(REPO).join("chart/values.schema.json")));
}

/// With `--reuse-values`, an upgrade has the old release's defaults in place of the new ones.
#[test]
#[ignore = "needs helm; hack/test runs it"]
fn earlier_values_render_with_and_without_the_new_defaults() {
    let (chart, dir) = (Path::new(REPO).join("chart"), tempfile::tempdir().unwrap());
    record("values.yaml", fs::read(chart.join("values.yaml")).unwrap());
    let copy = dir.path().join("chart");
    stdout(Command::new("cp").arg("-r").arg(&chart).arg(&copy));
    for values in of_each_release("values.yaml") {
        render(&chart, &[&values]);
        fs::copy(&values, copy.join("values.yaml")).unwrap();
        render(&copy, &[]);
    }
    files("values").iter().for_each(|values| drop(render(&chart, &[values])));
}

#[test]
#[ignore = "needs helm; hack/test runs it"]
fn every_class_and_custom_resource_remains() {
    let mut lines = Lines::new();
    for object in render(&Path::new(REPO).join("chart"), &[]) {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let (kind, name) = (text("/kind"), text("/metadata/name"));
        if kind == "DeviceClass" {
            lines.insert(format!("{kind} {name}"));
            lines.extend(
                object["metadata"]["annotations"]["polydra.dev/extended-resource"]
                    .as_str()
                    .map(|resource| format!("{kind} {name} serves {resource}")),
            );
        }
        let versions = object["spec"]["versions"].as_array().into_iter().flatten();
        for version in versions.filter(|version| version["served"] == true) {
            let name = format!("{name}.{}", version["name"].as_str().unwrap());
            lines.insert(format!(
                "{kind} {name} is {} {}",
                text("/spec/scope"),
                text("/spec/names/kind")
            ));
            let shorts = object["spec"]["names"]["shortNames"].as_array().into_iter().flatten();
            lines.extend(shorts.map(|short| format!("{kind} {name} is {short}")));
            assert_no_narrower(&name, &version["schema"]["openAPIV3Schema"]);
        }
    }
    assert_kept("chart", &lines);
}
