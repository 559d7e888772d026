//! The gRPC contracts of the kubelet and the container runtime, generated from `contracts/`.

use std::path::Path;

use hyper_util::rt::TokioIo;
pub use prost::Message;
use tokio::net::UnixStream;
use tonic::transport::{Channel, Endpoint, Error};

pub mod wire;

pub mod dra {
    pub mod v1 {
        tonic::include_proto!("k8s.io.kubelet.pkg.apis.dra.v1");
    }
    pub mod v1beta1 {
        tonic::include_proto!("k8s.io.kubelet.pkg.apis.dra.v1beta1");
    }
}

pub mod device_plugin {
    tonic::include_proto!("v1beta1");
}

/// Two of the kubelet's contracts have this package name.
mod v1 {
    tonic::include_proto!("v1");
}

pub mod health {
    pub mod v1 {
        pub use crate::v1::*;
    }
    pub mod v1alpha1 {
        tonic::include_proto!("v1alpha1");
    }
}

pub mod pod_resources {
    pub use crate::v1::pod_resources_lister_client::PodResourcesListerClient;
    pub use crate::v1::{
        ContainerDevices, ContainerResources, ListPodResourcesRequest, PodResources,
    };
}

pub mod registration {
    tonic::include_proto!("pluginregistration");
}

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
