//! A chip's logical cores as devices of their own. They all have the chip's one node, and a
//! variable tells the runtime which to use.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::ops::Range;

use polydra_model::host::{field, read_fact};
use polydra_model::{ClaimSetting, ClaimSettings, Device, Host, Memory, physical_name};

use super::models::{self, Wiring};
use super::vendor;
use crate::common::{comma_list, listing};

const SHAPE: &str = "core";
const PAIRING: &str = "/opt/aws/neuron/logical_nc_config";
const SIZE_VARIABLE: &str = "NEURON_LOGICAL_NC_CONFIG";

/// How many physical cores make a logical one. It is a matter of the process, not of the chip.
pub const SIZE: ClaimSetting = ClaimSetting {
    name: "logicalCoreSize",
    values: &["1", "2"],
    is_device_wide: false,
    is_for_admins: false,
};

/// The size of a logical core that a host asks for, if it asks for one, or why that is not known.
#[derive(Clone)]
pub struct HostSize(Result<Option<usize>, String>);

impl Default for HostSize {
    fn default() -> Self {
        Self(Ok(None))
    }
}

impl HostSize {
    /// AWS's recipe writes the variable's assignment to the file. The bare number is taken too.
    pub fn read(host: &Host) -> Self {
        let text = match host.resolve(PAIRING).and_then(|path| read_fact(&host.path(path))) {
            Ok(Some(text)) => text,
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Self(Err(format!("cannot read {PAIRING}: {error}")));
            }
            Ok(None) | Err(_) => return Self::default(),
        };
        let text = text.trim_start_matches('\u{feff}');
        Self(match field(text, SIZE_VARIABLE, '=').unwrap_or(text) {
            "1" => Ok(Some(1)),
            "2" => Ok(Some(2)),
            _ => Err(format!("{PAIRING} must hold 1 or 2, as in {SIZE_VARIABLE}=1")),
        })
    }

    /// Why the host's size cannot be read, if that matters to this chip.
    pub fn fault_for(&self, chip: &Device) -> Option<&String> {
        self.0.as_ref().err().filter(|_| can_pair(chip))
    }
}

/// How many logical cores a chip of this product has on this host.
pub fn per_chip(size: &HostSize, product: &str) -> Result<usize, String> {
    let model = models::find(product).ok_or("its number of cores is not known")?;
    if !model.pairs_cores {
        return Ok(model.cores);
    }
    Ok(model.cores / size.0.clone()?.unwrap_or(2))
}

/// The cores of chip `number`, on a host with `size` chips. Their names say how many cores the chip
/// has, because the same place means other hardware once that count changes.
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
    /// The core that a device is, or `None` for a whole chip.
    pub fn of(device: &Device) -> Option<Self> {
        Self::named(&device.name)
    }

    pub fn named(name: &str) -> Option<Self> {
        let suffix = name.strip_prefix(physical_name(name))?.strip_prefix("--core-")?;
        let (place, count) = suffix.split_once("of")?;
        let core = Self { place: place.parse().ok()?, per_chip: count.parse().ok()? };
        (core.place < core.per_chip).then_some(core)
    }

    /// The physical cores that make it up, on a chip with `on_chip` of them.
    pub fn physical(self, on_chip: usize) -> Range<usize> {
        let size = on_chip / self.per_chip;
        self.place * size..(self.place + 1) * size
    }

    /// Its index among all of the host's cores, given its chip's number.
    pub fn index(self, chip: usize) -> usize {
        chip * self.per_chip + self.place
    }
}

/// The index of each core of these devices, in order, given their chips' numbers. Beside a single
/// core, a whole chip stands for all of its own, or the runtime would not use them.
pub fn indexes(devices: &[(&Device, usize)]) -> Vec<usize> {
    let Some(Core { per_chip, .. }) = devices.iter().find_map(|(device, _)| Core::of(device))
    else {
        return Vec::new();
    };
    let of_device = |(device, chip): &(&Device, usize)| {
        let places = Core::of(device).map_or(0..per_chip, |core| core.place..core.place + 1);
        places.start + chip * per_chip..places.end + chip * per_chip
    };
    Vec::from_iter(BTreeSet::from_iter(devices.iter().flat_map(of_device)))
}

/// The variables for the cores with these indexes, which are in order. `sample` is one of them.
pub fn env(sample: &Device, indexes: &[usize]) -> BTreeMap<String, String> {
    // Older runtimes take a range and no list.
    let visible = match indexes {
        [first, .., last] if is_run(indexes) => format!("{first}-{last}"),
        _ => comma_list(indexes),
    };
    // The indexes hold only while the runtime pairs cores as we counted them.
    let pairing = size_of(sample).map(|size| (SIZE_VARIABLE.into(), size));
    pairing.into_iter().chain([("NEURON_RT_VISIBLE_CORES".into(), visible)]).collect()
}

/// The variable that sets the size of a logical core.
///
/// A claim for whole chips may choose the size, and otherwise gets the host's. A single core must
/// keep its own size, because under another its index would mean a neighbour's core.
pub fn size_env(
    device: &Device,
    settings: &ClaimSettings,
    of_host: &HostSize,
) -> Result<BTreeMap<String, String>, String> {
    let Some(asked) = settings.get(SIZE.name) else {
        let is_free_to_choose = can_pair(device) && Core::of(device).is_none();
        let size = if is_free_to_choose { of_host.0.clone()? } else { None };
        return Ok(size.map(|size| (SIZE_VARIABLE.into(), size.to_string())).into_iter().collect());
    };
    let refuse = |cause: String| Err(format!("{} is {asked}, but {cause}", SIZE.name));
    match (can_pair(device), size_of(device)) {
        (false, _) if asked == "1" => Ok(BTreeMap::new()),
        (false, _) => {
            refuse(format!("{} cores do not work in pairs; only 1 is valid", device.product))
        }
        (true, Some(core_size)) if core_size != *asked => refuse(format!(
            "this node's single cores have size {core_size}; ask for that, or for whole chips"
        )),
        (true, _) => Ok([(SIZE_VARIABLE.into(), asked.clone())].into()),
    }
}

/// Refuses single cores beside a whole chip that can pair its cores. A container has one core size,
/// so the chip's choice would renumber the other cores.
pub fn refuse_mix(devices: &[&Device]) -> Option<String> {
    let chip = devices.iter().find(|device| Core::of(device).is_none() && can_pair(device))?;
    devices.iter().any(|device| Core::of(device).is_some()).then(|| {
        format!(
            "a claim takes whole {} chips or single cores, not both: select on \
             polydra.dev/partition, which is \"\" or \"{SHAPE}\"",
            chip.product
        )
    })
}

fn can_pair(device: &Device) -> bool {
    models::find(&device.product).is_some_and(|model| model.pairs_cores)
}

/// The number of physical cores in a core that could be a pair. It is `None` for any other device.
fn size_of(device: &Device) -> Option<String> {
    let model = models::find(&device.product).filter(|model| model.pairs_cores)?;
    Some(Core::of(device)?.physical(model.cores).len().to_string())
}

/// Why the runtime would reject cores with these indexes, which are in order.
pub fn refuse(indexes: &[usize]) -> Option<String> {
    (!is_run(indexes)).then(|| {
        format!(
            "the Neuron runtime needs consecutive cores, and {} are not: match on \
             polydra.dev/group2, group4 or group8",
            comma_list(indexes)
        )
    })
}

fn is_run(indexes: &[usize]) -> bool {
    indexes.windows(2).all(|pair| matches!(pair, [one, next] if one + 1 == *next))
}
