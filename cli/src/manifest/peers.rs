//! Jobs on several hosts, whose pods get their ranks and peers only while they have a vendor's
//! limit.

use polydra_families::conversion::Offer;

use super::containers::{ContainerIndex, count};
use super::nodes::label_values;
use super::pods::Pod;
use crate::yaml::Value;

/// Why the pod would start without the variables that it has had, or `None` if it loses none.
/// `is_placed` says whether the controller places the pod.
pub fn lost_variables(
    object: &Value,
    pod: &Pod,
    container: ContainerIndex,
    offer: &Offer,
    is_placed: bool,
) -> Option<String> {
    let (rule, spec) = (offer.peers()?, pod.spec(object));
    let container = container.get(spec)?;
    let is_set = |name: &&str| {
        container.items_of("env").iter().any(|entry| entry.text_of("name") == Some(name))
    };
    let per_pod = container.at(&["resources", "limits", &offer.resource]).and_then(count);
    let sizes = [rule.topology_label, "polydra.dev/topology"].map(|key| label_values(spec, key));
    let size = sizes.into_iter().flatten().filter_map(|topology| offer.fabric_size(topology)).max();
    let spans_hosts = match size.zip(per_pod) {
        Some((size, per_pod)) => size > per_pod as usize,
        None => has_several_ranks(object, pod),
    };
    let can_be_told = has_host_names(object, pod);
    if !spans_hosts || rule.variables.iter().all(is_set) || (is_placed && can_be_told) {
        return None;
    }
    let remedy = match can_be_told {
        true => "set them yourself, or ask for a class without a template, so that Polydra does",
        false => "Polydra cannot set them for these pods, so keep the limit or set them yourself",
    };
    Some(format!(
        "this job spans hosts, and operators give it {} only while it has this limit; {remedy}",
        rule.variables.join(" and ")
    ))
}

/// A field of the spec that holds the pod's template.
fn workload_field<'a>(object: &'a Value, pod: &Pod, key: &str) -> Option<&'a Value> {
    object.at(pod.outer(2))?.get(key)
}

fn is_indexed(object: &Value, pod: &Pod) -> bool {
    let mode = workload_field(object, pod, "completionMode").and_then(Value::text);
    mode.map_or(pod.path.iter().any(|key| key == "replicatedJobs"), |mode| mode == "Indexed")
}

/// Whether the workload runs its pods as one group: Ray's `numOfHosts`, a LeaderWorkerSet's `size`,
/// an Indexed Job's `parallelism`, or KServe's `worker` beside its leader.
fn has_several_ranks(object: &Value, pod: &Pod) -> bool {
    let is_several =
        |key| workload_field(object, pod, key).is_some_and(|size| count(size) != Some(1));
    is_several("numOfHosts")
        || is_several("size")
        || (is_several("parallelism") && is_indexed(object, pod))
        || object.at(pod.outer(1)).is_some_and(|component| component.get("worker").is_some())
}

/// Whether each pod gets a host name and a subdomain, from which the controller names its peers.
fn has_host_names(object: &Value, pod: &Pod) -> bool {
    ["LeaderWorkerSet", "StatefulSet"].contains(&&*pod.kind)
        || (is_indexed(object, pod)
            && (pod.kind == "JobSet" || pod.spec(object).text_of("subdomain").is_some()))
}
