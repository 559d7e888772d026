//! What of a vendor's set-up we could not carry on.

use std::collections::BTreeSet;

use polydra_model::{Admission, Device, Family, Labels};

use crate::holding::Survey;

pub fn find(
    family: &dyn Family,
    devices: &[&Device],
    labels: &Labels,
    survey: &Survey,
) -> Vec<String> {
    let is_its =
        |resource: &str| family.vendor_stack().is_some_and(|stack| stack.has_resource(resource));
    let registered: Vec<_> = (survey.registered.iter())
        .filter(|(resource, _)| is_its(resource))
        .map(|(resource, ids)| Admission {
            resource: resource.clone(),
            ids: ids.clone(),
            ..Admission::default()
        })
        .collect();
    let admitted =
        survey.foreign().map(|(own, _)| &own.admission).filter(|own| is_its(&own.resource));
    let none = Admission::default();
    let all = [&none].into_iter().chain(&registered).chain(admitted);
    let mut refusals: BTreeSet<_> =
        all.filter_map(|own| family.refuse_takeover(labels, own)).collect();

    for listing in devices.iter().filter_map(|device| device.listing.as_ref()) {
        let theirs: Vec<_> =
            registered.iter().filter(|own| own.ids.contains(&listing.id)).collect();
        if let Some(other) = theirs.first()
            && !theirs.iter().any(|own| own.resource == listing.resource)
        {
            refusals.insert(format!(
                "the vendor's plugin offers as {} what we would offer as {}; choose the same naming under settings.{} in the node config",
                other.resource,
                listing.resource,
                family.name()
            ));
        }
    }
    Vec::from_iter(refusals)
}
