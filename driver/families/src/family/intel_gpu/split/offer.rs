//! What to offer of a GPU that the config splits, or whose virtual functions we have enabled.

use polydra_model::pci::Function;
use polydra_model::{
    Context, Device, Discovery, Host, Interconnect, Listing, Memory, PartitionPolicy, Problem,
};

use super::Splitter;
use super::entry::{Entry, Made};
use super::sriov::{self, COUNT_FILE, PROFILE};
use crate::common::changes::{boot_id, read_entry};
use crate::common::lost_layouts::must_give_up;

const ON_DEMAND: &str = "no parts on demand: its virtual functions come and go together; use a \
                         fixed layout such as `layout: [vf, vf]`";

impl Splitter {
    /// Adds the GPU's problems and any layout that is due to `found`.
    ///
    /// Returns the functions of a [lost layout](crate::common::lost_layouts). The error says why it
    /// is not known whether there are any.
    pub fn follow(
        &self,
        host: &Host,
        context: &Context,
        (whole, function): (&Device, &Function),
        found: &mut Discovery,
    ) -> Result<Vec<Device>, String> {
        let rule = context.partitioning_of(whole);
        let entry = context.journal.as_ref().map(|journal| read_entry(journal, &whole.name));
        let entry: Option<Entry> = entry.transpose()?.flatten();
        if rule.is_none() && entry.is_none() {
            self.changes.refusal(&whole.name, None);
            return Ok(Vec::new());
        }
        let (mut entry, count) = (entry.unwrap_or_default(), sriov::count(function)?);
        let is_lost = count == 0 && !entry.functions.is_empty();
        if is_lost && must_give_up(context, &whole.name, |name| name == whole.name) {
            found.layouts_due.insert(whole.name.clone(), Vec::new());
            entry = Entry::default();
        }
        let laid_out = entry.laid_out(count, &boot_id(host)?);
        let due = match rule {
            Some(PartitionPolicy::OnDemand) => Err(ON_DEMAND.into()),
            None if laid_out.is_none() => Ok(None),
            None => self.due(whole, function, &[], (count, laid_out)),
            Some(PartitionPolicy::Layout(layout)) => {
                self.due(whole, function, &layout, (count, laid_out))
            }
        };
        match due {
            Ok(due) => found.layouts_due.extend(due.map(|layout| (whole.name.clone(), layout))),
            Err(refusal) => found.problems.push(Problem::of_device(whole, refusal)),
        }
        // While the GPU has no function, a holder of one can only be waiting for it.
        if laid_out == Some(0) {
            let wanted = found.layouts_due.get(&whole.name).map_or(0, Vec::len);
            let name = |index: usize| whole.part(PROFILE, &index.to_string()).name;
            found.passed_over.extend((0..wanted).map(name));
        }
        let lost = entry.functions.iter().filter(|_| count == 0 && entry.next.is_none());
        let parts = lost.enumerate().map(|(index, made)| describe(whole, index, made));
        let fault = self.changes.failures.fault(&whole.name);
        Ok(parts
            .map(|part| Device { fault: part.fault.clone().or(fault.clone()), ..part })
            .collect())
    }

    /// The layout, unless the GPU has it already.
    fn due(
        &self,
        whole: &Device,
        function: &Function,
        layout: &[String],
        (count, laid_out): (usize, Option<usize>),
    ) -> Result<Option<Vec<String>>, String> {
        let wanted = sriov::count_for(function, layout);
        let attempt = wanted.as_ref().ok().map(usize::to_string);
        let refusal = self.changes.refusal(&whole.name, attempt.as_deref());
        let cause = match (wanted, refusal) {
            (Ok(wanted), _) if wanted == laid_out.unwrap_or(count) => return Ok(None),
            (Err(cause), _) | (_, Some(cause)) => cause,
            _ if laid_out.is_some() => return Ok(Some(layout.to_vec())),
            _ => format!(
                "someone else has enabled {count} virtual functions; write 0 to its {COUNT_FILE}"
            ),
        };
        Err(format!("its layout is not applied: {cause}"))
    }
}

fn describe(whole: &Device, index: usize, made: &Made) -> Device {
    let listing = whole.listing.clone().zip(made.listed_as.clone());
    let mut part = Device {
        id: made.address.clone(),
        address: made.address.parse().ok(),
        memory: Memory::on_board(made.memory_bytes, None),
        listing: listing.map(|(listing, id)| Listing { id, ..listing }),
        ..whole.part(PROFILE, &index.to_string())
    };
    if part.island.take().is_some() {
        part.interconnect = Interconnect::Pcie;
    }
    part
}
