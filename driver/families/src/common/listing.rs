//! Extended resources and their IDs.

use polydra_model::{DRIVER, Device, Listing};

use super::names;

/// A resource is also the value of the attribute `resourceName`, which can be no longer than this.
const MAX_RESOURCE_BYTES: usize = 64;
const MAX_ID_BYTES: usize = 63;

/// A listing under a vendor's resource. It is `None` if the kubelet would refuse the resource or
/// the ID, as it may when a part of either comes from the host.
pub fn of(resource: &str, id: impl ToString) -> Option<Listing> {
    let (resource, id) = (resource.to_owned(), id.to_string());
    let is_valid = resource.len() <= MAX_RESOURCE_BYTES
        && resource.split_once('/').is_some_and(|(_, name)| names::is_label_value(name))
        && (1..=MAX_ID_BYTES).contains(&id.len());
    is_valid.then_some(Listing { resource, id })
}

/// A listing under `polydra.dev/NAME`, for a device that no vendor's plugin serves. A name that is
/// not valid there is simplified or hashed.
pub fn of_polydra(name: &str, device: &Device) -> Option<Listing> {
    let named = |name: &str| of(&format!("{DRIVER}/{name}"), &device.name);
    let plain = polydra_model::dns_label(name);
    named(name).or_else(|| named(&plain)).or_else(|| named(&names::short_hash(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_gives_a_resource_that_fits_an_attribute() {
        let resource = |name: &str| of_polydra(name, &Device::new("custom", "a")).unwrap().resource;
        assert_eq!(resource("u55c_v1.2"), "polydra.dev/u55c_v1.2");
        assert_eq!(resource("Alveo U55/C+"), "polydra.dev/alveo-u55-c");
        assert_eq!(resource(&"x".repeat(52)).len(), 64);
        assert_eq!(resource(&"x".repeat(53)).len(), 28);
        assert_ne!(resource("€"), resource("£"));
    }

    #[test]
    fn what_the_kubelet_would_refuse_is_not_listed() {
        assert_eq!(of("acme.com/mig-1g 5gb", "a"), None);
        assert_eq!(of("acme.com/gpu", ""), None);
        assert_eq!(of("acme.com/gpu", "x".repeat(64)), None);
    }
}
