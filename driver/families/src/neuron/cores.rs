//! A chip's logical cores as devices of their own. They all have the chip's one node, and a
//! variable tells the runtime which to use.

use std::collections::BTreeMap;

use polydra_model::host::fact;
use polydra_model::{Device, Host, Memory, physical_name};

use super::models::{self, Wiring};
use super::vendor;
use crate::common::{comma_list, listing};

const SHAPE: &str = "core";
const PAIRING: &str = "/opt/aws/neuron/logical_nc_config";

/// How many logical cores a chip of this product has on this host.
pub fn per_chip(host: &Host, product: &str) -> Result<usize, String> {
    let model = models::find(product).ok_or("its number of cores is not known")?;
    if !model.pairs_cores {
        return Ok(model.cores);
    }
    match host.resolve(PAIRING).ok().and_then(|path| fact(&host.path(path))).as_deref() {
        Some("1") => Ok(model.cores),
        Some("2") | None => Ok(model.cores / 2),
        Some(_) => Err(format!("{PAIRING} must hold 1 or 2")),
    }
}

/// The cores of chip `number` among `size`. Their names say how many the chip has, since the same
/// place means other hardware once that changes.
pub fn split(
    chip: &Device,
    (number, size): (usize, usize),
    count: usize,
    wiring: Wiring,
) -> Vec<Device> {
    let is_legal =
        |cores: &usize| *cores <= count || wiring.group_sizes().contains(&(cores / count));
    let sizes: Vec<_> = [2, 4, 8].into_iter().filter(is_legal).collect();
    let gib = u32::try_from(count).ok().and_then(|count| chip.memory.sold_gib.checked_div(count));
    let core = |place| {
        let (mut core, index) =
            (chip.part(SHAPE, &format!("{place}of{count}")), number * count + place);
        core.memory = Memory::on_board(None, gib);
        core.listing = listing::of(vendor::CORES, index);
        core.groups.retain(|attribute, _| !attribute.starts_with("group"));
        core.join_groups(index, size * count, &sizes);
        core
    };
    (0..count).map(core).collect()
}

#[derive(Clone, Copy)]
pub struct Core {
    place: usize,
    pub per_chip: usize,
}

impl Core {
    /// `None` for a whole chip.
    pub fn of(device: &Device) -> Option<Self> {
        let suffix = device.name.strip_prefix(physical_name(&device.name))?;
        let (place, count) = suffix.rsplit_once('-')?.1.split_once("of")?;
        Some(Self { place: place.parse().ok()?, per_chip: count.parse().ok()? })
    }

    /// Among all of the host's, given its chip's number.
    pub fn index(self, chip: usize) -> usize {
        chip * self.per_chip + self.place
    }
}

/// For cores with these indexes, in order, of which `sample` is one.
pub fn env(sample: &Device, indexes: &[usize]) -> BTreeMap<String, String> {
    // Older runtimes take a range and no list.
    let visible = match indexes {
        [first, .., last] if is_run(indexes) => format!("{first}-{last}"),
        _ => comma_list(indexes),
    };
    // The indexes hold only while the runtime pairs cores as we counted them.
    let model = models::find(&sample.product).filter(|model| model.pairs_cores);
    let size = model
        .zip(Core::of(sample))
        .and_then(|(model, core)| model.cores.checked_div(core.per_chip));
    let pairing = size.map(|size| ("NEURON_LOGICAL_NC_CONFIG".into(), size.to_string()));
    pairing.into_iter().chain([("NEURON_RT_VISIBLE_CORES".into(), visible)]).collect()
}

/// Why the runtime would reject cores with these indexes, which are in order.
pub fn refuse(indexes: &[usize]) -> Option<String> {
    (!is_run(indexes)).then(|| {
        format!(
            "the Neuron runtime needs consecutive cores, and {} are not: match on polydra.dev/group2, group4 or group8",
            comma_list(indexes)
        )
    })
}

fn is_run(indexes: &[usize]) -> bool {
    indexes.windows(2).all(|pair| matches!(pair, [one, next] if one + 1 == *next))
}
