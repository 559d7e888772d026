//! Finds out which of a GPU's instances are ours, while an agent may be changing them.

use std::collections::BTreeSet;
use std::time::Duration;

use polydra_model::{Context, Device, Host, is_within};

use crate::common::lost_layouts::must_give_up;
use crate::family::nvidia::journal::{Entry, epoch};
use crate::family::nvidia::mig::placement::is_ours;
use crate::family::nvidia::nvml::{Call, Client, MigState, Placement};

pub struct Inspection {
    pub state: MigState,
    pub entry: Entry,
    /// The instances that we made.
    pub ours: BTreeSet<Placement>,
    pub is_mode_ours: bool,
}

impl Inspection {
    /// Leaves out a lost layout that must be given up, and returns whether there was one.
    pub fn give_up_lost_layout(&mut self, context: &Context, whole: &str) -> bool {
        let stands = |name: &str| name == whole && !self.state.is_enabled;
        self.ours.is_empty()
            && must_give_up(context, whole, stands)
            && !std::mem::take(&mut self.entry.layout).is_empty()
    }
}

pub struct Unknown {
    pub cause: String,
    /// Whether we may have changed the GPU, so that NVML's report alone says too little.
    pub is_changed: bool,
}

/// Whether we may have changed this GPU, or are asked to.
pub fn is_needed(context: &Context, whole: &Device) -> bool {
    context.partitioning_of(whole).is_some()
        || context.journal.as_ref().is_some_and(|journal| journal.has(&whole.name))
        || context.held.iter().any(|name| is_within(name, &whole.name) && is_ours(name))
}

/// Reads a GPU's MIG state, with its journal entry from before and from after.
///
/// An entry lists an instance from before it is made until after it is gone. So an instance that is
/// ours is in at least one of the two.
pub fn inspect(
    nvml: &Client,
    host: &Host,
    context: &Context,
    whole: &Device,
    within: Duration,
) -> Option<Result<Inspection, Unknown>> {
    let read = || {
        let entry = context.journal.as_ref().map(|journal| Entry::read(journal, &whole.name));
        let entry = entry.transpose().map_err(|cause| Unknown { cause, is_changed: true })?;
        Ok(entry.unwrap_or_default())
    };
    let inspect_at = |address| {
        let mut before: Entry = read()?;
        let state = nvml.call::<MigState>(address, Call::Inspect, within);
        host.record_answer(
            "nvml-mig",
            || serde_json::json!({"bus_id": address.to_string(), "state": state.as_ref().ok()}),
        );
        let mut entry = read()?;
        let is_changed = before.has_mig() || entry.has_mig();
        let unknown = |cause| Unknown { cause, is_changed };
        let state =
            state.map_err(|cause| unknown(format!("cannot read its MIG state: {cause}")))?;
        let epoch = epoch(host).map_err(unknown)?;
        before.settle(&state, &epoch);
        entry.settle(&state, &epoch);
        let ours = before.made.iter().chain(&entry.made).map(|made| made.spot.clone()).collect();
        Ok(Inspection { is_mode_ours: before.set_mode || entry.set_mode, state, entry, ours })
    };
    whole.address.map(inspect_at)
}
