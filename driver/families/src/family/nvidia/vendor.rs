//! The family's section of the node config, and the resource names that NVIDIA's plugin would give.

use std::collections::BTreeSet;

use polydra_model::{Discovery, Problem};
use serde::Deserialize;

use super::gpudirect::{GDRCOPY, NodeChoices, STORAGE};
use super::mig_parted::MigPartedConfig;
use super::plugin_config::{MigStrategy, PluginConfig};
use crate::common::listing;
use crate::family::cuda::vendor::GPU;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    mig_strategy: Option<MigStrategy>,
    device_plugin_config: Option<PluginConfig>,
    pub(super) mig_parted_config: Option<MigPartedConfig>,
    gdrcopy: Option<bool>,
    gds: Option<bool>,
    imex: Option<bool>,
}

impl Settings {
    pub fn mig_strategy(&self) -> MigStrategy {
        self.chosen_mig_strategy().unwrap_or_default()
    }

    /// The strategy that the config states, if any. Our own setting wins over the plugin's config,
    /// as the plugin's flag does over its file.
    pub fn chosen_mig_strategy(&self) -> Option<MigStrategy> {
        let of_plugin = self.device_plugin_config.as_ref().and_then(|config| config.mig_strategy);
        self.mig_strategy.or(of_plugin)
    }

    /// Our own settings win over the plugin's config. A `false` there says nothing, because the GPU
    /// Operator overrides it with the plugin's variables.
    pub(super) fn gpudirect(&self) -> NodeChoices {
        let of_plugin = self.device_plugin_config.as_ref();
        let has = |flag: fn(&PluginConfig) -> bool| of_plugin.is_some_and(flag).then_some(true);
        let choices = [
            (GDRCOPY.name, self.gdrcopy.or(has(|config| config.gives_gdrcopy))),
            (STORAGE.name, self.gds.or(has(|config| config.gives_gds))),
        ];
        choices.into_iter().filter_map(|(name, choice)| Some((name, choice?))).collect()
    }

    pub(super) fn gives_channels(&self) -> bool {
        self.imex.unwrap_or(true)
    }

    pub fn plugin_config(self) -> PluginConfig {
        self.device_plugin_config.unwrap_or_default()
    }
}

/// Gives each device its listing.
pub fn list(found: &mut Discovery, strategy: MigStrategy) {
    let shapes: BTreeSet<_> = found.devices.iter().map(|device| &device.partition).collect();
    let is_uniform = shapes.len() <= 1;
    if strategy == MigStrategy::Single && !is_uniform {
        found.problems.push(Problem::of_family(
            "MIG instances have no resource name, since migStrategy single needs one profile on \
             every GPU; set settings.nvidia.migStrategy to mixed",
        ));
    }
    for device in &mut found.devices {
        let resource = match strategy {
            _ if device.parent.is_none() => GPU.into(),
            MigStrategy::Mixed => format!("nvidia.com/mig-{}", device.partition.replace('+', ".")),
            MigStrategy::Single if is_uniform => GPU.into(),
            MigStrategy::Single | MigStrategy::None => continue,
        };
        device.listing = listing::of(&resource, &device.id);
    }
}
