//! A group's settings, in the form that each autoscaler or provider reads.

use polydra_api::autoscaler::STARTUP_TAINT;
use polydra_api::node_status::{MODE_LABEL, Mode};
use serde_json::{Value, json};

use super::sample::{Sample, TEMPLATE_LABEL};
use crate::terminal::warn;

/// The labels of the group's template.
fn labels<'a>(group: &'a str, sample: &Sample) -> Vec<(&'static str, &'a str)> {
    let template = (sample.mode == Mode::Dra).then_some((TEMPLATE_LABEL, group));
    [(MODE_LABEL, sample.mode.as_str())].into_iter().chain(template).collect()
}

pub fn cluster_api(group: &str, sample: &Sample) -> Value {
    let labels = labels(group, sample).into_iter().map(|(key, value)| format!("{key}={value}"));
    let labels = Vec::from_iter(labels).join(",");
    let mut settings = vec![
        ("cpu", sample.allocatable("cpu")),
        ("memory", sample.allocatable("memory")),
        ("labels", &labels),
    ];
    let mut resources = sample.resources.iter();
    if let Some((resource, count)) = resources.next() {
        settings.extend([("gpu-type", resource.as_str()), ("gpu-count", count)]);
    }
    for (resource, _) in resources {
        warn(&format!("the annotations have room for one resource, so {resource} is left out"));
    }
    let annotation =
        |(key, value)| (format!("capacity.cluster-autoscaler.kubernetes.io/{key}"), value);
    json!({"metadata": {"annotations": Value::from_iter(settings.into_iter().map(annotation))}})
}

/// One `KEY=VALUE` on each line. Azure allows no slash in a key, and writes `_` for it.
pub fn tags(group: &str, sample: &Sample, slash: &str) -> String {
    let labels = labels(group, sample).into_iter().map(|(key, value)| ("label", key, value));
    let resources = (sample.resources.iter()).map(|(name, count)| ("resources", &**name, &**count));
    let line = |(kind, name, value)| {
        let key = format!("k8s.io/cluster-autoscaler/node-template/{kind}/{name}");
        format!("{}={value}\n", key.replace('/', slash))
    };
    labels.chain(resources).map(line).collect()
}

/// Karpenter would give a real node the label that a template's slices select, so its nodes cannot
/// use those. It learns an instance type's extended resources from its provider.
pub fn karpenter(sample: &Sample) -> Value {
    if sample.mode == Mode::Dra {
        warn("Karpenter cannot be told of DRA devices, so this is a pool in device-plugin mode");
    }
    json!({"spec": {"template": {
        "metadata": {"labels": {MODE_LABEL: Mode::DevicePlugin.as_str()}},
        "spec": {"startupTaints": [{"key": STARTUP_TAINT, "effect": "NoSchedule"}]},
    }}})
}
