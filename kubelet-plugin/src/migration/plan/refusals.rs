//! Finds what Polydra could not carry on of a vendor's set-up. No wait resolves these, so they stop
//! a takeover until an admin acts.

use std::collections::BTreeMap;

use polydra_ledger::replicas;
use polydra_model::{Admission, Device, Family, Labels, Replicated, Unsupported, VendorPlugin};

use crate::device_plugin::allocations::{PodFacts, Snapshot};

/// Why Polydra will not take a family over.
#[derive(Clone, Debug, thiserror::Error)]
pub enum TakeoverRefusal {
    /// The family knows of something in the vendor's set-up that Polydra does not support.
    #[error(transparent)]
    Unsupported(Unsupported),
    #[error(
        "the vendor's plugin offers as {theirs} what we would offer as {ours}; choose the same \
         naming under settings.{family} in the node config"
    )]
    OtherResourceName { theirs: String, ours: String, family: &'static str },
    #[error(
        "the vendor's plugin gives out {}{}, and we would list other IDs; {remedy}",
        describe_replicas(.theirs),
        if *.is_only_labelled { STALE_LABELS_HINT } else { "" }
    )]
    OtherReplicas {
        theirs: Vec<Replicated>,
        /// Whether only the node's labels show the difference.
        is_only_labelled: bool,
        remedy: Remedy,
    },
}

const STALE_LABELS_HINT: &str = " (say the node's labels; remove them if they are stale)";

/// How an admin can make Polydra list the same replicas as the vendor's plugin.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Remedy {
    #[error("write this in the node config, with no rule under sharing for those devices: {0}")]
    FamilySettings(String),
    #[error("write this in the node config: sharing: [{}]", .0.join(", "))]
    SharingRules(Vec<String>),
    #[error("turn renaming off in the plugin's config, and let its pods end first")]
    StopRenaming,
}

fn describe_replicas(replicated: &[Replicated]) -> String {
    let describe = |Replicated { replicas, resource, .. }: &Replicated| {
        format!("{replicas} replicas of each {resource}")
    };
    Vec::from_iter(replicated.iter().map(describe)).join(" and ")
}

/// Returns every refusal once, in the order of their messages. `devices` are the family's.
pub fn find(
    family: &dyn Family,
    devices: &[&Device],
    labels: &Labels,
    vendor_pods: &[PodFacts],
    snapshot: &Snapshot,
) -> Vec<TakeoverRefusal> {
    let Some(plugin) = family.vendor_plugin() else { return Vec::new() };
    let registered: Vec<_> = (snapshot.registered.iter())
        .filter(|(resource, _)| plugin.stack().has_resource(resource))
        .map(|(resource, ids)| Admission {
            resource: resource.clone(),
            ids: ids.clone(),
            ..Admission::default()
        })
        .collect();
    let admitted: Vec<_> = (snapshot.foreign_assignments())
        .map(|resolved| &resolved.assignment.admission)
        .filter(|admission| plugin.stack().has_resource(&admission.resource))
        .collect();
    // On a drained node, only the plugin's own variables show what its next pods would get.
    let own_pods = vendor_pods.iter().filter(|pod| pod.vendor_families.contains(&family.name()));
    let of_plugin =
        |pod: &PodFacts| Admission { env: pod.vendor_switches.clone(), ..Admission::default() };
    let of_plugin = Vec::from_iter(own_pods.map(of_plugin));
    // The empty admission lets the family refuse on the labels alone.
    let empty = Admission::default();
    let mut refusals: Vec<_> = ([&empty].into_iter().chain(&registered).chain(&of_plugin))
        .chain(admitted.iter().copied())
        .filter_map(|admission| plugin.refuse_takeover(labels, admission))
        .map(TakeoverRefusal::Unsupported)
        .collect();

    for listing in devices.iter().filter_map(|device| device.listing.as_ref()) {
        let lists: Vec<_> =
            registered.iter().filter(|list| list.ids.contains(&listing.id)).collect();
        if let Some(first) = lists.first()
            && !lists.iter().any(|list| list.resource == listing.resource)
        {
            refusals.push(TakeoverRefusal::OtherResourceName {
                theirs: first.resource.clone(),
                ours: listing.resource.clone(),
                family: family.name(),
            });
        }
    }
    refusals.extend(other_replicas(plugin, devices, labels, &registered, &admitted));
    let by_message = refusals.into_iter().map(|refusal| (refusal.to_string(), refusal));
    BTreeMap::from_iter(by_message).into_values().collect()
}

/// Compares the vendor's replicas with those that Polydra would list.
///
/// The kubelet knows their exact number only while the vendor's plugin runs, from the `registered`
/// lists. After that the node's labels may give it, and the IDs of the `admitted` pods give a lower
/// bound.
fn other_replicas(
    plugin: &dyn VendorPlugin,
    devices: &[&Device],
    labels: &Labels,
    registered: &[Admission],
    admitted: &[&Admission],
) -> Option<TakeoverRefusal> {
    let our_count = |device: &Device, resource: &str| {
        let listing = device.listing.as_ref().filter(|listing| listing.resource == resource);
        listing.and(replicas::count(device))
    };
    let (mut theirs, mut ids_differ) = (BTreeMap::new(), false);
    let exact = registered.iter().map(|list| (list, true));
    let lower_bounds = admitted.iter().map(|admission| (*admission, false));
    for (Admission { resource, ids, .. }, is_exact) in exact.chain(lower_bounds) {
        for device in devices {
            let Some(replicas) = replicas::count_among(ids, device) else { continue };
            ids_differ |= our_count(device, resource)
                .is_none_or(|ours| ours < replicas || (is_exact && ours > replicas));
            let replicated = theirs.entry(resource.clone()).or_insert(Replicated {
                resource: resource.clone(),
                replicas,
                is_of_parts: device.parent.is_some(),
            });
            replicated.replicas = replicated.replicas.max(replicas);
        }
    }
    let mut is_only_labelled = false;
    for labelled in plugin.labelled_replicas(labels) {
        let is_matched = (devices.iter())
            .any(|device| our_count(device, &labelled.resource) == Some(labelled.replicas));
        is_only_labelled |= !is_matched && !ids_differ;
        let is_registered = (registered.iter())
            .any(|list| list.resource == labelled.resource && !list.ids.is_empty());
        if !is_registered || is_only_labelled {
            theirs.insert(labelled.resource.clone(), labelled);
        }
    }
    let theirs = Vec::from_iter(theirs.into_values());
    (ids_differ || is_only_labelled).then(|| TakeoverRefusal::OtherReplicas {
        remedy: remedy(plugin, devices, &theirs),
        theirs,
        is_only_labelled,
    })
}

fn remedy(plugin: &dyn VendorPlugin, devices: &[&Device], theirs: &[Replicated]) -> Remedy {
    if let Some(config) = plugin.config_for_replicas(theirs) {
        return Remedy::FamilySettings(config);
    }
    let rule = |Replicated { resource, replicas, .. }: &Replicated| {
        let mut listings = devices.iter().filter_map(|device| device.listing.as_ref());
        listings.any(|listing| listing.resource == *resource).then(|| {
            format!("{{devices: {{resourceName: {resource}}}, by: shares, shares: {replicas}}}")
        })
    };
    let rules: Option<Vec<_>> = theirs.iter().map(rule).collect();
    rules.map_or(Remedy::StopRenaming, Remedy::SharingRules)
}

#[cfg(test)]
mod tests {
    use polydra_model::{Listing, SharingPolicy, VendorStack};

    use super::*;

    const CHIP: &str = "acme.com/chip";

    /// A vendor's plugin that puts its number of replicas in the node label `replicas`.
    struct Acme;

    impl VendorPlugin for Acme {
        fn stack(&self) -> &'static VendorStack {
            &VendorStack::EMPTY
        }

        fn labelled_replicas(&self, labels: &Labels) -> Vec<Replicated> {
            let replicas = labels.get("replicas").map(|count| count.parse().unwrap());
            let of = |replicas| Replicated { resource: CHIP.into(), replicas, is_of_parts: false };
            Vec::from_iter(replicas.map(of))
        }
    }

    /// Returns the refusal's message, if we would list `ours` replicas of the chip `x`.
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
            .map(|refusal| refusal.to_string())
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
