//! Grows the fleet with copies of the samples' objects, each with names and IDs of its own.
//!
//! They go straight into etcd, from where the API server reads them as it does any others. Through
//! the API they would take 135,000 writes, each validated again.

use anyhow::{Result, ensure};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::Run;
use crate::api::{Api, CLAIMS, DRA, OURS, PODS, text, until};
use crate::samples::{self, ALL, node_name, pod_names};

/// Attributes that differ from node to node.
const UNIQUE: [&str; 6] = ["id", "island", "fabric", "group2", "group4", "group8"];
/// Stands for the node's number in a template.
const NUMBER: &str = "#####";

/// An object's key in etcd, and its JSON.
type Template = (String, String);

pub async fn grow(run: &Run, size: usize) -> Result<()> {
    let (api, etcd) = (&run.api, Api::of_etcd()?);
    let before = api.count("/api/v1/nodes").await?;
    ensure!(before <= size, "the control plane that is up has {before} nodes already");
    let mut templates = Vec::new();
    for sample in 0..ALL.len() {
        templates.push(templates_of(api, sample).await?);
    }
    if before < size {
        eprintln!("Growing the fleet from {before} nodes to {size}");
    }
    for number in before..size {
        let numbered =
            |text: &str| ByteString(text.replace(NUMBER, &format!("{number:05}")).into());
        let put = |(key, value): &Template| {
            json!({
                "requestPut": {"key": numbered(key), "value": numbered(value)},
            })
        };
        let puts = Vec::from_iter(templates[number % ALL.len()].iter().map(put));
        etcd.post("/v3/kv/txn", json!({"success": puts})).await?;
    }
    let pods = samples::pods(size);
    let (slices, reports) = (format!("{DRA}/resourceslices"), format!("{OURS}/acceleratornodes"));
    for (path, least) in [(&*slices, size), (&*reports, size), (CLAIMS, pods), (PODS, pods)] {
        until(path, 1000, async || Ok(api.count(path).await? >= least)).await?;
    }
    println!("\n{size} nodes, {} devices, {pods} claims and pods", size * samples::DEVICES);
    Ok(())
}

pub async fn slice_of(api: &Api, node: &str) -> Result<Value> {
    let slices = format!("{DRA}/resourceslices");
    let listed = api.list(&format!("{slices}?fieldSelector=spec.nodeName={node}")).await?;
    ensure!(listed.len() == 1, "{node} has {} slices", listed.len());
    api.get(&format!("{slices}/{}", text(&listed[0]["metadata"]["name"]))).await
}

async fn templates_of(api: &Api, sample: usize) -> Result<Vec<Template>> {
    let node = node_name(sample);
    let mut objects = vec![
        ("minions", api.get(&format!("/api/v1/nodes/{node}")).await?),
        (
            "polydra.dev/acceleratornodes",
            api.get(&format!("{OURS}/acceleratornodes/{node}")).await?,
        ),
        ("resourceslices", slice_of(api, &node).await?),
    ];
    for name in pod_names(sample) {
        objects.push(("resourceclaims/default", api.get(&format!("{CLAIMS}/{name}")).await?));
        objects.push(("pods/default", api.get(&format!("{PODS}/{name}")).await?));
    }
    let uids = objects.iter().map(|(_, object)| text(&object["metadata"]["uid"]).to_owned());
    let mut renames = Vec::from_iter(uids.map(|uid| (with_number(&uid), uid)));
    renames.push((with_number(&node), node));
    let rename =
        |text: String| renames.iter().fold(text, |text, (new, old)| text.replace(old, new));
    let template = |(folder, mut object): (&str, Value)| {
        object["metadata"]["resourceVersion"] = "".into();
        number_attributes(&mut object);
        let key = format!("/registry/{folder}/{}", text(&object["metadata"]["name"]));
        (rename(key), rename(object.to_string()))
    };
    Ok(objects.into_iter().map(template).collect())
}

fn with_number(name: &str) -> String {
    format!("{}{NUMBER}", &name[..name.len().saturating_sub(NUMBER.len())])
}

fn number_attributes(value: &mut Value) {
    for name in UNIQUE {
        for form in ["", "/string"] {
            let found = value.pointer_mut(&format!("/attributes/{name}{form}"));
            if let Some(Value::String(text)) = found.filter(|attribute| *attribute != "") {
                text.push_str(NUMBER);
            }
        }
    }
    match value {
        Value::Array(list) => list.iter_mut().for_each(number_attributes),
        Value::Object(fields) => fields.values_mut().for_each(number_attributes),
        _ => {}
    }
}
