//! What a device says of [passthrough](crate::vfio).

/// Whether a claim can have a device passed through.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Passthrough {
    /// It cannot.
    #[default]
    No,
    /// It can, and other claims get the device with its own driver.
    OnRequest,
    /// An admin has bound the device to VFIO, so no claim can have it in another way.
    Only,
    /// The agent has taken the device from its own driver, and has yet to give it back.
    Lent,
}

impl Passthrough {
    /// Whether a new claim may ask for it. This is the attribute `passthrough`.
    pub fn is_offered(self) -> bool {
        matches!(self, Self::OnRequest | Self::Only)
    }

    /// Whether the device's own driver does not have it, so that its family knows nothing of it.
    pub fn is_away(self) -> bool {
        matches!(self, Self::Only | Self::Lent)
    }
}
