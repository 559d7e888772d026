//! The classes of each device: its DeviceClasses, or the extended resource that pods ask for.

use std::collections::BTreeSet;

use polydra_kubernetes::objects::DeviceClass;
use polydra_model::DRIVER;

use crate::cel::{self, Membership};
use crate::fleet::device::{Api, Device};

pub struct DeviceClasses<'a> {
    /// For each device, the sorted names of its classes.
    pub of_each_device: Vec<Vec<&'a str>>,
    /// The classes whose selectors could not be evaluated.
    pub undecided: BTreeSet<&'a str>,
}

impl<'a> DeviceClasses<'a> {
    /// A device is in a class if the class selects any of its entries.
    pub fn new(devices: &[Device<'a>], classes: &[&'a DeviceClass]) -> Self {
        let (mut entries, mut ranges) = (Vec::new(), Vec::new());
        for device in devices {
            let start = entries.len();
            entries.extend(selectable_entries(device));
            ranges.push(start..entries.len());
        }
        let membership = Membership::new(classes, &entries);
        let of_each_device = devices.iter().zip(ranges).map(|(device, range)| {
            let mut names =
                Vec::from_iter(range.flat_map(|entry| membership.classes_of(entry)).copied());
            if device.api == Api::DevicePlugin && !device.resource.is_empty() {
                names.push(device.resource);
            }
            names.sort_unstable();
            names.dedup();
            names
        });
        Self { of_each_device: of_each_device.collect(), undecided: membership.undecided }
    }
}

/// The device's entries in slices. One that is withdrawn counts as the entry that it would have.
fn selectable_entries<'a>(device: &Device<'a>) -> Vec<cel::Device<'a>> {
    let driver = if device.driver.is_empty() { DRIVER } else { device.driver };
    match device.slice_entries.as_slice() {
        [] if device.api == Api::DevicePlugin => Vec::new(),
        [] => vec![cel::Device::unpublished(driver, device.attributes)],
        entries => entries.iter().map(|entry| cel::Device::published(driver, entry)).collect(),
    }
}
