//! The settings that a claim or a class gives its devices.

use std::collections::BTreeMap;

use crate::device::Device;
use crate::edits::Edits;
use crate::error::{HostError, Unsupported};
use crate::host::Host;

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

    /// The device nodes and [mounts](crate::Files::mounts) that these settings add to a container.
    /// The caller treats the settings as for [`Self::settings_env`].
    fn settings_edits(&self, _host: &Host, _settings: &ClaimSettings) -> Result<Edits, HostError> {
        Ok(Edits::default())
    }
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
    /// Whether only a DeviceClass may give it, because it exposes more of the host to a tenant.
    pub is_for_admins: bool,
}

/// The values of one family's [`ClaimSetting`]s, by name.
pub type ClaimSettings = BTreeMap<String, String>;
