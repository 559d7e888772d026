//! Claims that have yet to be allocated, with their selectors judged on every device.

use std::rc::Rc;

use k8s_openapi::api::core::v1::Toleration;
use kube::ResourceExt;

use super::cel::{Clause, Judge, Verdict};
use super::fleet::Device;
use super::objects::{self, Amounts, ClaimSpec, DeviceClass, Request, Taint};

#[derive(Clone)]
pub struct Need {
    pub claim: String,
    /// For each request, what would satisfy it, in order.
    pub requests: Vec<Vec<Ask>>,
    pub constraints: Vec<Constraint>,
    /// The extended resource that it stands for, on nodes where no device plugin serves that.
    pub instead_of: Option<String>,
}

/// A request, or one choice of its `firstAvailable`.
#[derive(Clone)]
pub struct Ask {
    pub name: String,
    pub class: String,
    pub of_class: Vec<Selector>,
    pub own: Vec<Selector>,
    /// `None` for all that match.
    pub count: Option<usize>,
    pub is_admin: bool,
    pub tolerations: Vec<Toleration>,
    pub capacity: Amounts,
}

/// Its clauses.
pub type Selector = Vec<Rc<Clause>>;

#[derive(Clone)]
pub struct Constraint {
    requests: Vec<String>,
    pub attribute: String,
    pub is_distinct: bool,
}

pub struct Compiler<'a> {
    pub judge: Judge<'a>,
    pub classes: &'a [DeviceClass],
}

impl Compiler<'_> {
    /// The error is the name of a DeviceClass that does not exist.
    pub fn need(&mut self, claim: &str, spec: &ClaimSpec) -> Result<Need, String> {
        let mut choices = |request: &Request| -> Result<_, _> {
            request.choices().into_iter().map(|(name, own)| self.ask(name, own)).collect()
        };
        let constraint = |own: &objects::Constraint| {
            Some(Constraint {
                requests: own.requests.clone(),
                attribute: own.match_attribute.clone().or(own.distinct_attribute.clone())?,
                is_distinct: own.match_attribute.is_none(),
            })
        };
        Ok(Need {
            claim: claim.into(),
            requests: spec.requests().iter().map(&mut choices).collect::<Result<_, String>>()?,
            constraints: spec.devices.constraints.iter().filter_map(constraint).collect(),
            instead_of: None,
        })
    }

    fn ask(&mut self, name: String, request: &Request) -> Result<Ask, String> {
        let class = request.device_class_name.clone();
        Ok(Ask {
            name,
            of_class: self.class(&class).ok_or(&class)?,
            class,
            own: self.selectors(&request.selectors),
            count: (request.allocation_mode != "All").then_some(request.count.max(1)),
            is_admin: request.admin_access,
            tolerations: request.tolerations.clone(),
            capacity: request.capacity.requests.clone(),
        })
    }

    pub fn class(&mut self, name: &str) -> Option<Vec<Selector>> {
        let class = self.classes.iter().find(|own| own.name_any() == name)?;
        Some(self.selectors(&class.spec.selectors))
    }

    fn selectors(&mut self, all: &[objects::Selector]) -> Vec<Selector> {
        all.iter().map(|own| self.judge.clauses(&own.cel.expression)).collect()
    }
}

/// The clause that keeps a device from plainly passing these selectors, and its verdict.
///
/// The scheduler stops at the first selector that is not true. Within one, false outweighs an error.
pub fn objection<'a>(
    selectors: impl IntoIterator<Item = &'a Selector>,
    device: &Device,
) -> Option<(&'a Clause, &'a Verdict)> {
    let mut doubt = None;
    for selector in selectors {
        match selector.iter().map(|own| (&**own, own.on(device))).min_by_key(|own| own.1) {
            None | Some((_, Verdict::Yes)) => {}
            unknown @ Some((_, Verdict::Unknown(_))) => doubt = doubt.or(unknown),
            error @ Some((_, Verdict::Error(_))) => return doubt.or(error),
            no => return no,
        }
    }
    doubt
}

impl Ask {
    /// The name of the request that it is, or is a choice of.
    pub fn request(&self) -> &str {
        self.name.split('/').next().unwrap_or_default()
    }

    pub fn objection(&self, device: &Device) -> Option<(&Clause, &Verdict)> {
        objection(self.of_class.iter().chain(&self.own), device)
    }

    /// Whether the scheduler sees the device, and no selector plainly refuses it.
    pub fn may_select(&self, device: &Device) -> bool {
        device.absence.is_none() && !matches!(self.objection(device), Some((_, Verdict::No)))
    }

    pub fn repelled_by<'a>(&self, device: &'a Device) -> Option<&'a Taint> {
        device.spec.taints.iter().find(|taint| taint.repels(&self.tolerations))
    }
}

impl Need {
    pub fn asks(&self) -> impl Iterator<Item = &Ask> {
        self.requests.iter().flatten()
    }
}

impl Constraint {
    pub fn binds(&self, ask: &Ask) -> bool {
        let parent = ask.request();
        self.requests.is_empty()
            || self.requests.iter().any(|own| *own == ask.name || own == parent)
    }

    pub fn describe(&self) -> String {
        let field = if self.is_distinct { "distinctAttribute" } else { "matchAttribute" };
        format!("{field} {}", self.attribute)
    }
}
