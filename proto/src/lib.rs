//! The gRPC contracts of the kubelet and the container runtime.
//!
//! Each module is generated from a file in `contracts/`, which has only the calls and fields that
//! Polydra uses. The agent serves [`dra`], [`health`], [`registration`] and [`device_plugin`] to
//! the kubelet. It calls [`pod_resources`] on the kubelet, and [`cri`] on the container runtime.
//! All of them run over Unix sockets, which [`connect`] opens.
//!
//! [`wire`] is not generated. It edits Kubernetes API objects in their protobuf form.

#![deny(missing_docs)]

use std::path::Path;

use hyper_util::rt::TokioIo;
pub use prost::Message;
use tokio::net::UnixStream;
use tonic::transport::{Channel, Endpoint, Error};

pub mod wire;

/// The kubelet's calls to a DRA driver, to prepare and unprepare claims.
#[allow(missing_docs, reason = "generated code")]
pub mod dra {
    pub mod v1 {
        tonic::include_proto!("k8s.io.kubelet.pkg.apis.dra.v1");
    }
    pub mod v1beta1 {
        tonic::include_proto!("k8s.io.kubelet.pkg.apis.dra.v1beta1");
    }
}

/// The kubelet's device plugin API, v1beta1.
#[allow(missing_docs, reason = "generated code")]
pub mod device_plugin {
    tonic::include_proto!("v1beta1");
}

/// The health stream and PodResources both have the protobuf package name `v1`, so they are
/// generated together. [`health`] and [`pod_resources`] export them separately.
#[allow(missing_docs, reason = "generated code")]
mod v1 {
    tonic::include_proto!("v1");
}

/// The stream of device health that the kubelet shows in pod statuses.
#[allow(missing_docs, reason = "generated code")]
pub mod health {
    pub mod v1 {
        pub use crate::v1::*;
    }
    pub mod v1alpha1 {
        tonic::include_proto!("v1alpha1");
    }
}

/// The kubelet's PodResources API, which says which pod has which device.
pub mod pod_resources {
    pub use crate::v1::pod_resources_lister_client::PodResourcesListerClient;
    pub use crate::v1::{
        ContainerDevices, ContainerResources, ListPodResourcesRequest, PodResources,
    };
}

/// The kubelet's calls to a socket that appears in its plugin registry.
#[allow(missing_docs, reason = "generated code")]
pub mod registration {
    tonic::include_proto!("pluginregistration");
}

/// The container runtime interface: how the runtime is configured, and what its containers have.
#[allow(missing_docs, reason = "generated code")]
pub mod cri {
    tonic::include_proto!("runtime.v1");
}

/// Opens a channel to the gRPC server on a Unix socket.
pub async fn connect(socket: &Path) -> Result<Channel, Error> {
    let socket = socket.to_owned();
    let connector = tower::service_fn(move |_| {
        let socket = socket.clone();
        async move { UnixStream::connect(socket).await.map(TokioIo::new) }
    });
    Endpoint::from_static("http://localhost").connect_with_connector(connector).await
}
