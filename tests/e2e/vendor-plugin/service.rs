//! The answers to the kubelet.

use std::collections::BTreeSet;

use polydra_proto::device_plugin::device_plugin_server::DevicePlugin;
use polydra_proto::device_plugin::*;
use tokio_stream::StreamExt;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status};

use crate::gpus::{CDI_KIND, CONTROL_NODES, Gpus};

pub struct Plugin {
    pub gpus: Gpus,
    pub passes_nodes: bool,
    pub replicas: Option<u32>,
}

impl Plugin {
    fn ids(&self, uuid: &str) -> Vec<String> {
        match self.replicas {
            Some(count) => (0..count).map(|replica| format!("{uuid}::{replica}")).collect(),
            None => vec![uuid.into()],
        }
    }

    fn grant(&self, ids: &[String]) -> Result<ContainerAllocateResponse, Status> {
        let uuids: BTreeSet<_> = ids.iter().filter_map(|id| id.split("::").next()).collect();
        let mut answer = ContainerAllocateResponse::default();
        let mut nodes = CONTROL_NODES.to_vec();
        for uuid in &uuids {
            nodes.push(self.gpus.node(uuid).ok_or_else(|| Status::not_found(*uuid))?);
        }
        if self.passes_nodes {
            let paths = nodes.into_iter().map(|node| self.gpus.paths(node));
            answer.devices.extend(paths.map(|(container_path, host_path)| DeviceSpec {
                container_path,
                host_path,
                permissions: "rw".into(),
            }));
        } else {
            let names = uuids.iter().map(|uuid| CdiDevice { name: format!("{CDI_KIND}={uuid}") });
            answer.cdi_devices.extend(names);
        }
        answer.envs.insert("NVIDIA_VISIBLE_DEVICES".into(), Vec::from_iter(uuids).join(","));
        Ok(answer)
    }
}

#[tonic::async_trait]
impl DevicePlugin for Plugin {
    type ListAndWatchStream = BoxStream<ListAndWatchResponse>;

    async fn get_device_plugin_options(
        &self,
        _: Request<Empty>,
    ) -> Result<Response<DevicePluginOptions>, Status> {
        Ok(Response::new(DevicePluginOptions::default()))
    }

    async fn list_and_watch(
        &self,
        _: Request<Empty>,
    ) -> Result<Response<Self::ListAndWatchStream>, Status> {
        let ids = self.gpus.uuids().flat_map(|uuid| self.ids(uuid));
        let devices = ids.map(|id| Device { id, health: "Healthy".into(), topology: None });
        let list = tokio_stream::once(Ok(ListAndWatchResponse { devices: devices.collect() }));
        Ok(Response::new(Box::pin(list.chain(tokio_stream::pending()))))
    }

    async fn get_preferred_allocation(
        &self,
        _: Request<PreferredAllocationRequest>,
    ) -> Result<Response<PreferredAllocationResponse>, Status> {
        Err(Status::unimplemented("its options do not offer this"))
    }

    async fn allocate(
        &self,
        request: Request<AllocateRequest>,
    ) -> Result<Response<AllocateResponse>, Status> {
        let requests = request.into_inner().container_requests;
        let answers = requests.iter().map(|request| self.grant(&request.device_ids));
        let container_responses = answers.collect::<Result<_, _>>()?;
        Ok(Response::new(AllocateResponse { container_responses }))
    }
}
