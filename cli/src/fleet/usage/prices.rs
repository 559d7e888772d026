//! What a holder's part of a device costs, by the AcceleratorClass through which it has it.

use std::collections::BTreeMap;

use anyhow::Result;
use kube::Client;
use polydra_api::classes::{Attributes, Spec, Variant};
use polydra_api::node_status::Holder;
use serde_json::Value;

use crate::cluster::{Collection, POLYDRA_API};
use crate::fleet::device::Device;
use crate::fleet::view::Fleet;
use crate::json::text;

/// The classes by name. One that this release cannot read is left out, and so has no prices.
#[derive(Default)]
pub struct Prices(BTreeMap<String, Spec>);

impl Prices {
    /// There are no prices for a user who may not read the classes.
    pub async fn read(client: &Client) -> Result<Self> {
        let classes =
            Collection::new(POLYDRA_API, "acceleratorclasses").list::<Value>(client).await?;
        let entry = |class: &Value| {
            let spec = serde_json::from_value(class.get("spec")?.clone()).ok()?;
            Some((text(class, "/metadata/name").to_owned(), spec))
        };
        Ok(Self(classes.items().iter().filter_map(entry).collect()))
    }

    /// What the claim with this UID pays in an hour for its shares or partitions of the device.
    pub fn per_hour(&self, fleet: &Fleet, device: &Device, uid: &str) -> Option<f64> {
        let statuses = &fleet.objects.report_of(device.node)?.devices;
        let status = statuses.iter().find(|status| status.name == device.name)?;
        let price = |held: &Holder| {
            let (class, variant) = Variant::parse(&held.device_class)?;
            let part = device.slice_entries.iter().find(|entry| entry.name == held.part);
            let attributes =
                Attributes::from(part.map_or(device.attributes, |part| &part.attributes));
            let price =
                self.0.get(class)?.implementation_for(variant, &attributes)?.price_per_hour?;
            Some(price * held.share.as_ref().map_or(1.0, |share| share.fraction()))
        };
        let held = status.holders.iter().filter(|held| held.uid == uid && !held.admin_access);
        held.filter_map(price).reduce(|sum, price| sum + price)
    }
}
