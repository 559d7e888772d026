//! Requests to `resource.k8s.io`, in whichever version the cluster serves.

mod api;
mod legacy_claim;
mod publishing;
mod reading;

pub use api::ResourceApi;
pub use legacy_claim::Claim;
pub use reading::PublishedDevices;
