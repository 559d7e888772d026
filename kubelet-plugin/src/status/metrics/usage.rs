//! How many devices are in each state of usage.

use polydra_api::node_status::DeviceStatus;
use strum::{IntoStaticStr, VariantArray};

use super::page::{Page, labels};
use super::rows::Row;
use crate::status::devices::is_held;

/// The `state` label of `polydra_devices`. A device can be in several states at once.
#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
enum Usage {
    Installed,
    Allocatable,
    Requested,
    Active,
    Useful,
}

impl Usage {
    /// Whether the device is in this state, or `None` if that cannot be measured.
    fn includes(self, device: &DeviceStatus) -> Option<bool> {
        match self {
            Self::Installed => Some(true),
            Self::Allocatable => Some(device.is_allocatable()),
            Self::Requested => Some(is_held(device)),
            Self::Active => device.activity.active,
            Self::Useful => device.activity.useful,
        }
    }
}

/// Adds the number of devices in each state. A partitioned device counts as its partitions.
pub fn add_states(page: &mut Page, rows: &[Row]) {
    let is_partitioned =
        |whole: &Row| rows.iter().any(|row| row.is_part() && row.physical() == whole.name());
    let (mut known, mut unknown) = (Vec::new(), Vec::new());
    for row in rows.iter().filter(|row| !is_partitioned(row)) {
        for &state in Usage::VARIANTS {
            let labels = labels(&row.group, [("state", state.into())]);
            let is_included = state.includes(&row.status);
            if matches!(state, Usage::Active | Usage::Useful) {
                unknown.push((labels.clone(), is_included.is_none().into()));
            }
            known.extend(is_included.map(|is_included| (labels, is_included.into())));
        }
    }
    page.gauge("polydra_devices", "Devices that are known to be in a state of usage", known);
    page.gauge("polydra_devices_unknown", "Devices for which that state is not known", unknown);
}
