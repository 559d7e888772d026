//! Puts a family's view together from what the agent knows.

use std::collections::BTreeSet;

use polydra_api::node_status::TAKEOVER_LABEL;
use polydra_model::{Device, Family, is_of_family};

use super::refusals;
use super::stored::{Role, Stored};
use super::view::{DeviceView, FamilyView};
use crate::holding::Survey;
use crate::inventory::Inventory;
use crate::ledger::Kind;
use crate::node::NodeFacts;
use crate::sources::Sources;

pub struct Facts<'a> {
    pub sources: &'a Sources,
    pub node: &'a NodeFacts,
    pub inventory: &'a Inventory,
    pub stored: &'a Stored,
    pub survey: Option<&'a Survey>,
}

impl Facts<'_> {
    /// All but the signs of a rival, and what has been released. `None` if the node has none of it.
    pub fn family(&self, family: &dyn Family) -> Option<FamilyView> {
        let (name, stored) = (family.name(), self.stored);
        let devices: Vec<_> =
            self.inventory.devices().filter(|own| is_of_family(&own.name, name)).collect();
        let held: Vec<_> = self.sources.holders.borrow().keys().cloned().collect();
        let held: Vec<_> = held.iter().filter(|device| is_of_family(device, name)).collect();
        let is_its = |resource: &&String| {
            family.vendor_stack().is_some_and(|stack| stack.has_resource(resource))
                || devices.iter().any(|device| resource_of(device).as_ref() == Some(resource))
        };
        // Two families may share a vendor's names, so those count only for the one that is here.
        let is_here = !devices.is_empty() || !held.is_empty();
        if !is_here || self.inventory.undecided().contains(&name) {
            return None;
        }
        let assignments = self.survey.iter().flat_map(|survey| survey.assignments());
        let assigned: BTreeSet<_> = assignments
            .filter(|(own, devices)| {
                is_its(&&own.admission.resource)
                    || devices.iter().any(|own| is_of_family(own, name))
            })
            .map(|(own, _)| own.admission.resource.clone())
            .collect();
        let mut resources = assigned.clone();
        resources
            .extend(self.node.allocatable.keys().chain(&stored.listed).filter(is_its).cloned());
        resources.extend(devices.iter().filter_map(|device| resource_of(device)));

        let is_claimed = |device: &str| self.sources.is_held_by(device, |kind| kind == Kind::Claim);
        let view = |device: &&Device| DeviceView {
            name: device.name.clone(),
            resource: resource_of(device),
            is_claimed: is_claimed(&device.name),
            is_admitted: self.sources.is_held_by(&device.name, |kind| kind != Kind::Claim),
            is_released: false,
        };
        let label = self.node.labels.get(&format!("{TAKEOVER_LABEL}{name}"));
        let survey = self.survey.filter(|_| stored.role(name).is_none_or(|role| role == Role::Off));
        Some(FamilyView {
            name,
            has_takeover_label: label.is_some_and(|value| value != "false"),
            refusals: survey
                .map(|survey| refusals::find(family, &devices, &self.node.labels, survey))
                .unwrap_or_default(),
            devices: devices.iter().map(view).collect(),
            has_claims: held.iter().any(|device| is_claimed(device)),
            resources,
            assigned,
            ..FamilyView::default()
        })
    }
}

fn resource_of(device: &Device) -> Option<String> {
    device.listing.as_ref().map(|listing| listing.resource.clone())
}
