//! What one pod asks of its hardware and of its node.

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::{Affinity, Pod, PodSpec};
use kube::ResourceExt;
use polydra_api::classes::Attributes;
use polydra_api::placement::IMAGE_PLACEHOLDER;
use polydra_api::placement::{
    self, IMPLEMENTATION, JOB_FABRIC, JOB_SIZE, MARKER_TEMPLATE, REQUEST_PREFIX, Request, WIRING,
};
use polydra_kubernetes::objects::{self, HostRequests};

use crate::images::choice::{Choice, NoImage, choose, entries};
use crate::pods::Container;

/// Everything that decides which nodes have room for a pod. The pods of a job mostly share one.
#[derive(Debug, PartialEq)]
pub struct Shape {
    pub class: String,
    /// Each request, after what the pod calls its claim.
    pub requests: Vec<(String, Request)>,
    /// Has only the pod's node selector, node affinity and tolerations.
    pub constraints: PodSpec,
    pub host: HostRequests,
}

/// A pod, as far as placing it needs.
#[derive(Debug)]
pub struct Demand {
    pub shape: Rc<Shape>,
    pub images: Vec<ListedImage>,
    /// All of its affinity, of which the shape has only the part for nodes.
    pub affinity: Option<Box<Affinity>>,
    /// The names of the variables that any of its containers sets.
    pub own_variables: BTreeSet<String>,
    /// How many pods it says that its job has.
    pub job_size: Option<u32>,
    pub takes_any_fabric: bool,
    pub priority: i32,
    /// Each claim that its status names, after what the pod calls it.
    pub made_claims: Vec<(String, String)>,
    /// The position of `PodScheduled` among its conditions.
    pub scheduled_condition: Option<usize>,
}

/// A container whose image depends on its hardware.
#[derive(Debug)]
pub struct ListedImage {
    pub container: String,
    /// The JSON pointer of the image in the pod.
    pub path: String,
    pub current: String,
    choices: Option<String>,
}

impl Shape {
    /// How many devices the pod gets in all.
    pub fn devices(&self) -> u64 {
        self.requests.iter().map(|(_, request)| u64::from(request.count)).sum()
    }

    /// The one implementation that the pod asks for, if it names any.
    pub fn implementation(&self) -> Option<&str> {
        self.requests.iter().find_map(|(_, request)| request.limits.implementation.as_deref())
    }
}

impl Demand {
    /// Reads a pod. The error is a mistake in the pod, for its owner to correct.
    pub fn of(pod: &Pod) -> Result<Self> {
        let spec = pod.spec.as_ref().context("it has no spec")?;
        let requests = requests(pod, spec)?;
        let class = match &requests[..] {
            [(_, first), ..] => first.accelerator_class.clone(),
            [] => {
                bail!("it has no claim from the template {MARKER_TEMPLATE}, so it asks for nothing")
            }
        };
        let named =
            requests.iter().filter_map(|(_, request)| request.limits.implementation.as_ref());
        ensure!(
            requests.iter().all(|(_, request)| request.accelerator_class == class)
                && BTreeSet::from_iter(named).len() <= 1,
            "it asks for several classes or implementations, and a pod can have only one"
        );
        let node_affinity = spec.affinity.as_ref().and_then(|all| all.node_affinity.clone());
        let constraints = PodSpec {
            node_selector: spec.node_selector.clone(),
            affinity: Some(Affinity { node_affinity, ..Affinity::default() }),
            tolerations: spec.tolerations.clone(),
            ..PodSpec::default()
        };
        let host = objects::PodSpec::from(spec).host_requests();
        let job_size = setting(pod, JOB_SIZE).map(|text| {
            let size = text.parse().ok().filter(|size| *size > 0);
            size.with_context(|| format!("{JOB_SIZE} is {text:?}; expected a number of pods"))
        });
        let fabric = setting(pod, JOB_FABRIC);
        ensure!(
            matches!(fabric, None | Some("any" | "same")),
            "{JOB_FABRIC} is {:?}; expected any or same",
            fabric.unwrap_or_default()
        );
        let containers = spec.init_containers.iter().flatten().chain(&spec.containers);
        let variables = containers.flat_map(|container| container.env.iter().flatten());
        let statuses = pod.status.iter().flat_map(|status| &status.resource_claim_statuses);
        let made = statuses
            .flatten()
            .filter_map(|made| Some((made.name.clone(), made.resource_claim_name.clone()?)));
        let conditions = pod.status.iter().flat_map(|status| &status.conditions);
        Ok(Self {
            shape: Rc::new(Shape { class, requests, constraints, host }),
            images: listed_images(pod, spec),
            affinity: spec.affinity.clone().map(Box::new),
            own_variables: variables.map(|variable| variable.name.clone()).collect(),
            job_size: job_size.transpose()?,
            takes_any_fabric: fabric == Some("any"),
            priority: spec.priority.unwrap_or(0),
            made_claims: made.collect(),
            scheduled_condition: conditions.flatten().position(|one| one.type_ == "PodScheduled"),
        })
    }
}

impl ListedImage {
    /// The container's image on a device. The error says why it has none.
    pub fn on(&self, device: &Attributes) -> Result<&str, String> {
        let annotation = Container::annotation(&self.container);
        let choices = self.choices.as_deref().ok_or(NoImage::MissingAnnotation);
        match choices.and_then(|choices| choose(choices, std::slice::from_ref(device))) {
            Ok(Choice { image, .. }) if [IMAGE_PLACEHOLDER, image].contains(&&*self.current) => {
                Ok(image)
            }
            Ok(_) => Err(format!("annotation {annotation} lists another image than it has")),
            Err(cause) => Err(format!("annotation {annotation} {cause}")),
        }
    }
}

fn setting<'a>(pod: &'a Pod, key: &str) -> Option<&'a str> {
    placement::setting(pod.annotations(), pod.labels(), key)
}

fn requests(pod: &Pod, spec: &PodSpec) -> Result<Vec<(String, Request)>> {
    let wiring = setting(pod, WIRING).map(|text| serde_json::from_value(text.into()));
    let wiring = wiring.transpose().context(WIRING)?;
    let implementation = setting(pod, IMPLEMENTATION).map(String::from);
    let read = |name: &str| {
        let key = format!("{REQUEST_PREFIX}{name}");
        let text =
            pod.annotations().get(&key).with_context(|| format!("it lacks annotation {key}"))?;
        let named = |error: String| anyhow!("annotation {key}: {error}");
        let mut request: Request =
            serde_json::from_str(text).map_err(|error| named(error.to_string()))?;
        request.wiring = request.wiring.or(wiring);
        request.limits.implementation = request.limits.implementation.or(implementation.clone());
        Ok((name.to_owned(), request.validated().map_err(|error| named(error.to_string()))?))
    };
    (spec.resource_claims.iter().flatten())
        .filter(|claim| claim.resource_claim_template_name.as_deref() == Some(MARKER_TEMPLATE))
        .map(|claim| read(&claim.name))
        .collect()
}

/// A container that already has one of its annotation's images counts too, since that image suits
/// only the hardware that it is listed for. The copy of a pod that was placed is like that.
fn listed_images(pod: &Pod, spec: &PodSpec) -> Vec<ListedImage> {
    let init_containers = spec.init_containers.as_deref().unwrap_or_default();
    let mut images = Vec::new();
    for (list, containers) in
        [("initContainers", init_containers), ("containers", &spec.containers)]
    {
        for (index, container) in containers.iter().enumerate() {
            let current = container.image.clone().unwrap_or_default();
            let choices = pod.annotations().get(&Container::annotation(&container.name)).cloned();
            let is_listed = (choices.iter().flat_map(|choices| entries(choices)))
                .any(|entry| entry.is_ok_and(|entry| entry.image == current));
            if current == IMAGE_PLACEHOLDER || is_listed {
                let path = format!("/spec/{list}/{index}/image");
                images.push(ListedImage {
                    container: container.name.clone(),
                    path,
                    current,
                    choices,
                });
            }
        }
    }
    images
}
