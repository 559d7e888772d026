//! What to offer of a GPU that the config splits, or that we have changed.

pub mod inspect;
pub mod sightings;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use polydra_model::{Device, PartitionPolicy};

use super::mig::placement::Slots;
use super::mig::{self, layout};
use crate::family::nvidia::describe::{Described, NO_INSTANCE};
use crate::family::nvidia::nvml::{Gpu, GpuInstance, MigState, Placement};
use inspect::Inspection;

pub struct Offer<'a> {
    pub whole: Device,
    pub gpu: &'a Gpu,
    pub inspection: &'a Inspection,
    /// The names of the devices that claims hold.
    pub held: &'a BTreeSet<String>,
    /// The fault of the layout's instances that do not exist, if making them has failed.
    pub fault_if_lost: Option<String>,
}

impl Offer<'_> {
    /// Adds the GPU's devices, and returns whether it is now split on demand. `on_demand` says
    /// whether it was before, which still holds if its new layout is refused.
    pub fn add(
        self,
        described: &mut Described,
        rule: Option<PartitionPolicy>,
        on_demand: bool,
    ) -> bool {
        let Inspection { state, entry, ours, is_mode_ours } = self.inspection;
        let refusal = rule.as_ref().and_then(|_| refusal(state));
        if let Some(cause) = &refusal {
            described.add_problem(&self.whole, format!("not partitioned: {cause}"));
        }
        if state.is_virtual || state.profiles.is_empty() {
            described.add_as_it_stands(self.whole, self.gpu);
            return false;
        }
        let foreign: Vec<_> =
            state.instances.iter().filter(|instance| !ours.contains(&instance.spot)).collect();
        let taken = state.slots_of(foreign.iter().copied());
        let on_demand =
            self.follow(described, rule.filter(|_| refusal.is_none()), &foreign, on_demand);
        let parts = self.parts(described, on_demand, &taken);
        let has_slots = on_demand || !parts.is_empty();
        let is_laid_out = entry.layout.iter().any(|part| state.has_room(&part.spot, &taken));

        let count = described.found.devices.len();
        described.place(&self.whole, self.gpu, None);
        if has_slots {
            let can_be_whole = foreign.is_empty() && (!state.is_enabled || *is_mode_ours);
            let slots = state.spots().iter().flat_map(|spot| state.slots(spot)).collect();
            let only_in_parts = !(on_demand && can_be_whole);
            described.found.add(Device { slots, only_in_parts, ..self.whole.clone() });
            described.found.on_demand.extend(parts);
        } else if !state.is_enabled && !is_laid_out {
            described.found.add(self.whole.clone());
        }
        foreign.iter().for_each(|instance| self.add_foreign(described, instance, has_slots));
        self.add_layout(described, &taken);
        if described.found.devices.len() == count {
            let is_due = described.found.layouts_due.contains_key(&self.whole.name);
            // A family with no device is not served, and its layout would wait for ever.
            if is_due {
                described.found.add(Device { only_in_parts: true, ..self.whole.clone() });
            }
            let is_changing = is_due || is_laid_out || *is_mode_ours || !ours.is_empty();
            let cause =
                if is_changing { "its MIG instances are being changed" } else { NO_INSTANCE };
            described.found.withhold(&self.whole, cause);
        }
        on_demand
    }

    /// Records the layout that is due, if any. Returns whether partitions are offered on demand.
    fn follow(
        &self,
        described: &mut Described,
        rule: Option<PartitionPolicy>,
        foreign: &[&GpuInstance],
        on_demand: bool,
    ) -> bool {
        let Inspection { state, entry, .. } = self.inspection;
        let Some(PartitionPolicy::Layout(wanted)) = rule else {
            if !entry.layout.is_empty() {
                described.found.layouts_due.insert(self.whole.name.clone(), Vec::new());
            }
            return rule.is_some() && entry.layout.is_empty();
        };
        let plan = match layout::plan(state, foreign, &wanted) {
            Ok(plan) => plan,
            Err(cause) => {
                described.add_problem(&self.whole, format!("its layout is not applied: {cause}"));
                return on_demand;
            }
        };
        let taken = state.slots_of(foreign.iter().copied());
        let stands = entry
            .layout
            .iter()
            .all(|part| part.uuid.is_some() && state.has_room(&part.spot, &taken))
            && entry
                .layout
                .iter()
                .map(|part| &part.spot.profile)
                .eq(plan.iter().map(|spot| &spot.profile));
        if !stands {
            described.found.layouts_due.insert(self.whole.name.clone(), wanted);
        }
        false
    }

    /// The partitions on demand. Those that claims hold stay on offer even when no rule asks for
    /// them.
    fn parts(&self, described: &mut Described, on_demand: bool, taken: &Slots) -> Vec<Device> {
        let Inspection { state, entry, .. } = self.inspection;
        let mut parts = Vec::new();
        for spot in state.spots() {
            let part = Device { slots: state.slots(&spot), ..state.describe(&self.whole, &spot) };
            let is_held = self.held.contains(&part.name);
            let is_made = entry.made.iter().any(|made| made.spot == spot && made.holder.is_some());
            if is_held && !state.has_room(&spot, taken) {
                described.add_problem(&self.whole, blocked(state, &spot));
            } else if (on_demand || is_held || is_made)
                && state.has_room(&spot, taken)
                && !entry.lays_out(&spot)
            {
                parts.push(part);
            }
        }
        parts
    }

    /// Compute instances of one GPU instance can be held at once, so they divide its slots.
    fn add_foreign(&self, described: &mut Described, instance: &GpuInstance, has_slots: bool) {
        let slots =
            if has_slots { self.inspection.state.slots(&instance.spot) } else { Slots::new() };
        for (index, compute) in instance.compute.iter().enumerate() {
            let slots = slots.iter().skip(index).step_by(instance.compute.len()).cloned().collect();
            match mig::describe(&self.whole, compute, &instance.compute) {
                Ok(part) => described.add(Device { slots, ..part }, self.gpu, Some(compute)),
                Err(cause) => described.add_problem(&self.whole, cause),
            }
        }
    }

    /// Adds the layout's instances. That includes [lost ones](crate::common::lost_layouts).
    fn add_layout(&self, described: &mut Described, taken: &Slots) {
        let Inspection { state, entry, .. } = self.inspection;
        for part in entry.layout.iter().filter(|part| state.has_room(&part.spot, taken)) {
            let Some(id) = part.uuid.clone() else { continue };
            let instance = state.instances.iter().find(|instance| instance.spot == part.spot);
            let compute = instance.and_then(|instance| instance.compute.first());
            let mut device = Device { id, ..state.describe(&self.whole, &part.spot) };
            device.fault =
                device.fault.or(self.fault_if_lost.clone().filter(|_| compute.is_none()));
            described.add(device, self.gpu, compute);
        }
    }
}

/// Why the GPU cannot be split, or `None` if it can.
pub fn refusal(state: &MigState) -> Option<String> {
    Some(if !state.is_capable {
        "it does not support MIG".into()
    } else if state.is_virtual {
        "it is a virtual GPU, which only its hypervisor can split".into()
    } else if !state.can_be_split() {
        format!(
            "it needs a reset to enter MIG mode; run `nvidia-smi -i {} -mig 1`, then reboot the \
             node, or pause the family and reset the GPU",
            state.uuid
        )
    } else if state.usable_profiles().is_empty() {
        "NVML gives no MIG profile for it; its driver may be too old".into()
    } else {
        return None;
    })
}

fn blocked(state: &MigState, spot: &Placement) -> String {
    let cause = if state.can_be_split() {
        "a MIG instance that Polydra did not make is in its place"
    } else {
        "the GPU has left MIG mode"
    };
    format!("the {spot} that a claim holds cannot be made: {cause}")
}
