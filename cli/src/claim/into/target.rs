//! Decides which pods and containers of a file get the devices.

use polydra_api::placement::class_of_resource;
use polydra_families::conversion::{self, Offer, Resource};

use crate::claim::args::Args;
use crate::claim::pod::choose;
use crate::manifest::{ContainerIndex, KSERVE, Pod, count, resources};
use crate::yaml::{Diagnostic, Value};

/// Roles whose pods start or direct the others, and need no device for that.
const COORDINATORS: [&str; 4] = ["head", "launcher", "submitter", "scheduler"];
/// The pods that KServe runs beside a model's, which need no pod spec in the manifest.
const BESIDE_A_MODEL: [&str; 3] = ["transformer", "explainer", "scheduler"];

/// A container's limit on a vendor's resource, or on a class.
pub struct Limit {
    pub container: ContainerIndex,
    pub resource: String,
    pub kind: Resource,
    /// `None` if it is no whole number.
    pub count: Option<u32>,
    pub offset: Option<usize>,
}

impl Limit {
    /// The limits of a pod spec that ask for any accelerator.
    pub fn all(spec: &Value) -> Vec<Self> {
        let mut limits = Vec::<Self>::new();
        for (container, written) in ContainerIndex::all(spec) {
            for (resource, value) in resources(written) {
                let kind = match conversion::resource(resource) {
                    _ if class_of_resource(resource).is_some() => Resource::Unknown,
                    Resource::Unrelated | Resource::Unknown => continue,
                    kind => kind,
                };
                let (count, offset) = (count(value), value.offset);
                let is_same =
                    |limit: &Self| (limit.container, &limit.resource) == (container, resource);
                if count != Some(0) && !limits.iter().any(is_same) {
                    limits.push(Self {
                        container,
                        resource: resource.clone(),
                        kind,
                        count,
                        offset,
                    });
                }
            }
        }
        limits
    }

    pub fn offer(&self) -> Option<&Offer> {
        if let Resource::Offered(offer) = &self.kind { Some(offer) } else { None }
    }
}

/// A container that gets the devices.
pub struct Target {
    pub pod: Pod,
    pub container: ContainerIndex,
    /// The container's limit, which the claim replaces.
    pub limit: Option<Limit>,
    /// The limits of init containers, which use the same claim instead.
    pub earlier: Vec<Limit>,
}

/// The targets in one object. `file_has_limits` says whether any pod of its file has a [`Limit`],
/// which shows that the others need no device.
pub fn find(
    object: &Value,
    kind: &str,
    args: &Args,
    file_has_limits: bool,
) -> Result<Vec<Target>, Diagnostic> {
    let mut pods = Pod::all(object, kind);
    let name = object.text_at(&["metadata", "name"]).unwrap_or_default();
    if !args.role.is_empty() {
        let is_named = |name: &str| args.role.iter().any(|role| role.eq_ignore_ascii_case(name));
        let is_alone = pods.len() == 1;
        pods.retain(|pod| is_named(&pod.role) || (is_alone && is_named(name)));
    } else if file_has_limits {
        pods.retain(|pod| !Limit::all(pod.spec(object)).is_empty());
    } else if pods.len() > 1 {
        let roles = Vec::from_iter(pods.iter().map(|pod| &*pod.role)).join(", ");
        pods.retain(|pod| !COORDINATORS.contains(&&*pod.role) && !is_beside_a_model(pod));
        if pods.len() != 1 {
            let text = format!("say which of its pods [{roles}] get the devices, with --role");
            return Err(Diagnostic::at(object.get("kind").unwrap_or(object).offset, text));
        }
    } else if let Some(Pod { role, .. }) = pods.first().filter(|pod| is_beside_a_model(pod)) {
        let text = format!(
            "its only pod spec is that of its {role}, not of its model; if the {role} \
             needs the devices, give --role {role}"
        );
        return Err(Diagnostic::at(object.get("kind").unwrap_or(object).offset, text));
    }
    pods.into_iter().map(|pod| target(object, pod, args.container.as_deref())).collect()
}

fn is_beside_a_model(pod: &Pod) -> bool {
    pod.group == KSERVE && pod.path.iter().any(|key| BESIDE_A_MODEL.contains(&&**key))
}

fn target(object: &Value, pod: Pod, name: Option<&str>) -> Result<Target, Diagnostic> {
    let spec = pod.spec(object);
    let limits = Limit::all(spec);
    let refusal = |limit: &Limit, text: &str| {
        Err(Diagnostic::at(limit.offset, format!("{}: {text}", limit.resource)))
    };
    for limit in &limits {
        if let Resource::Refused(reason) = limit.kind {
            return refusal(limit, &format!("{reason}. Remove it if the class takes its place"));
        }
    }
    let (earlier, lasting): (Vec<_>, Vec<_>) =
        limits.into_iter().partition(|limit| limit.container.ends_first(spec));
    let mut lasting = lasting.into_iter();
    let limit = lasting.next();
    let container = match &limit {
        Some(limit) if name.is_none_or(|name| name == limit.container.name(spec)) => {
            limit.container
        }
        _ => choose(spec, name)?,
    };
    let other = limit.as_ref().filter(|limit| limit.container != container);
    if let Some(other) = other.or(lasting.next().as_ref()) {
        let text = "one claim cannot also replace this limit; polydra convert --class gives each \
                    container its own";
        return refusal(other, text);
    }
    Ok(Target { pod, container, limit, earlier })
}
