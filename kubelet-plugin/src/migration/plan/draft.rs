//! Puts the view together from the facts and from what `plan` remembers.

use std::collections::BTreeSet;

use polydra_api::node_status::{FamilyState, Mode, TAKEOVER_LABEL};
use polydra_model::{Device, Family, is_of_family};
use tokio::time::Instant;

use super::facts::Facts;
use super::mode::{ModeChoice, ModeRefusal};
use super::state::State;
use super::view::{DeviceView, FamilyView, View};
use super::{extended_resources, refusals};
use crate::device_plugin::list;
use crate::state::serving::Serving;

/// A pass up to the point where only the list of claims is missing.
pub struct Draft {
    /// No device in it is marked as released yet.
    pub(super) view: View,
    /// The last decision, updated with what has been observed since.
    pub(super) serving: Serving,
    pub(super) mode_refusal: Option<ModeRefusal>,
}

impl Draft {
    pub(super) fn new(state: &mut State, facts: &Facts, now: Instant) -> Self {
        let ModeChoice { mode: mut wanted_mode, refusal: mut mode_refusal } =
            state.choose_mode(facts);
        let snapshot = state.snapshots.known();
        let mut serving = state.serving.clone();
        serving.disk_problem.clone_from(&facts.disk_problem);
        serving.is_leaving_dra = serving.mode() == Mode::Dra && wanted_mode == Mode::DevicePlugin;
        if let Some(snapshot) = snapshot {
            state.vendors.record_admissions(
                snapshot,
                &serving.stored,
                &state.settings.families,
                now,
            );
            (serving.hidden, serving.assigned) = (snapshot.hidden(), snapshot.assigned_ids());
            if serving.is_leaving_dra
                && let Some(refusal) = extended_resources::refuse_leaving_dra(snapshot)
            {
                (wanted_mode, mode_refusal) = (Mode::Dra, Some(refusal));
            }
        }

        let count_healthy = |resource: &String| {
            let listed = list::of_resource(resource, &facts.availability, &serving);
            let healthy = listed.iter().filter(|device| device.health == list::HEALTHY);
            (resource.clone(), healthy.count() as u64)
        };
        let families = (state.settings.families.iter())
            .filter_map(|family| family_view(family.as_ref(), state, facts, now))
            .collect();
        let view = View {
            wanted_mode,
            families,
            is_complete: facts.inventory.undecided().is_empty(),
            is_taint_effective: state.taint_timers.is_taint_effective(&facts.node, snapshot, now),
            doubt: state.snapshots.doubt(),
            allocatable: facts.node.allocatable.clone(),
            with_capacity: facts.node.with_capacity.clone(),
            healthy: serving.endpoints.iter().map(count_healthy).collect(),
            lately_listed: state.taint_timers.lately_listed(&serving, now),
            registered: (state.reregistration)
                .completed(&facts.registrations, serving.registration_round),
        };
        Self { view, serving, mode_refusal }
    }
}

/// Returns `None` if the node has nothing of the family, or if its first discovery has not ended.
fn family_view(
    family: &dyn Family,
    state: &State,
    facts: &Facts,
    now: Instant,
) -> Option<FamilyView> {
    let (name, stored, availability) = (family.name(), &state.serving.stored, &facts.availability);
    let devices: Vec<_> =
        facts.inventory.devices().filter(|device| is_of_family(&device.name, name)).collect();
    let held: Vec<_> =
        availability.holders.keys().filter(|device| is_of_family(device, name)).collect();
    let must_be_forgotten = |(device, api): &(&String, &Mode)| {
        is_of_family(device, name)
            && stored.is_ours(name)
            && **api != stored.target_api(name)
            && facts.inventory.can_reach(device)
            && !devices.iter().any(|present| present.name == **device)
    };
    let gone: Vec<_> = stored.device_apis.iter().filter(must_be_forgotten).collect();
    // Two families may share a vendor's names, which then count only for the one that is here.
    let is_here = !devices.is_empty() || !held.is_empty() || !gone.is_empty();
    if !is_here || facts.inventory.undecided().contains(&name) {
        return None;
    }

    let snapshot = state.snapshots.known();
    let is_family_resource = |resource: &&String| {
        family.vendor_stack().is_some_and(|stack| stack.has_resource(resource))
            || devices.iter().any(|device| resource_of(device) == Some(*resource))
    };
    let assigned: BTreeSet<_> = (snapshot.iter().flat_map(|snapshot| snapshot.assignments()))
        .filter(|resolved| {
            is_family_resource(&&resolved.assignment.admission.resource)
                || resolved.devices.iter().any(|device| is_of_family(device, name))
        })
        .map(|resolved| resolved.assignment.admission.resource.clone())
        .collect();
    let known = facts.node.allocatable.keys().chain(&stored.listed).filter(is_family_resource);
    let resources = known.chain(&assigned).chain(devices.iter().copied().filter_map(resource_of));

    let device_view = |name: &String, device: Option<&Device>| DeviceView {
        name: name.clone(),
        resource: device.and_then(resource_of).cloned(),
        is_claimed: availability.is_held_by_claim(name),
        is_admitted: availability.is_held_through_plugin(name),
        is_released: false,
        is_gone: device.is_none(),
    };
    let present = devices.iter().map(|device| device_view(&device.name, Some(device)));
    let label = facts.node.labels.get(&format!("{TAKEOVER_LABEL}{name}"));
    Some(FamilyView {
        name,
        has_takeover_label: label.is_some_and(|value| value != "false"),
        evidence: state.vendors.evidence(family, facts, snapshot, stored, now),
        had_conflict: (state.serving.families.iter())
            .any(|status| status.name == name && status.state == FamilyState::Fenced),
        claiming_drivers: None,
        refusals: (snapshot.filter(|_| !stored.is_ours(name)))
            .map(|snapshot| {
                refusals::find(
                    family,
                    &devices,
                    &facts.node.labels,
                    facts.latest_vendor_pods(),
                    snapshot,
                )
            })
            .unwrap_or_default(),
        devices: present.chain(gone.iter().map(|(name, _)| device_view(name, None))).collect(),
        has_services: (facts.inventory.discoveries())
            .any(|(family, found)| family == name && found.has_services),
        has_claims: held.iter().any(|device| availability.is_held_by_claim(device)),
        resources: resources.cloned().collect(),
        assigned,
    })
}

fn resource_of(device: &Device) -> Option<&String> {
    device.listing.as_ref().map(|listing| &listing.resource)
}
