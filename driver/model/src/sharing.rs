//! A family's say in how its devices are shared between claims.

use std::collections::BTreeMap;

use crate::device::Device;
use crate::discovery::Discovery;
use crate::edits::Edits;
use crate::error::{HostError, Unsupported};
use crate::host::Host;
use crate::limits::{Limit, WantedLimits};
use crate::memory_limits::MemoryLimits;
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

    /// The limits that go with [`default_policy`](Self::default_policy).
    fn default_limits(&self, _device: &Device) -> WantedLimits {
        WantedLimits::default()
    }

    /// Adjusts the listings, labels and health signals that depend on [`Device::sharing`].
    fn on_shared(&self, _found: &mut Discovery) {}

    /// The vendor's or the frameworks' variables that hold a container to its share.
    fn share_env(&self, _device: &Device, _share: &Share) -> BTreeMap<String, String> {
        BTreeMap::new()
    }

    /// `None` if no device of the family [`can_limit_memory`](Device::can_limit_memory).
    fn memory_limits(&self) -> Option<&dyn MemoryLimits> {
        None
    }

    /// How firmly each of this many equal shares can be held to its part of the device's compute
    /// units, or why that cannot be done.
    ///
    /// If the limit [needs that](Limit::needs_set_up), the family sets the device up in
    /// [`Partitioning::arrange`](crate::Partitioning::arrange).
    fn compute_limit(&self, _device: &Device, _shares: u32) -> Result<Limit, Unsupported> {
        Err(Unsupported::new(NO_COMPUTE_LIMIT))
    }

    /// The limit on memory that comes with a limit on compute, where the driver has none. It is
    /// [`compute_edits`](Self::compute_edits) that gives it to a container.
    fn memory_limit_with_compute(&self) -> Limit {
        Limit::None
    }

    /// What holds a container to its shares of compute. `held` has all of the family's devices of
    /// one request, and at least one of their shares has a limit on compute. Such a share is
    /// always a replica. Only the variables, mounts and services of the result are used.
    fn compute_edits(&self, _host: &Host, _held: &[HeldShares]) -> Result<Edits, HostError> {
        Err(HostError::new(NO_COMPUTE_LIMIT))
    }
}

const NO_COMPUTE_LIMIT: &str = "its driver has no limit on compute";

/// What one request has of one device.
#[derive(Clone, Debug)]
pub struct HeldShares<'a> {
    /// The device.
    pub device: &'a Device,
    /// The request's shares of it. There are none if the request has the whole device.
    pub shares: Vec<&'a Share>,
}
