//! What one tenant leaves in a device for the next.
//!
//! Where a driver is set not to clear memory, its family reports [`Signal::not_cleared`], and the
//! device is out of service. Where a driver clears only when asked, its family has [`Clearing`].

use crate::{Host, HostError, Reason, Signal};

/// The health code of a device that would show a tenant what the last one left. A node config that
/// ignores the code accepts that.
pub const NOT_CLEARED: &str = "memory-not-cleared";

/// The part of a family that clears a device before a new holder gets it.
pub trait Clearing {
    /// Clears the named partition, or a whole device with all of its partitions, and returns when
    /// that is done. It does nothing if the driver offers no way, or if the partition has yet to be
    /// made, since its whole device was then cleared for the first holder.
    ///
    /// The holder is stored only afterwards, so after a crash this is simply called again. It must
    /// therefore leave nothing to undo. It never runs twice at once for one physical device.
    fn clear(&self, host: &Host, device: &str) -> Result<(), HostError>;
}

impl Signal {
    /// The signal with the code [`NOT_CLEARED`]. `remedy` tells an admin how to turn clearing on.
    pub fn not_cleared(cause: &str, remedy: &str) -> Self {
        let detail = format!(
            "{cause}, so a tenant could read what the last one left; {remedy}, or on a node with \
             one tenant, ignore this code under health in the node config"
        );
        Self::fatal(Reason::Unusable, NOT_CLEARED, detail)
    }
}
