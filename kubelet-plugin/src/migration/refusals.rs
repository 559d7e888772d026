//! What of a vendor's set-up we could not carry on.

use std::collections::{BTreeMap, BTreeSet};

use polydra_model::{Admission, Device, Family, Labels, Replicated};

use crate::device_plugin::holding::Survey;
use polydra_ledger::replicas;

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
    let admitted: Vec<_> = survey
        .foreign()
        .map(|(own, _)| &own.admission)
        .filter(|own| is_its(&own.resource))
        .collect();
    let none = Admission::default();
    let all = [&none].into_iter().chain(&registered).chain(admitted.iter().copied());
    let mut refusals: BTreeSet<_> = all
        .filter_map(|own| Some(family.vendor_plugin()?.refuse_takeover(labels, own)?.to_string()))
        .collect();

    for listing in devices.iter().filter_map(|device| device.listing.as_ref()) {
        let theirs: Vec<_> =
            registered.iter().filter(|own| own.ids.contains(&listing.id)).collect();
        if let Some(other) = theirs.first()
            && !theirs.iter().any(|own| own.resource == listing.resource)
        {
            refusals.insert(format!(
                "the vendor's plugin offers as {} what we would offer as {}; choose the same \
                 naming under settings.{} in the node config",
                other.resource,
                listing.resource,
                family.name()
            ));
        }
    }
    refusals.extend(other_replicas(family, devices, labels, &registered, &admitted));
    Vec::from_iter(refusals)
}

/// Of the vendor's replicas the kubelet knows how many there are only while its plugin runs. After
/// that the labels may, and the pods' IDs give the least that will do.
fn other_replicas(
    family: &dyn Family,
    devices: &[&Device],
    labels: &Labels,
    registered: &[Admission],
    admitted: &[&Admission],
) -> Option<String> {
    let ours = |device: &Device, resource: &str| {
        let listing = device.listing.as_ref().filter(|own| own.resource == resource);
        listing.and(replicas::count(device))
    };
    let (mut theirs, mut differs) = (BTreeMap::new(), false);
    let lists = registered.iter().map(|own| (own, true));
    for (Admission { resource, ids, .. }, is_all) in
        lists.chain(admitted.iter().map(|own| (*own, false)))
    {
        for device in devices {
            let Some(replicas) = replicas::count_among(ids, device) else { continue };
            differs |= ours(device, resource)
                .is_none_or(|own| own < replicas || (is_all && own > replicas));
            let (resource, is_of_parts) = (resource.clone(), device.parent.is_some());
            let known = theirs.entry(resource.clone()).or_insert(Replicated {
                resource,
                replicas,
                is_of_parts,
            });
            known.replicas = known.replicas.max(replicas);
        }
    }
    let mut source = "";
    let is_matched = |labelled: &Replicated| {
        devices.iter().any(|device| ours(device, &labelled.resource) == Some(labelled.replicas))
    };
    for labelled in
        family.vendor_plugin().map(|plugin| plugin.labelled_replicas(labels)).unwrap_or_default()
    {
        if !is_matched(&labelled) && !differs {
            (differs, source) = (true, " (say the node's labels; remove them if they are stale)");
        }
        let is_listed =
            registered.iter().any(|own| own.resource == labelled.resource && !own.ids.is_empty());
        if !is_listed || !source.is_empty() {
            theirs.insert(labelled.resource.clone(), labelled);
        }
    }
    let theirs = Vec::from_iter(theirs.into_values());
    let each = |own: &Replicated| format!("{} replicas of each {}", own.replicas, own.resource);
    differs.then(|| {
        format!(
            "the vendor's plugin gives out {}{source}, and we would list other IDs; {}",
            Vec::from_iter(theirs.iter().map(each)).join(" and "),
            remedy(family, devices, &theirs)
        )
    })
}

fn remedy(family: &dyn Family, devices: &[&Device], theirs: &[Replicated]) -> String {
    if let Some(config) =
        family.vendor_plugin().and_then(|plugin| plugin.config_for_replicas(theirs))
    {
        return format!(
            "write this in the node config, with no rule under sharing for those devices: {config}"
        );
    }
    let rule = |Replicated { resource, replicas, .. }: &Replicated| {
        let mut listings = devices.iter().filter_map(|device| device.listing.as_ref());
        listings.any(|own| own.resource == *resource).then(|| {
            format!("{{devices: {{resourceName: {resource}}}, by: shares, shares: {replicas}}}")
        })
    };
    match theirs.iter().map(rule).collect::<Option<Vec<_>>>() {
        Some(rules) => format!("write this in the node config: sharing: [{}]", rules.join(", ")),
        None => "turn renaming off in the plugin's config, and let its pods end first".into(),
    }
}

#[cfg(test)]
mod tests {
    use polydra_model::{Context, Discovery, Edits, Host, HostError, Listing, SharingPolicy};

    use super::*;

    const CHIP: &str = "acme.com/chip";

    /// Its label `replicas` counts them.
    struct Acme;

    impl Family for Acme {
        fn name(&self) -> &'static str {
            "acme"
        }

        fn discover(&self, _: &Host, _: &Context) -> Discovery {
            Discovery::default()
        }

        fn device_edits(&self, _: &Host, _: &Device) -> Result<Edits, HostError> {
            Ok(Edits::default())
        }

        fn vendor_plugin(&self) -> Option<&dyn polydra_model::VendorPlugin> {
            Some(self)
        }
    }

    impl polydra_model::VendorPlugin for Acme {
        fn stack(&self) -> &'static polydra_model::VendorStack {
            &polydra_model::VendorStack::EMPTY
        }

        fn labelled_replicas(&self, labels: &Labels) -> Vec<Replicated> {
            let replicas = labels.get("replicas").map(|count| count.parse().unwrap());
            let of = |replicas| Replicated { resource: CHIP.into(), replicas, is_of_parts: false };
            Vec::from_iter(replicas.map(of))
        }
    }

    /// Where we would list so many replicas of the chip `x`.
    fn refusal(ours: Option<u32>, resource: &str, [listed, held, label]: [&str; 3]) -> String {
        let device = Device {
            listing: Some(Listing { resource: CHIP.into(), id: "x".into() }),
            sharing: ours.map(SharingPolicy::ByShares),
            ..Device::new("acme", "0")
        };
        let [listed, held] = [listed, held].map(|ids| Admission {
            resource: resource.into(),
            ids: ids.split_whitespace().map(Into::into).collect(),
            ..Admission::default()
        });
        let labels = label.split_whitespace().map(|count| ("replicas".into(), count.into()));
        other_replicas(&Acme, &[&device], &labels.collect(), &[listed], &[&held])
            .unwrap_or_default()
    }

    #[test]
    fn replicas_are_taken_over_only_under_the_same_ids_and_names() {
        const THREE: &str = "x::0 x::1 x::2";
        for (ours, theirs) in [
            (Some(3), [THREE, "x::2", "3"]),
            (Some(3), ["", "x::1", ""]),
            (Some(3), ["x", "x", ""]),
            (None, ["x y::0", "", ""]),
        ] {
            assert_eq!(refusal(ours, CHIP, theirs), "", "{theirs:?}");
        }
        for (ours, theirs) in [
            (None, [THREE, "", ""]),
            (Some(2), [THREE, "x::0", "5"]),
            (Some(4), [THREE, "", ""]),
            (Some(2), ["", "x::2", ""]),
            (None, ["", "x::0", "3"]),
            (Some(2), ["", "", "3"]),
        ] {
            let config =
                "sharing: [{devices: {resourceName: acme.com/chip}, by: shares, shares: 3}]";
            assert!(refusal(ours, CHIP, theirs).ends_with(config), "{ours:?} {theirs:?}");
        }
        assert!(refusal(None, CHIP, ["", "", "3"]).contains("if they are stale"));
        assert!(refusal(Some(3), "acme.com/part", [THREE, "", ""]).contains("turn renaming off"));
    }
}
