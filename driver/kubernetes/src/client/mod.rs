//! Requests to `resource.k8s.io`, in whichever version the cluster serves.

mod api;
mod publishing;
mod reading;

pub use api::ResourceApi;
pub use reading::PublishedDevices;
