//! Chooses the RDMA NICs that come with a holder's devices.
//!
//! A NIC is not held: any number of containers can open its verbs node, each with queues of its
//! own. But a NIC that another driver serves is that driver's to give, so it is left alone.

use std::collections::BTreeMap;

use polydra_kubernetes::{ApiError, PublishedDevices};
use polydra_ledger::{Grant, Record};
use polydra_model::pci::{Address, RdmaNic};
use polydra_model::rdma::Nics;
use polydra_model::{DRIVER, Host};

use crate::state::inventory::Inventory;
use crate::state::node::NodeFacts;

/// Why a holder cannot have the NICs that it needs.
#[derive(Debug, thiserror::Error)]
pub enum NicError {
    #[error(
        "the claim needs RDMA, and this node gives no NICs; an admin can set serveRdma in its \
         config"
    )]
    NotServed,
    #[error("the claim needs RDMA, and no RDMA NIC is near device {0}")]
    NoneNear(String),
    #[error(
        "the claim needs RDMA, and the NICs near device {device} are served by {server}; ask that \
         for them, and leave rdma out of the DeviceConfig"
    )]
    LeftToOther { device: String, server: String },
    #[error(
        "cannot tell whether another driver serves the node's NICs: its ResourceSlices have not \
         been listed yet"
    )]
    SlicesUnknown,
    #[error("cannot tell whether the claim's class asks for RDMA: {0}")]
    Class(ApiError),
}

/// The other drivers that may serve a node's NICs.
pub struct OtherDrivers {
    /// A device plugin does not say which NICs it has, so its resource stands for all of them.
    resource: Option<String>,
    /// The DRA driver that publishes each PCI address.
    by_address: BTreeMap<Address, String>,
}

impl OtherDrivers {
    pub fn of(node: &NodeFacts, pools: &[PublishedDevices]) -> Self {
        let others = pools.iter().filter(|pool| pool.driver != DRIVER);
        let by_address = others
            .flat_map(|pool| pool.addresses.iter().map(|address| (*address, pool.driver.clone())));
        Self { resource: node.rdma_resource().cloned(), by_address: by_address.collect() }
    }

    fn server_of(&self, nic: &RdmaNic) -> Option<String> {
        let driver = self.by_address.get(&nic.address).map(|name| format!("the DRA driver {name}"));
        driver.or_else(|| Some(format!("the device plugin for {}", self.resource.as_ref()?)))
    }
}

/// Gives each grant that `asks` its nearest NICs, as far as they are ours to give. Only a grant
/// whose config requires RDMA must get any. This blocks on the host.
pub fn assign(
    host: &Host,
    inventory: &Inventory,
    others: &OtherDrivers,
    record: &mut Record,
    asks: impl Fn(&Grant) -> bool,
) -> Result<(), NicError> {
    let nics = Nics::read(host);
    // An admin can declare a NIC as a device of its own, and then only its holder may have it.
    let server_of = |nic: &RdmaNic| {
        let declared = inventory.devices().find(|device| device.address == Some(nic.address));
        let declared = declared.map(|device| format!("a claim for the device {}", device.name));
        declared.or_else(|| others.server_of(nic))
    };
    for grant in record.grants.iter_mut().filter(|grant| !grant.admin_access && asks(grant)) {
        // A device that is missing fails the claim later, with a better message.
        let Some(device) = inventory.find(&grant.device) else { continue };
        let nearest = nics.nearest(device);
        let ours = nearest.iter().filter(|nic| server_of(nic).is_none());
        grant.nics = ours.map(|nic| nic.address.to_string()).collect();
        grant.nics.sort();
        grant.nics.dedup();
        if grant.config.rdma && grant.nics.is_empty() {
            let device = grant.device.clone();
            return Err(match nearest.iter().find_map(|nic| server_of(nic)) {
                Some(server) => NicError::LeftToOther { device, server },
                None => NicError::NoneNear(device),
            });
        }
    }
    Ok(())
}
