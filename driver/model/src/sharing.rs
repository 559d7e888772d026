//! A family's say in how its devices are shared between claims.

use std::collections::BTreeMap;

use crate::device::Device;
use crate::discovery::Discovery;
use crate::error::Unsupported;
use crate::share::{Share, SharingPolicy};

/// The part of a family that limits sharing or takes part in it.
///
/// The node config decides which devices are shared, after each discovery. For each device the
/// caller takes the config's policy or else [`default_policy`](Self::default_policy), and asks
/// [`refuse_sharing`](Self::refuse_sharing). Then it calls [`on_shared`](Self::on_shared) once.
pub trait Sharing {
    /// Says why this device cannot be shared. Returns `None` if it can.
    fn refuse_sharing(&self, _device: &Device) -> Option<Unsupported> {
        None
    }

    /// The sharing that the family's section of the node config asks for. It applies to a device
    /// that no rule under `sharing` matches.
    fn default_policy(&self, _device: &Device) -> Option<SharingPolicy> {
        None
    }

    /// Adjusts the listings, labels and health signals that depend on [`Device::sharing`].
    fn on_shared(&self, _found: &mut Discovery) {}

    /// The vendor's or the frameworks' variables that hold a container to its share.
    fn share_env(&self, _device: &Device, _share: &Share) -> BTreeMap<String, String> {
        BTreeMap::new()
    }
}
