//! AWS's device plugin: how it is known, and what it gives containers.

use std::ops::{Range, RangeInclusive};

use polydra_model::{Admission, VendorStack};

use crate::common::admission::items;

pub const CHIPS: &str = "aws.amazon.com/neuron";
pub const CORES: &str = "aws.amazon.com/neuroncore";

pub static STACK: VendorStack = VendorStack {
    resources: &[CHIPS, CORES, "aws.amazon.com/neurondevice"],
    sockets: &["neuron-devplugin.sock", "neuroncore-devplugin.sock", "neurondevice-*"],
    images: &["neuron-device-plugin", "neuron-dra-driver"],
    dra_drivers: &["neuron.aws.com"],
    ..VendorStack::EMPTY
};

/// Whether a container has the chip `number`, or its one core `core`. `on_chip` are the chip's
/// cores.
///
/// The plugin follows its scheduler's annotation, so the kubelet's IDs may name other devices.
pub fn is_given_in(
    admission: &Admission,
    number: usize,
    on_chip: Range<usize>,
    core: Option<usize>,
) -> Option<bool> {
    let Admission { resource, ids, env, pod_annotations, .. } = admission;
    // Any pod can annotate itself, so the annotation counts only with one of the plugin's
    // resources.
    let is_ours = STACK.has_resource(resource);
    let annotated = items(pod_annotations.get("AWS_NEURON_IDS"));
    let listed = ids.iter().map(String::as_str).chain(annotated).filter(|_| is_ours);
    if resource == CORES {
        let cores = ranges(listed.chain(items(env.get("NEURON_RT_VISIBLE_CORES"))));
        let has = |index: usize| cores.iter().any(|range| range.contains(&index));
        // A container with the node of a chip of which it names no core may use any of them.
        return on_chip.into_iter().any(has).then(|| core.is_none_or(has));
    }
    let visible = || items(env.get("AWS_NEURON_VISIBLE_DEVICES"));
    if ranges(listed.chain(visible())).iter().any(|chips| chips.contains(&number)) {
        return Some(true);
    }
    (!is_ours && visible().any(|name| name.eq_ignore_ascii_case("all"))).then_some(false)
}

/// Parses items such as `2` or `0-3`, and skips the rest.
fn ranges<'a>(items: impl Iterator<Item = &'a str>) -> Vec<RangeInclusive<usize>> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    items.filter_map(range).collect()
}
