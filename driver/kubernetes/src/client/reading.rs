//! Reads and watches claims, slices and classes as the slim types.

use kube::api::ListParams;
use polydra_model::pci::Address;
use serde::de::DeserializeOwned;

use super::api::ResourceApi;
use crate::error::ApiError;
use crate::extended::ExtendedClass;
use crate::list;
use crate::objects::{Attributes, DeviceClass, ResourceClaim, ResourceSlice, Scalar};
use crate::watch::{WatchCache, Watched, cache_by_uid};

/// What one ResourceSlice, of any driver, offers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PublishedDevices {
    /// The name of the DRA driver.
    pub driver: String,
    /// The names of the slice's devices.
    pub devices: Vec<String>,
    /// The PCI addresses in their attributes. Drivers differ in what they call such an attribute.
    pub addresses: Vec<Address>,
}

/// A device of which only the name and the attributes are read.
#[derive(Clone, Default, serde::Deserialize)]
#[serde(default)]
struct PublishedDevice {
    name: String,
    attributes: Attributes,
    /// Where v1beta1 has the attributes.
    basic: Option<Box<Self>>,
}

impl PublishedDevice {
    fn addresses(&self) -> impl Iterator<Item = Address> {
        let attributes = self.basic.as_deref().unwrap_or(self).attributes.as_written();
        attributes.filter_map(|(_, value)| match value {
            Scalar::Text(text) => text.parse().ok(),
            _ => None,
        })
    }
}

impl ResourceApi {
    /// One claim, or `None` if it does not exist. Each result has its request's tolerations.
    pub async fn get_claim<Data, Parameters>(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<ResourceClaim<Data, Parameters>>, ApiError>
    where
        Data: Clone + Default + DeserializeOwned,
        Parameters: Clone + Default + DeserializeOwned,
    {
        let claims =
            self.namespaced::<Watched<ResourceClaim<Data, Parameters>>>("ResourceClaim", namespace);
        let mut claim = claims.get_opt(name).await?.map(Watched::into_inner);
        claim.iter_mut().for_each(ResourceClaim::copy_tolerations_to_results);
        Ok(claim)
    }

    /// The claims of the whole cluster that `keep` accepts. The cost grows with the cluster, so an
    /// agent asks only during a migration or an uninstall.
    pub async fn list_claims(
        &self,
        keep: impl Fn(&ResourceClaim) -> bool,
    ) -> Result<Vec<ResourceClaim>, ApiError> {
        let path = list::path(self.version().with_group(), None, "resourceclaims");
        list::filtered(self.client(), &path, ListParams::default(), keep).await
    }

    /// A cache of every driver's slices on one node, and the endless future that feeds it.
    pub fn watch_node_slices(
        &self,
        node: &str,
    ) -> (WatchCache<PublishedDevices>, impl Future<Output = ()> + use<>) {
        let project = |slice: Watched<ResourceSlice<PublishedDevice>>| {
            let spec = slice.into_inner().spec;
            let addresses = spec.devices.iter().flat_map(PublishedDevice::addresses).collect();
            let devices = spec.devices.into_iter().map(|device| device.name).collect();
            Some(PublishedDevices { driver: spec.driver, devices, addresses })
        };
        cache_by_uid(self.all("ResourceSlice"), &format!("spec.nodeName={node}"), project)
    }

    /// A cache of the DeviceClasses, of any driver, that name an extended resource, and the endless
    /// future that feeds it.
    pub fn watch_extended_classes(
        &self,
    ) -> (WatchCache<ExtendedClass>, impl Future<Output = ()> + use<>) {
        let project = |class: Watched<DeviceClass>| ExtendedClass::of(&class);
        cache_by_uid(self.all("DeviceClass"), "", project)
    }
}
