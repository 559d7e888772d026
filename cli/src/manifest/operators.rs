//! Operators count a pod's devices in its limits, and see none in a claim. This tells them in
//! another way, or says why that cannot be done.

use polydra_families::conversion::Offer;

use super::containers::{ContainerIndex, count};
use super::peers::lost_variables;
use super::pods::{KSERVE, Pod};
use crate::yaml::{Diagnostic, Value};

/// Ray's name for GPUs, which have a start parameter of their own.
const RAY_GPU: &str = "GPU";
/// The annotation that KServe's webhook turns into a node selector.
const KSERVE_NODE_TYPE: &str = "serving.kserve.io/gke-accelerator";

/// The devices that a container is about to get through a claim.
pub struct Devices<'a> {
    pub container: ContainerIndex,
    pub count: u32,
    /// The vendor's resource that the claim replaces, if any.
    pub offer: Option<&'a Offer>,
    /// Whether the controller makes the claim, and not a template.
    pub is_placed: bool,
    /// Where the document has the limit, or else the container.
    pub offset: Option<usize>,
}

/// Writes in what the pod's operator would have taken from a limit. Call it while the limit is
/// still there. After an error, `object` may be half changed.
pub fn keep_informed(
    object: &mut Value,
    pod: &Pod,
    devices: &Devices,
    warnings: &mut Vec<Diagnostic>,
) -> Result<(), Diagnostic> {
    let Devices { container, offer, is_placed, offset, .. } = *devices;
    let mut causes = Vec::new();
    causes.extend(offer.and_then(|offer| lost_variables(object, pod, container, offer, is_placed)));
    if container.list == "containers" {
        let is_ray = |key: &String| key == "headGroupSpec" || key == "workerGroupSpecs";
        if pod.path.iter().any(is_ray) && container.index == 0 {
            causes.extend(ray(object.make(pod.outer(2))?, devices, warnings)?);
        } else if pod.group == "trainer.kubeflow.org" && container.name(pod.spec(object)) == "node"
        {
            causes.extend(trainer(object, devices)?);
        } else if pod.group == KSERVE {
            causes.extend(kserve(object, pod, devices));
        }
    }
    if !is_placed && pod.is_cluster_scoped() {
        causes.push(format!(
            "a {} is cluster-scoped, so pods in other namespaces would find no claim template",
            pod.kind
        ));
    }
    if causes.is_empty() {
        return Ok(());
    }
    let subject = offer.map(|offer| format!("{}: ", offer.resource)).unwrap_or_default();
    Err(Diagnostic::at(offset, subject + &causes.join(". Also, ")))
}

/// KubeRay and Ray's autoscaler take a group's accelerators from its first container's limits,
/// unless the group states them. Returns why this one cannot.
fn ray(
    group: &mut Value,
    devices: &Devices,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Option<String>, Diagnostic> {
    let Some(name) = devices.offer.map_or(Some(RAY_GPU), Offer::ray_resource) else {
        return Ok(None);
    };
    let number = devices.count.to_string();
    // KubeRay refuses a group that has both `resources` and start parameters for resources.
    let stated = group.get("resources").map_or(&[][..], Value::entries);
    let written = stated.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
    let key = written.map_or(name, |(key, _)| key).to_owned();
    let (path, value) = match name {
        _ if !stated.is_empty() => (["resources", &key], number),
        RAY_GPU => (["rayStartParams", "num-gpus"], number),
        // The parameter passes through a shell, which removes one level of quotes.
        _ => (["rayStartParams", "resources"], format!(r#""{{\"{name}\": {number}}}""#)),
    };
    match group.at(&path).and_then(|written| Some((written, written.text()?))) {
        None => group.set(&path, &*value)?,
        Some((_, text)) if path.ends_with(&["resources"]) => {
            return Ok((!text.split(['"', '\\']).any(|key| key == name)).then(|| {
                format!("KubeRay counts this limit; add {name} to rayStartParams.resources first")
            }));
        }
        Some((_, text)) if text == value => {}
        Some((written, text)) => {
            let text = format!("Ray is told of {text} devices here, and the pod gets {value}");
            warnings.push(Diagnostic::at(written.offset, text));
        }
    }
    Ok(None)
}

/// Trainer counts the GPUs in the limits, for each framework in its own way. Returns why this
/// runtime cannot state the number instead.
fn trainer(runtime: &mut Value, devices: &Devices) -> Result<Option<String>, Diagnostic> {
    // Trainer takes only a resource whose name has this word for GPUs.
    let is_counted = devices.offer.is_none_or(|offer| offer.resource.contains("gpu"));
    let policy = runtime.at(&["spec", "mlPolicy"]).map_or(&[][..], Value::entries);
    let framework = policy.iter().find(|(key, _)| key != "numNodes").filter(|_| is_counted);
    let Some((framework, settings)) = framework.cloned() else { return Ok(None) };
    let refusal = |effect: &str| {
        Ok(Some(format!(
            "with no GPU in the limits, Trainer {effect}; write the limit \
             class.polydra.dev/CLASS.gpu: {}, which it counts",
            devices.count
        )))
    };
    let written = settings.get("numProcPerNode");
    match (framework.as_str(), written.and_then(count)) {
        // For MPI, 1 is the default, and stands for a process for each device.
        ("mpi", None | Some(1)) => {}
        ("mpi" | "torch", Some(_)) | ("jax", _) => return Ok(None),
        // Newer releases have no such field for PyTorch, so it is written only where it is.
        ("torch", None) if written.is_some() => {}
        ("torch", None) => return refusal("starts a process for each CPU and not for each device"),
        _ => return refusal(&format!("sets up {framework} as if the nodes had none")),
    }
    runtime.set(&["spec", "mlPolicy", &framework, "numProcPerNode"], devices.count)?;
    Ok(None)
}

/// Why KServe needs the limit, if it does.
fn kserve(object: &Value, pod: &Pod, devices: &Devices) -> Option<String> {
    let is_worker = pod.path.iter().any(|key| key == "workerSpec");
    if is_worker || pod.spec(object).get("workerSpec").is_some() {
        return Some("KServe works out a model's nodes and parallelism from the limits".into());
    }
    devices.offer.and(pod.setting(object, KSERVE_NODE_TYPE)).map(|_| {
        format!(
            "KServe selects nodes by {KSERVE_NODE_TYPE} only while the pod has this limit; replace \
             the annotation with a nodeSelector"
        )
    })
}
