//! What the runtime has really given its containers.
//!
//! A container's OCI spec never changes, so each container is asked about only once.

use std::collections::BTreeMap;

use polydra_model::HookCall;
use polydra_model::guard::Guard;
use polydra_proto::cri::runtime_service_client::RuntimeServiceClient;
use polydra_proto::cri::{
    self, ContainerState, ContainerStatusRequest, ListContainersRequest, ListPodSandboxRequest,
    PodSandboxState,
};
use serde_json::Value;
use tokio::sync::Mutex;
use tonic::Code;
use tonic::transport::Channel;

use super::attempts::Attempts;
use super::error::RuntimeError;

const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// A pod whose sandbox is up, or that has a container which has not exited.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sandbox {
    pub namespace: String,
    pub name: String,
    pub containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Container {
    /// The paths of its character devices. The list is empty for a privileged container, which has
    /// every device and was granted none of them.
    pub nodes: Vec<String>,
    pub env: BTreeMap<String, String>,
}

/// The device nodes and variables of each container that has not exited, by the container's ID.
#[derive(Default)]
pub struct Containers(BTreeMap<String, Container>);

impl Containers {
    /// The live pods, by UID.
    pub async fn list(
        &mut self,
        channel: Channel,
    ) -> Result<BTreeMap<String, Sandbox>, RuntimeError> {
        let mut client = Client::new(channel);
        let live = client.containers(|state| state != ContainerState::ContainerExited).await?;
        if !client.describe_new(&live, &mut self.0, |info| Some(to_container(info))).await? {
            return Err(RuntimeError::NoDescription);
        }
        let mut pods = BTreeMap::<_, Sandbox>::new();
        for sandbox in client.sandboxes().await? {
            let in_sandbox = live.iter().filter(|listed| listed.pod_sandbox_id == sandbox.id);
            let containers = Vec::from_iter(in_sandbox.filter_map(|listed| self.0.get(&listed.id)));
            if sandbox.state() == PodSandboxState::SandboxReady || !containers.is_empty() {
                let metadata = sandbox.metadata.unwrap_or_default();
                let pod = pods.entry(metadata.uid).or_default();
                (pod.namespace, pod.name) = (metadata.namespace, metadata.name);
                pod.containers.extend(containers.into_iter().cloned());
            }
        }
        Ok(pods)
    }
}

/// What shows the claims of each running container, by the container's ID. Such a mark is a claim's
/// UID, or the path of the VFIO group of a device that is passed through, which brings no hook.
#[derive(Default)]
pub(super) struct ClaimsInUse(Mutex<BTreeMap<String, Vec<String>>>);

impl ClaimsInUse {
    /// Whether a container that is running now has any of these marks.
    pub async fn contains(&self, channel: Channel, marks: &[String]) -> Result<bool, RuntimeError> {
        let mut client = Client::new(channel);
        // A container that was created but never started must not count, since the kubelet removes
        // it only after its claims are released.
        let running = client.containers(|state| state == ContainerState::ContainerRunning).await?;
        let mut claims = self.0.lock().await;
        // If the runtime does not describe a container, the kubelet is trusted for that one.
        client.describe_new(&running, &mut claims, to_marks).await?;
        Ok(claims.values().flatten().any(|mark| marks.contains(mark)))
    }
}

pub(super) async fn attempts(channel: Channel) -> Result<Attempts, RuntimeError> {
    let mut client = Client::new(channel);
    let containers = client.containers(|_| true).await?;
    Ok(Attempts { containers, sandboxes: client.sandboxes().await? })
}

struct Client(RuntimeServiceClient<Channel>);

impl Client {
    fn new(channel: Channel) -> Self {
        Self(RuntimeServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES))
    }

    async fn sandboxes(&mut self) -> Result<Vec<cri::PodSandbox>, RuntimeError> {
        let listed = self.0.list_pod_sandbox(ListPodSandboxRequest {}).await;
        Ok(listed.map_err(RuntimeError::Call)?.into_inner().items)
    }

    async fn containers(
        &mut self,
        counts: fn(ContainerState) -> bool,
    ) -> Result<Vec<cri::Container>, RuntimeError> {
        let listed = self.0.list_containers(ListContainersRequest {}).await;
        let mut containers = listed.map_err(RuntimeError::Call)?.into_inner().containers;
        containers.retain(|container| counts(container.state()));
        Ok(containers)
    }

    /// Makes `known` describe the `listed` containers and no others, asking only about new ones.
    /// Returns false if the runtime gave no description of some container that still exists.
    async fn describe_new<T>(
        &mut self,
        listed: &[cri::Container],
        known: &mut BTreeMap<String, T>,
        describe: fn(&Value) -> Option<T>,
    ) -> Result<bool, RuntimeError> {
        known.retain(|id, _| listed.iter().any(|container| container.id == *id));
        let mut is_complete = true;
        for cri::Container { id, .. } in listed {
            if known.contains_key(id) {
                continue;
            }
            let request = ContainerStatusRequest { container_id: id.clone(), verbose: true };
            let details = match self.0.container_status(request).await {
                Err(status) if status.code() == Code::NotFound => continue,
                response => response.map_err(RuntimeError::Call)?.into_inner().info,
            };
            let info = details.get("info").map(|info| serde_json::from_str(info)).transpose()?;
            match info.as_ref().and_then(describe) {
                Some(description) => drop(known.insert(id.clone(), description)),
                None => is_complete = false,
            }
        }
        Ok(is_complete)
    }
}

fn to_container(info: &Value) -> Container {
    let list = |pointer| info.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
    let is_privileged = list("/runtimeSpec/linux/resources/devices").any(|rule| {
        rule.get("allow") == Some(&Value::Bool(true))
            && rule.get("major").is_none()
            && rule.get("access").and_then(Value::as_str).is_some_and(|access| access.contains('r'))
    });
    // Only character devices count, since a tenant can put a block volume at any path.
    let nodes = list("/runtimeSpec/linux/devices")
        .filter(|node| node.get("type").is_some_and(|kind| kind == "c"));
    let nodes = nodes.filter_map(|node| node.get("path")?.as_str());
    let env = list("/runtimeSpec/process/env").filter_map(|entry| entry.as_str()?.split_once('='));
    Container {
        nodes: nodes.filter(|_| !is_privileged).map(str::to_owned).collect(),
        env: env.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
    }
}

/// Reads the arguments of our own hook, since a tenant can put any text in a container's variables.
/// Returns `None` if the runtime left the spec out, so that the container is asked about again.
fn to_marks(info: &Value) -> Option<Vec<String>> {
    let spec = info.get("runtimeSpec").filter(|spec| spec.is_object())?;
    let stages = spec.get("hooks").and_then(Value::as_object).into_iter().flatten();
    let hooks = stages.filter_map(|(_, hooks)| hooks.as_array()).flatten();
    let claim_uid = |hook: &Value| {
        let mut args = hook.get("args")?.as_array()?.iter().filter_map(Value::as_str);
        args.find(|arg| *arg == HookCall::CHECK_CLAIM)?;
        Some(serde_json::from_str::<Guard>(args.next()?).ok()?.claim)
    };
    let groups = to_container(info).nodes.into_iter().filter(|node| node.starts_with("/dev/vfio/"));
    Some(hooks.filter_map(claim_uid).chain(groups).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_container_without_a_spec_is_not_taken_for_one_without_claims() {
        assert_eq!(to_marks(&json!({"runtimeSpec": {}})), Some(Vec::new()));
        assert_eq!(to_marks(&json!({"runtimeSpec": null})), None);
        assert_eq!(to_marks(&json!({})), None);
    }

    #[test]
    fn a_privileged_container_was_granted_no_node() {
        let nodes = |rule| {
            let linux = json!({
                "devices": [{"path": "/dev/a", "type": "c"}, {"path": "/dev/b", "type": "b"}],
                "resources": {"devices": [rule]},
            });
            to_container(&json!({"runtimeSpec": {"linux": linux}})).nodes
        };
        assert_eq!(nodes(json!({"allow": true, "major": 9, "access": "rw"})), ["/dev/a"]);
        assert_eq!(nodes(json!({"allow": false, "access": "rwm"})), ["/dev/a"]);
        assert!(nodes(json!({"allow": true, "access": "rwm"})).is_empty());
    }
}
