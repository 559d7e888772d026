//! Claims that have yet to be allocated, with their selectors evaluated on every device.

use std::rc::Rc;

use k8s_openapi::api::core::v1::Toleration;
use polydra_kubernetes::objects::{
    self, ClaimSpec, DeviceClass, DeviceSelector, Quantities, Taint,
};

use crate::cel::{Clause, Evaluator, Verdict};
use crate::explain::inventory::{Device, Inventory};

#[derive(Clone)]
pub struct Claim {
    /// Empty for the claim that the scheduler would make for an extended resource.
    pub name: String,
    /// For each of the claim's requests, its subrequests in order, or else the request alone.
    pub requests: Vec<Vec<Request>>,
    pub constraints: Vec<Constraint>,
    /// The extended resource that the claim stands for, on nodes where no device plugin serves it.
    pub extended_resource: Option<String>,
}

/// A request, or one subrequest of its `firstAvailable`.
#[derive(Clone)]
pub struct Request {
    /// `REQUEST` or `REQUEST/SUBREQUEST`.
    pub name: String,
    pub class: String,
    pub class_selectors: Vec<Selector>,
    pub selectors: Vec<Selector>,
    /// `None` asks for all devices that match.
    pub count: Option<usize>,
    pub admin_access: bool,
    pub tolerations: Vec<Toleration>,
    pub capacity: Quantities,
}

/// The clauses of one selector.
pub type Selector = Vec<Rc<Clause>>;

/// A `matchAttribute` or a `distinctAttribute`.
#[derive(Clone)]
pub struct Constraint {
    /// The requests that it applies to. Empty means all.
    requests: Vec<String>,
    pub attribute: String,
    pub is_distinct: bool,
}

/// A clause that is not plainly true of a device.
#[derive(Clone, Copy)]
pub struct Objection<'a> {
    pub clause: &'a Clause,
    pub verdict: &'a Verdict,
}

/// A request names this DeviceClass, which does not exist.
#[derive(Debug, thiserror::Error)]
#[error("there is no DeviceClass {0}")]
pub struct MissingClass(pub String);

/// Turns the API's claims into [`Claim`]s.
pub struct Compiler<'a> {
    pub evaluator: Evaluator<'a>,
    classes: &'a [DeviceClass],
}

impl<'a> Compiler<'a> {
    pub fn new(inventory: &'a Inventory, classes: &'a [DeviceClass]) -> Self {
        let devices = inventory.devices.iter().map(Device::for_selectors).collect();
        Self { evaluator: Evaluator::new(devices), classes }
    }

    pub fn claim(&mut self, name: &str, spec: &ClaimSpec) -> Result<Claim, MissingClass> {
        let mut requests = Vec::new();
        for request in &spec.devices.requests {
            let choices = request.choices().into_iter();
            let choices = choices.map(|(name, choice)| self.request(name, choice));
            requests.push(choices.collect::<Result<_, _>>()?);
        }
        let constraints = spec.devices.constraints.iter().filter_map(Constraint::new).collect();
        Ok(Claim { name: name.into(), requests, constraints, extended_resource: None })
    }

    /// The selectors of a DeviceClass.
    pub fn class(&mut self, name: &str) -> Result<Vec<Selector>, MissingClass> {
        let class = self.classes.iter().find(|class| class.metadata.name == name);
        Ok(self.selectors(&class.ok_or_else(|| MissingClass(name.into()))?.spec.selectors))
    }

    fn request(&mut self, name: String, spec: &objects::Request) -> Result<Request, MissingClass> {
        Ok(Request {
            name,
            class: spec.device_class_name.clone(),
            class_selectors: self.class(&spec.device_class_name)?,
            selectors: self.selectors(&spec.selectors),
            count: (spec.allocation_mode != "All").then_some(spec.count.max(1)),
            admin_access: spec.admin_access,
            tolerations: spec.tolerations.clone(),
            capacity: spec.capacity.requests.clone().into(),
        })
    }

    fn selectors(&mut self, selectors: &[DeviceSelector]) -> Vec<Selector> {
        selectors.iter().map(|selector| self.evaluator.clauses(&selector.cel.expression)).collect()
    }
}

/// The clause that keeps a device from plainly passing these selectors, if there is one.
///
/// The scheduler stops at the first selector that is not true. Within one selector, a false clause
/// outweighs an error. After a selector that we cannot evaluate, an error may never be reached.
pub fn objection<'a>(
    selectors: impl IntoIterator<Item = &'a Selector>,
    device: &Device,
) -> Option<Objection<'a>> {
    let mut unknown = None;
    for selector in selectors {
        let clauses = selector.iter().map(|clause| Objection::of(clause, device));
        let Some(weightiest) = clauses.min_by_key(|objection| objection.verdict) else { continue };
        match weightiest.verdict {
            Verdict::Yes => {}
            Verdict::Unknown(_) => unknown = unknown.or(Some(weightiest)),
            Verdict::Error(_) => return unknown.or(Some(weightiest)),
            Verdict::No => return Some(weightiest),
        }
    }
    unknown
}

impl<'a> Objection<'a> {
    pub fn of(clause: &'a Clause, device: &Device) -> Self {
        Self { clause, verdict: clause.verdict(device.id) }
    }
}

impl Claim {
    /// Every request and subrequest.
    pub fn all_requests(&self) -> impl Iterator<Item = &Request> {
        self.requests.iter().flatten()
    }
}

impl Request {
    /// The name of the claim's request that this is, or is a subrequest of.
    pub fn parent(&self) -> &str {
        self.name.split('/').next().unwrap_or_default()
    }

    pub fn wants_all(&self) -> bool {
        self.count.is_none()
    }

    pub fn objection(&self, device: &Device) -> Option<Objection<'_>> {
        objection(self.class_selectors.iter().chain(&self.selectors), device)
    }

    /// Whether the scheduler sees the device, and no selector plainly refuses it.
    pub fn may_select(&self, device: &Device) -> bool {
        device.absence.is_none()
            && self.objection(device).is_none_or(|objection| *objection.verdict != Verdict::No)
    }

    /// The first of the device's taints that the request does not tolerate.
    pub fn untolerated_taint<'a>(&self, device: &'a Device) -> Option<&'a Taint> {
        device.spec.taints.iter().find(|taint| taint.repels(&self.tolerations))
    }
}

impl Constraint {
    /// Returns `None` for a kind of constraint that is newer than this code.
    fn new(spec: &objects::Constraint) -> Option<Self> {
        Some(Self {
            requests: spec.requests.clone(),
            attribute: spec.match_attribute.clone().or(spec.distinct_attribute.clone())?,
            is_distinct: spec.match_attribute.is_none(),
        })
    }

    pub fn applies_to(&self, request: &Request) -> bool {
        let parent = request.parent();
        self.requests.is_empty()
            || self.requests.iter().any(|name| *name == request.name || name == parent)
    }

    pub fn describe(&self) -> String {
        let field = if self.is_distinct { "distinctAttribute" } else { "matchAttribute" };
        format!("{field} {}", self.attribute)
    }
}
