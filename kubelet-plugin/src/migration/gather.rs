//! Puts the view together from what the agent knows.

use std::collections::BTreeSet;

use polydra_api::node_status::{FamilyState, Mode, TAKEOVER_LABEL};
use polydra_families::Families;
use polydra_model::{Device, Family, is_of_family};
use polydra_slices::Pool;

use super::census::Census;
use super::scout::Scout;
use super::view::{DeviceView, FamilyView, View};
use super::{Role, Serving, refusals};
use crate::device_plugin::list;
use crate::state::inventory::Inventory;
use crate::state::node::NodeFacts;
use crate::state::sources::Sources;
use polydra_ledger::HolderKind;

pub struct Facts<'a> {
    pub sources: &'a Sources,
    pub families: &'a Families,
    pub node: &'a NodeFacts,
    pub inventory: &'a Inventory,
    pub serving: &'a Serving,
    /// The node's slices, if they are known.
    pub pools: Option<&'a [Pool]>,
    pub census: &'a Census,
    pub scout: &'a Scout,
}

impl Facts<'_> {
    /// All but what only a list of claims can tell.
    pub fn view(
        &self,
        wanted_mode: Mode,
        is_fenced_off: bool,
        lately_listed: BTreeSet<String>,
        registered: BTreeSet<String>,
    ) -> View {
        let count = |resource: &String| {
            let devices = list::of_resource(resource, self.sources, self.serving);
            (
                resource.clone(),
                devices.iter().filter(|own| own.health == list::HEALTHY).count() as u64,
            )
        };
        let unsurveyed = || {
            self.census
                .survey()
                .is_none()
                .then(|| "the node's pods have not been looked at yet".into())
        };
        View {
            wanted_mode,
            families: self.families.iter().filter_map(|own| self.family(own.as_ref())).collect(),
            is_complete: self.inventory.undecided().is_empty(),
            is_fenced_off,
            doubt: self.census.gap().or_else(unsurveyed),
            allocatable: self.node.allocatable.clone(),
            with_capacity: self.node.with_capacity.clone(),
            healthy: self.serving.endpoints.iter().map(count).collect(),
            lately_listed,
            registered,
        }
    }

    /// `None` if the node has none of it.
    fn family(&self, family: &dyn Family) -> Option<FamilyView> {
        let (name, stored) = (family.name(), &self.serving.stored);
        let survey = self.census.survey();
        let devices: Vec<_> =
            self.inventory.devices().filter(|own| is_of_family(&own.name, name)).collect();
        let held: Vec<_> = self.sources.holders.borrow().keys().cloned().collect();
        let held: Vec<_> = held.iter().filter(|device| is_of_family(device, name)).collect();
        let is_its = |resource: &&String| {
            family.vendor_stack().is_some_and(|stack| stack.has_resource(resource))
                || devices.iter().any(|device| resource_of(device).as_ref() == Some(resource))
        };
        let is_gone = |(device, side): &(&String, &Mode)| {
            is_of_family(device, name)
                && stored.role(name).is_some_and(|role| role != Role::Off)
                && **side != stored.target_api(name)
                && self.inventory.can_reach(device)
                && !devices.iter().any(|found| found.name == **device)
        };
        let gone: Vec<_> =
            stored.device_apis.iter().filter(is_gone).map(|(device, _)| device).collect();
        // Two families may share a vendor's names, so those count only for the one that is here.
        let is_here = !devices.is_empty() || !held.is_empty() || !gone.is_empty();
        if !is_here || self.inventory.undecided().contains(&name) {
            return None;
        }
        let assignments = survey.iter().flat_map(|survey| survey.assignments());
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

        let is_claimed =
            |device: &str| self.sources.is_held_by(device, |kind| kind == HolderKind::Claim);
        let view = |name: &String, device: Option<&Device>| DeviceView {
            name: name.clone(),
            resource: device.and_then(resource_of),
            is_claimed: is_claimed(name),
            is_admitted: self.sources.is_held_by(name, |kind| kind != HolderKind::Claim),
            is_released: false,
            is_gone: device.is_none(),
        };
        let present = devices.iter().map(|device| view(&device.name, Some(device)));
        let mut statuses = self.serving.families.iter();
        let label = self.node.labels.get(&format!("{TAKEOVER_LABEL}{name}"));
        let signs = self.scout.signs(family, self.node, self.pools, self.census, stored);
        let survey = survey.filter(|_| stored.role(name).is_none_or(|role| role == Role::Off));
        Some(FamilyView {
            name,
            signs,
            was_fenced: statuses
                .any(|status| status.name == name && status.state == FamilyState::Fenced),
            has_takeover_label: label.is_some_and(|value| value != "false"),
            refusals: survey
                .map(|survey| refusals::find(family, &devices, &self.node.labels, survey))
                .unwrap_or_default(),
            devices: present.chain(gone.iter().map(|name| view(name, None))).collect(),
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
