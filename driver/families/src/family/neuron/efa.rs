//! Which EFA NICs serve which chips. The pairing is fixed for each instance type, and the IDs must
//! equal those that the network driver puts on the NICs.

use std::collections::BTreeSet;

use polydra_model::pci::{self, Address};
use polydra_model::{Device, Host};

use crate::common::{comma_list, names};

pub const ATTRIBUTES: [&str; 4] = [
    "resource.aws.com/devicegroup1_id",
    "resource.aws.com/devicegroup4_id",
    "resource.aws.com/devicegroup8_id",
    "resource.aws.com/devicegroup16_id",
];
const GROUP_SIZES: [usize; 4] = [1, 4, 8, 16];

/// The instance family whose wiring this one has.
fn wired_like(instance_family: &str) -> &str {
    match instance_family {
        "trn2e" | "trn2u" => "trn2",
        "trn3n" | "trn3-dev0" | "trn3-dev1" | "trn3s-es" => "trn3",
        "trn3pd98" | "trn3s" => "trn3p",
        other => other,
    }
}

/// The NIC of each chip, with the bus in the high byte and the slot in the low.
fn nics(instance_family: &str) -> &'static [u16] {
    match wired_like(instance_family) {
        "trn1" => &[
            0x101a, 0x101a, 0xa01a, 0xa01a, 0x2019, 0x2019, 0x9019, 0x9019, 0x201a, 0x201a, 0x901a,
            0x901a, 0x1019, 0x1019, 0xa019, 0xa019,
        ],
        "trn1n" => &[
            0x1017, 0x101a, 0xa017, 0xa01a, 0x2019, 0x2018, 0x9019, 0x9018, 0x2017, 0x201a, 0x9017,
            0x901a, 0x1019, 0x1018, 0xa019, 0xa018,
        ],
        "trn2" => &[
            0xc900, 0xb400, 0xb300, 0xca00, 0x6c00, 0x5700, 0x5600, 0x6d00, 0x9800, 0x8300, 0x8200,
            0x9900, 0xf500, 0xe000, 0xdf00, 0xf600,
        ],
        "trn3" => &[
            0xa900, 0xa800, 0xbf00, 0xbe00, 0xd500, 0xd400, 0xeb00, 0xea00, 0x4c00, 0x4b00, 0x6200,
            0x6100, 0x7800, 0x7700, 0x8e00, 0x8d00,
        ],
        "trn3p" => &[
            0xbe00, 0xa900, 0xa800, 0xbf00, 0x6100, 0x4c00, 0x4b00, 0x6200, 0x8d00, 0x7800, 0x7700,
            0x8e00, 0xea00, 0xd500, 0xd400, 0xeb00,
        ],
        "trn3en" => &[0x5000, 0x5800, 0x4800, 0x6100],
        _ => &[],
    }
}

/// Gives chip `number` the IDs of its NICs. The tables describe only the largest size of each
/// instance type, so a host of another `size` gets none.
pub fn pair(host: &Host, instance_type: &str, (number, size): (usize, usize), device: &mut Device) {
    let table = nics(instance_type.trim_start_matches("ml.").split('.').next().unwrap_or_default());
    let address = |nic: &u16| {
        let [bus, device] = nic.to_be_bytes();
        Address { domain: 0, bus, device, function: 0 }
    };
    let Some(nic_address) = table.get(number).filter(|_| table.len() == size).map(address) else {
        return;
    };
    device.locality.near_rdma_nic = pci::function(host, nic_address).is_some();
    device.locality.paired_nic = Some(nic_address);
    for (attribute, group) in ATTRIBUTES.into_iter().zip(GROUP_SIZES) {
        let members: BTreeSet<_> =
            table.iter().skip(number - number % group).take(group).map(address).collect();
        let id = if group == 1 {
            nic_address.to_string()
        } else {
            names::short_hash(&comma_list(members))
        };
        device.groups.insert(attribute, id);
    }
}
