//! What to offer of a GPU that the config splits, or that we have switched.

use std::collections::BTreeSet;

use polydra_model::{Context, Device, Discovery, Host, PartitionPolicy, Problem};

use super::entry::Entry;
use super::modes::{Choices, Mode, switches_gpus_singly};
use super::{Splitter, parts};
use crate::common::changes::read_entry;
use crate::common::lost_layouts::must_give_up;
use crate::family::amd::gpu::Gpu;

const NO_MODES: &str = "its driver offers no compute modes for it; only an MI300 or later has \
                        them, and not in a virtual machine with a virtual function";
const OLD_DRIVER: &str = "no parts on demand: this driver cannot switch one GPU while others are \
                          in use; use Linux 6.17 or AMD's driver 6.16, or a fixed layout such as \
                          `layout: [cpx]`";
/// The driver has room for no more partitions than this.
const MOST_DIES: u64 = 8;

pub enum Form {
    /// The whole GPU, or the partitions that it has now.
    AsItStands,
    /// The partitions of a [lost layout](crate::common::lost_layouts).
    Lost(Vec<Device>),
    /// The whole GPU with these slots, and these partitions, whichever mode it is in now.
    OnDemand { slots: BTreeSet<String>, parts: Vec<Device>, only_in_parts: bool },
    /// Nothing, because it is not known whether we have switched it.
    Unknown(String),
}

/// What is known of one GPU.
struct Subject<'a> {
    whole: &'a Device,
    choices: Choices,
    current: Mode,
    dies: Option<u64>,
    entry: Option<Entry>,
}

impl Splitter {
    /// Decides what to offer, and adds the GPU's problems and any layout that is due to `found`.
    pub fn form_of(
        &self,
        host: &Host,
        context: &Context,
        (whole, gpu): (&Device, &Gpu),
        found: &mut Discovery,
    ) -> Form {
        let was_on_demand = self.on_demand.lock().remove(&whole.name);
        let rule = context.partitioning_of(whole);
        if !matches!(rule, Some(PartitionPolicy::Layout(_))) {
            self.changes.refusal(&whole.name, None);
        }
        let entry = context.journal.as_ref().map(|journal| read_entry(journal, &whole.name));
        let entry: Option<Entry> = match entry.transpose() {
            Ok(entry) => entry.flatten(),
            Err(cause) => return Form::Unknown(cause),
        };
        let Some(function) = gpu.function.as_ref().filter(|_| rule.is_some() || entry.is_some())
        else {
            return Form::AsItStands;
        };
        let choices = match Choices::of(function) {
            Ok(choices) if !choices.modes.is_empty() => choices,
            Err(cause) if entry.is_some() => return Form::Unknown(cause),
            unusable => {
                let cause = unusable.err().unwrap_or(NO_MODES.into());
                found.problems.push(Problem::of_device(whole, format!("not partitioned: {cause}")));
                return Form::AsItStands;
            }
        };
        let current = gpu.partition_mode().and_then(Mode::named).unwrap_or(Mode::Spx);
        let entry = entry.map(|entry| entry.settled(current));
        let is_given_up = entry.is_some_and(|entry| entry.has_lost_layout(current))
            && must_give_up(context, &whole.name, |name| Mode::of_device(name) == current);
        if is_given_up {
            found.layouts_due.insert(whole.name.clone(), Vec::new());
        }
        let entry = entry.filter(|_| !is_given_up);
        let dies = gpu.dies().filter(|dies| (1..=MOST_DIES).contains(dies));
        let subject = Subject { whole, choices, current, dies, entry };
        let on_demand = self.follow(host, &subject, rule, found).unwrap_or_else(|refusal| {
            found.problems.push(Problem::of_device(whole, refusal));
            was_on_demand && subject.entry().follows_holders()
        });
        self.on_demand.lock().extend(on_demand.then(|| whole.name.clone()));
        match dies {
            Some(dies) => subject.form(dies, on_demand, &context.held),
            None => Form::AsItStands,
        }
    }

    /// Records the layout that is due, if any. Returns whether partitions are offered on demand.
    fn follow(
        &self,
        host: &Host,
        subject: &Subject,
        rule: Option<PartitionPolicy>,
        found: &mut Discovery,
    ) -> Result<bool, String> {
        let (Subject { whole, choices, current, .. }, entry) = (subject, subject.entry());
        let Some(PartitionPolicy::Layout(layout)) = rule else {
            if entry.layout.is_some() {
                found.layouts_due.insert(whole.name.clone(), Vec::new());
            }
            return match rule.filter(|_| entry.layout.is_none()) {
                None => Ok(false),
                Some(_) if entry.before != Mode::Spx => Err(format!(
                    "no parts on demand: someone else has put it in the mode {current}; switch it \
                     to spx, which needs the memory mode nps1, or use a fixed layout"
                )),
                Some(_) if !switches_gpus_singly(host) => Err(OLD_DRIVER.into()),
                Some(_) => Ok(true),
            };
        };
        let not_applied = |cause| format!("its layout is not applied: {cause}");
        let chosen = choices.choose(&layout);
        let attempt = chosen.as_ref().ok().map(|mode| choices.attempt(*mode));
        if let Some(cause) = self.changes.refusal(&whole.name, attempt.as_deref()) {
            return Err(not_applied(cause));
        }
        let wanted = chosen.map_err(not_applied)?;
        // A mode that the GPU has already is recorded too, so that it is restored after a reboot.
        let stays_whole = subject.entry.is_none() && [wanted, *current] == [Mode::Spx; 2];
        if entry.layout != Some(wanted) && !stays_whole {
            found.layouts_due.insert(whole.name.clone(), layout);
            // Whoever holds a partition of the wanted mode keeps it.
            let parts = subject.dies.map(|dies| parts::of_mode(whole, choices, wanted, dies));
            found.passed_over.extend(parts.into_iter().flatten().map(|part| part.name));
        }
        Ok(false)
    }
}

impl Subject<'_> {
    /// The GPU's entry, or the one that it would get.
    fn entry(&self) -> Entry {
        self.entry.unwrap_or(Entry::new(self.current))
    }

    fn form(&self, dies: u64, on_demand: bool, held: &BTreeSet<String>) -> Form {
        let (Self { whole, choices, current, .. }, at_rest) = (self, self.entry().at_rest());
        if !choices.modes.contains(&at_rest) || (at_rest != Mode::Spx && at_rest == *current) {
            return Form::AsItStands;
        }
        if at_rest != Mode::Spx {
            return Form::Lost(parts::of_mode(whole, choices, at_rest, dies));
        }
        // The partitions that claims hold stay on offer even when no rule asks for them.
        let (slots, mut parts) = parts::on_demand(whole, choices, dies);
        parts.retain(|part| on_demand || held.contains(&part.name));
        let slots = if parts.is_empty() { BTreeSet::new() } else { slots };
        Form::OnDemand { only_in_parts: !on_demand && !parts.is_empty(), slots, parts }
    }
}
