//! Finds out which of a GPU's instances are ours, while an agent may be changing them.

use std::collections::BTreeSet;
use std::time::Duration;

use polydra_model::{Context, Device, Host, is_within};

use super::spots::is_ours;
use crate::nvidia::arrange::{Note, epoch};
use crate::nvidia::nvml::{Call, Client, MigState, Spot};

pub struct Survey {
    pub state: MigState,
    pub note: Note,
    /// The instances that we made.
    pub ours: BTreeSet<Spot>,
    pub is_mode_ours: bool,
}

pub struct Unknown {
    pub cause: String,
    /// Whether we may have changed it, so that its report alone says too little.
    pub is_changed: bool,
}

/// Whether we may have changed this GPU, or are asked to.
pub fn is_needed(context: &Context, whole: &Device) -> bool {
    context.partitioning_of(whole).is_some()
        || context.journal.as_ref().is_some_and(|journal| journal.has(&whole.name))
        || context.held.iter().any(|name| is_within(name, &whole.name) && is_ours(name))
}

/// A note has an instance from before it is made until after it is gone. So one that is ours is in
/// the note from before NVML was asked, or in that from after.
pub fn take(
    nvml: &Client,
    host: &Host,
    context: &Context,
    whole: &Device,
    within: Duration,
) -> Option<Result<Survey, Unknown>> {
    let read = || {
        let note = context.journal.as_ref().map(|journal| Note::read(journal, &whole.name));
        let note = note.transpose().map_err(|cause| Unknown { cause, is_changed: true })?;
        Ok(note.unwrap_or_default())
    };
    let survey = |address| {
        let mut before: Note = read()?;
        let state = nvml.call::<MigState>(address, Call::Inspect, within);
        host.note_answer(
            "nvml-mig",
            || serde_json::json!({"bus_id": address.to_string(), "state": state.as_ref().ok()}),
        );
        let mut note = read()?;
        let is_changed = before.has_mig() || note.has_mig();
        let unknown = |cause| Unknown { cause, is_changed };
        let state =
            state.map_err(|cause| unknown(format!("cannot read its MIG state: {cause}")))?;
        let epoch = epoch(host).map_err(unknown)?;
        before.settle(&state, &epoch);
        note.settle(&state, &epoch);
        let ours = before.made.iter().chain(&note.made).map(|made| made.spot.clone()).collect();
        Ok(Survey { is_mode_ours: before.set_mode || note.set_mode, state, note, ours })
    };
    whole.address.map(survey)
}
