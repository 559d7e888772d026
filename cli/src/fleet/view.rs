//! The fleet as one user may see it.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use kube::Client;

use super::assemble;
use super::device::Device;
use super::kinds::AcceleratorKinds;
use super::read::{Objects, Query};
use crate::cluster::Access;

/// A large fleet is millions of allocations. A command that is about to exit keeps it in a
/// `ManuallyDrop`, since freeing them one by one would only delay the exit.
pub struct Fleet {
    pub objects: Objects,
    pub kinds: AcceleratorKinds,
    /// What the answer lacks, and why.
    pub missing: Vec<String>,
    /// The one node that was asked for.
    node: Option<String>,
    /// Whether only some Nodes were listed.
    is_narrowed: bool,
}

impl Fleet {
    pub async fn read(client: &Client, query: Query<'_>, kinds: AcceleratorKinds) -> Result<Self> {
        let objects = Objects::read(client, query, &kinds).await?;
        Ok(Self {
            missing: missing(&objects, &kinds, query.home),
            objects,
            kinds,
            node: query.node.map(Into::into),
            is_narrowed: query.node.or(query.selector).is_some(),
        })
    }

    /// Fails if the user may see nothing, since an empty answer would pass for an empty fleet.
    pub fn ensure_visible(&self) -> Result<()> {
        let advice = "name your namespace with -n, or ask for the role polydra-viewer";
        ensure!(!self.objects.is_blind(), "you may list nothing that tells of devices; {advice}");
        Ok(())
    }

    /// The devices, sorted by node and name.
    pub fn devices(&self) -> Vec<Device<'_>> {
        let mut devices = assemble::devices(&self.objects, &self.kinds, self.is_narrowed);
        devices.retain(|device| self.node.as_ref().is_none_or(|node| device.node == node));
        devices
    }
}

fn missing(objects: &Objects, kinds: &AcceleratorKinds, home: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let forbidden = objects.forbidden(home);
    if !forbidden.is_empty() {
        let lost = match (objects.reports.is_read(), objects.slices.is_read()) {
            (true, _) => "some holders, waiting pods or other vendors' devices may be",
            (false, true) => {
                "other namespaces' holders, activity, and devices that DRA does not offer are"
            }
            (false, false) => "activity, and devices that you do not hold, may be",
        };
        lines.push(format!("you may not list {}, so {lost} missing", forbidden.join(", ")));
    }
    if matches!(objects.reports, Access::Missing) {
        lines.push(
            "the cluster has no AcceleratorNodes, so activity and what no API offers are missing"
                .into(),
        );
    }
    let drivers =
        BTreeSet::from_iter(objects.slices.items().iter().map(|slice| &slice.spec.driver));
    for driver in drivers.into_iter().filter(|driver| kinds.is_unknown_driver(driver)) {
        lines.push(format!(
            "the DRA driver {driver} is left out; if it serves accelerators, give --also {driver}"
        ));
    }
    lines
}
