//! The field `serveRdma`, which says which containers get the RDMA NICs near their devices.

use crate::field_error::FieldError;

/// Which containers a node gives its RDMA NICs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ServeRdma {
    /// None, and the config does not say so.
    #[default]
    Unset,
    /// None.
    Never,
    /// Those whose claim or class asks for RDMA.
    OnRequest,
    /// All that have a device.
    Always,
}

impl ServeRdma {
    /// The field is read as text, because it takes a word as well as YAML's truth values.
    pub(crate) fn new(written: Option<&str>) -> Result<Self, FieldError> {
        let Some(written) = written else { return Ok(Self::Unset) };
        match written.to_ascii_lowercase().as_str() {
            "false" | "no" | "off" => Ok(Self::Never),
            "true" | "yes" | "on" => Ok(Self::OnRequest),
            "always" => Ok(Self::Always),
            _ => Err(FieldError::at(
                "serveRdma",
                format!("expected true, false or always, found {written:?}"),
            )),
        }
    }

    /// Whether a container that asks for RDMA gets its NICs.
    pub fn is_on(self) -> bool {
        matches!(self, Self::OnRequest | Self::Always)
    }
}
