//! The settings that a claim or a class gives its devices.

use std::collections::BTreeMap;

use crate::device::Device;
use crate::error::Unsupported;

/// The part of a family that takes settings from claims.
pub trait Tuning {
    /// The settings that a `DeviceConfig` may give under `settings.FAMILY`.
    fn claim_settings(&self) -> &'static [ClaimSetting];

    /// The variables that carry these settings to a container, or why this device cannot have
    /// them. They win over those of [`Family::shared_edits`](crate::Family::shared_edits).
    ///
    /// The caller has checked each name and value against [`Self::claim_settings`]. It also calls
    /// this with no settings, so that the family can supply defaults.
    fn settings_env(
        &self,
        device: &Device,
        settings: &ClaimSettings,
    ) -> Result<BTreeMap<String, String>, Unsupported>;
}

/// One setting that a claim or a class may give.
#[derive(Clone, Copy, Debug)]
pub struct ClaimSetting {
    /// Its key under `settings.FAMILY`.
    pub name: &'static str,
    /// Every valid value.
    pub values: &'static [&'static str],
    /// Whether it changes the hardware, and so reaches every holder of the physical device. The
    /// family applies such a setting in [`Partitioning::arrange`](crate::Partitioning::arrange).
    pub is_device_wide: bool,
}

/// The values of one family's [`ClaimSetting`]s, by name.
pub type ClaimSettings = BTreeMap<String, String>;
