//! A device as the device-plugin API shows it.

/// The extended resource and the ID under which a device plugin offers a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    /// The extended resource, as `domain/name`.
    pub resource: String,
    /// The ID, which is unique within the resource and has at most 63 bytes. It may change at a
    /// reboot.
    pub id: String,
}
