//! What holds a share of an AMD GPU to its size: `dmem` for memory, and a mask for compute units.

use std::collections::BTreeMap;
use std::ops::Range;

use polydra_model::{
    Device, Discovery, Edits, HeldShares, Host, HostError, Limit, MemoryLimits, Share, Sharing,
    Unsupported,
};

use super::kfd::Node;
use crate::common::Shared;
use crate::common::dmem::{self, Dmem};
use crate::common::sharing::FrameworkLimits;

const MASK_VARIABLE: &str = "HSA_CU_MASK";

/// The compute units of one KFD node.
#[derive(Clone, Copy)]
struct ComputeUnits {
    /// The node's number. ROCm numbers the GPUs that it can open in the order of these.
    node: u64,
    count: u64,
    /// A mask is made of whole groups of this many units. The driver deals a mask's bits out to the
    /// dies in turn, and each die needs a unit. From gfx10, units also come in pairs.
    group: u64,
}

impl ComputeUnits {
    fn of(node: &Node) -> Option<Self> {
        let has_pairs = node.architecture.as_ref()?.len() > "gfx942".len();
        let group = node.dies.unwrap_or(1).checked_mul(if has_pairs { 2 } else { 1 })?;
        Some(Self { node: node.number?, count: node.compute_units?, group })
    }

    fn groups(self) -> u64 {
        self.count / self.group
    }

    /// The units of one replica. The ranges of a device's replicas cover it and do not overlap.
    fn range(self, share: &Share) -> Option<Range<u64>> {
        let start = |index: u64| {
            self.groups().checked_mul(index)?.checked_div(share.total)?.checked_mul(self.group)
        };
        let index = u64::from(share.replica?);
        Some(start(index)?..start(index + 1)?).filter(|range| !range.is_empty())
    }
}

#[derive(Default)]
pub struct Shares {
    /// The compute units of each device of the last discovery that found any.
    units: Shared<BTreeMap<String, ComputeUnits>>,
}

impl Shares {
    /// Says which devices can have their memory limited, and remembers their compute units.
    pub fn examine(&self, host: &Host, found: &mut Discovery, nodes: &BTreeMap<String, &Node>) {
        for device in &mut found.devices {
            // The driver has one region for a whole GPU, so it cannot tell its partitions apart.
            device.can_limit_memory = device.parent.is_none()
                && device.kind == polydra_model::Kind::Gpu
                && dmem::can_limit(host, device);
        }
        let units = |(name, node): (&String, &&Node)| Some((name.clone(), ComputeUnits::of(node)?));
        if !nodes.is_empty() {
            *self.units.lock() = nodes.iter().filter_map(units).collect();
        }
    }
}

impl Sharing for Shares {
    /// The frameworks keep their variables under `dmem`, since ROCm still reports the whole GPU.
    fn share_env(&self, device: &Device, share: &Share) -> BTreeMap<String, String> {
        FrameworkLimits.share_env(device, share)
    }

    fn memory_limits(&self) -> Option<&dyn MemoryLimits> {
        Some(&Dmem)
    }

    fn compute_limit(&self, device: &Device, shares: u32) -> Result<Limit, Unsupported> {
        match self.units.lock().get(&device.name).map(|units| units.groups()) {
            Some(groups) if groups >= shares.into() => Ok(Limit::Advisory),
            Some(groups) => Err(Unsupported::new(format!(
                "its compute units are enough for {groups} shares at most"
            ))),
            None => Err(Unsupported::new("KFD does not say how many compute units it has")),
        }
    }

    fn compute_edits(&self, _: &Host, held: &[HeldShares]) -> Result<Edits, HostError> {
        let known = self.units.lock().clone();
        let unknown = || HostError::new("KFD does not say which compute units a share has");
        let mut in_order = BTreeMap::new();
        for HeldShares { device, shares } in held {
            let units = known.get(&device.name).ok_or_else(unknown)?;
            let limited = shares.iter().filter(|share| share.limits.compute != Limit::None);
            let ranges = limited.map(|share| units.range(share).ok_or_else(unknown));
            in_order.insert(units.node, ranges.collect::<Result<Vec<_>, _>>()?);
        }
        let mask = |(gpu, ranges): (usize, &Vec<Range<u64>>)| {
            let ranges = ranges.iter().map(|range| format!("{}-{}", range.start, range.end - 1));
            let ranges = Vec::from_iter(ranges).join(",");
            (!ranges.is_empty()).then(|| format!("{gpu}:{ranges}"))
        };
        let masks = Vec::from_iter(in_order.values().enumerate().filter_map(mask)).join(";");
        Ok(Edits { env: [(MASK_VARIABLE.into(), masks)].into(), ..Edits::default() })
    }
}
