//! What the runtime has really given its containers.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use polydra_proto::cri::runtime_service_client::RuntimeServiceClient;
use polydra_proto::cri::{
    ContainerState, ContainerStatusRequest, ListContainersRequest, ListPodSandboxRequest,
    PodSandboxState,
};
use serde_json::Value;
use tonic::Code;
use tonic::transport::Channel;

/// A pod whose sandbox is up, or that has a container which has not exited.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sandbox {
    pub namespace: String,
    pub name: String,
    pub containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Container {
    /// None for a privileged one, which has every node and was granted none of them.
    pub nodes: Vec<String>,
    pub env: BTreeMap<String, String>,
}

/// Remembers each container, since its spec never changes.
#[derive(Default)]
pub struct Containers(BTreeMap<String, Container>);

impl Containers {
    /// By pod UID.
    pub async fn list(&mut self, channel: Channel) -> Result<BTreeMap<String, Sandbox>> {
        let mut client = RuntimeServiceClient::new(channel).max_decoding_message_size(16 << 20);
        let mut live =
            client.list_containers(ListContainersRequest {}).await?.into_inner().containers;
        live.retain(|container| container.state() != ContainerState::ContainerExited);
        self.0.retain(|id, _| live.iter().any(|container| container.id == *id));
        for container in &live {
            if self.0.contains_key(&container.id) {
                continue;
            }
            let request =
                ContainerStatusRequest { container_id: container.id.clone(), verbose: true };
            let info = match client.container_status(request).await {
                Err(status) if status.code() == Code::NotFound => continue,
                status => status?.into_inner().info,
            };
            let info = info.get("info").context("it does not describe its containers")?;
            self.0.insert(container.id.clone(), describe(&serde_json::from_str(info)?));
        }

        let mut pods = BTreeMap::<_, Sandbox>::new();
        for sandbox in client.list_pod_sandbox(ListPodSandboxRequest {}).await?.into_inner().items {
            let own = live.iter().filter(|container| container.pod_sandbox_id == sandbox.id);
            let own: Vec<_> = own.filter_map(|container| self.0.get(&container.id)).collect();
            if sandbox.state() == PodSandboxState::SandboxReady || !own.is_empty() {
                let metadata = sandbox.metadata.unwrap_or_default();
                let pod = pods.entry(metadata.uid).or_default();
                (pod.namespace, pod.name) = (metadata.namespace, metadata.name);
                pod.containers.extend(own.into_iter().cloned());
            }
        }
        Ok(pods)
    }
}

fn describe(info: &Value) -> Container {
    let list = |pointer| info.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
    let is_privileged = list("/runtimeSpec/linux/resources/devices").any(|rule| {
        rule.get("allow") == Some(&Value::Bool(true))
            && rule.get("major").is_none()
            && rule.get("access").and_then(Value::as_str).is_some_and(|access| access.contains('r'))
    });
    // A tenant can put a block volume at any path.
    let nodes = list("/runtimeSpec/linux/devices")
        .filter(|node| node.get("type").is_some_and(|kind| kind == "c"));
    let nodes = nodes.filter_map(|node| node.get("path")?.as_str());
    let env = list("/runtimeSpec/process/env").filter_map(|entry| entry.as_str()?.split_once('='));
    Container {
        nodes: nodes.filter(|_| !is_privileged).map(str::to_owned).collect(),
        env: env.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_privileged_container_was_granted_no_node() {
        let nodes = |rule| {
            let linux = json!({"devices": [{"path": "/dev/a", "type": "c"}, {"path": "/dev/b", "type": "b"}], "resources": {"devices": [rule]}});
            describe(&json!({"runtimeSpec": {"linux": linux}})).nodes
        };
        assert_eq!(nodes(json!({"allow": true, "major": 9, "access": "rw"})), ["/dev/a"]);
        assert_eq!(nodes(json!({"allow": false, "access": "rwm"})), ["/dev/a"]);
        assert!(nodes(json!({"allow": true, "access": "rwm"})).is_empty());
    }
}
