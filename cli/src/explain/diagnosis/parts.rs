//! Requests that only partitions or shared devices could meet, on a class that has neither.

use polydra_families::conversion::ANY_CLASS;
use polydra_model::{DRIVER, Quantity};

use super::nearest::{Change, located};
use crate::cel::Clause;
use crate::explain::allocator::{Allocator, Claim, Request};
use crate::explain::report::{Cause, Report, describe_request};

/// Adds a finding for each request on a vendor's or a kind's class that finds devices only among
/// those that the class leaves out. Returns the changes that would reach them.
///
/// Devices count whether or not they are free. So a request that is waiting for whole devices is
/// never told to settle for less.
pub fn left_out(allocator: &Allocator, claims: &[Claim], report: &mut Report) -> Vec<Change> {
    let mut changes = Vec::new();
    for located in located(claims).filter(|located| is_of_vendor_or_kind(&located.request.class)) {
        let (request, mut wider) = (located.request, located.request.clone());
        for selector in &mut wider.class_selectors {
            selector.retain(|clause| !rules_out_parts(clause));
        }
        if has_any_device(allocator, request) || !has_any_device(allocator, &wider) {
            continue;
        }
        let kept = wider.class_selectors.iter().flatten().map(|clause| clause.text.as_str());
        let kept = Vec::from_iter(kept.filter(|text| !text.starts_with("device.driver")));
        let advice = format!("name the class {ANY_CLASS} and select `{}`", kept.join(" && "));
        let message = format!(
            "{} matches only partitions or shared devices, which {} leaves out; to get one, \
             {advice}",
            describe_request(&located.claim.name, &request.name),
            request.class
        );
        report.add(Cause::NotWhole, message);
        changes.push(located.change(advice, |request| *request = wider));
    }
    changes
}

fn is_of_vendor_or_kind(class: &str) -> bool {
    class.split_once('.').is_some_and(|(_, domain)| domain == DRIVER)
}

fn rules_out_parts(clause: &Clause) -> bool {
    [".?partition.", ".?shared."].iter().any(|read| clause.text.contains(read))
}

fn has_any_device(allocator: &Allocator, request: &Request) -> bool {
    let mut devices =
        allocator.usable_nodes().flat_map(|node| allocator.inventory.devices_on(node));
    devices.any(|device| {
        request.may_select(device) && device.has_room(&request.capacity, |_| Quantity::ZERO)
    })
}
