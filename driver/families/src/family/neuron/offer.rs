//! Whether a chip is offered whole, as its cores, or both. Its cores are always there, so nothing
//! is made or undone for a claim.

use polydra_model::{Context, Device, Discovery, PartitionPolicy, Problem, is_of_family};

use super::chip::NAME;
use super::cores::{self, Core};
use super::models::{self, Wiring};
use super::settings::Resource;
use super::vendor;
use crate::common::listing;

pub struct Offer {
    /// The chip's number, and how many the host has.
    pub place: (usize, usize),
    pub wiring: Wiring,
    /// The number of logical cores that the host's setting gives the chip.
    pub count: Result<usize, String>,
}

impl Offer {
    pub fn add(
        self,
        chip: Device,
        resource: Option<Resource>,
        context: &Context,
        found: &mut Discovery,
    ) {
        let mut chip = Device { listing: listing::of(vendor::CHIPS, self.place.0), ..chip };
        let only_cores = resource == Some(Resource::Cores);
        let refusal = match context.partitioning_of(&chip) {
            None => None,
            Some(PartitionPolicy::Layout(_)) => Some(
                "it takes no layout; the valid choice is onDemand: true, or \
                 settings.neuron.resource: neuroncore for cores alone"
                    .into(),
            ),
            Some(PartitionPolicy::OnDemand) if only_cores => Some(
                "it is offered as its cores alone; for whole chips beside them, remove \
                 settings.neuron.resource: neuroncore"
                    .into(),
            ),
            Some(PartitionPolicy::OnDemand) => match self.on_demand(&mut chip, context) {
                Ok(cores) => {
                    found.on_demand.extend(cores);
                    None
                }
                Err(cause) => Some(format!("its cores are not offered: {cause}")),
            },
        };
        found.problems.extend(refusal.map(|refusal| Problem::of_device(&chip, refusal)));
        match self.count {
            _ if !only_cores => found.add(chip),
            Ok(count) => {
                let cores = cores::split(&chip, self.place, count, self.wiring);
                cores.into_iter().for_each(|core| found.add(core));
            }
            Err(cause) => found.withhold(&chip, cause),
        }
    }

    /// The chip's cores as partitions on demand. Each takes one slot, and the chip takes them all.
    fn on_demand(&self, chip: &mut Device, context: &Context) -> Result<Vec<Device>, String> {
        let count = held_count(chip, context).map_or_else(|| self.count.clone(), Ok)?;
        let mut cores = cores::split(chip, self.place, count, self.wiring);
        for (place, core) in cores.iter_mut().enumerate() {
            core.slots.insert(format!("core-{place}"));
            chip.slots.extend(core.slots.clone());
            // Chips 4 to 7 are another group than cores 4 to 7.
            for (_, group) in core.groups.iter_mut().filter(|(name, _)| name.starts_with("group")) {
                *group = group.replacen('-', "-core-", 1);
            }
        }
        Ok(cores)
    }
}

/// The number of cores per chip that a held core implies. While any core is held, all keep its
/// size, because cores of two sizes would overlap unseen.
fn held_count(chip: &Device, context: &Context) -> Option<usize> {
    let physical = models::find(&chip.product)?.cores;
    let held = context.held.iter().filter(|name| is_of_family(name, NAME));
    let mut counts = held.filter_map(|name| Some(Core::named(name)?.per_chip));
    counts.find(|count| [physical, physical / 2].contains(count))
}
