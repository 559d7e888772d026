//! Whether a claim's containers still run.
//!
//! Once a minute the kubelet unprepares the claims of pods that the API server no longer has. After a
//! forced deletion, that can be before it has stopped their containers.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use polydra_model::HookCall;
use polydra_model::guard::Guard;
use polydra_proto::cri::runtime_service_client::RuntimeServiceClient;
use polydra_proto::cri::{ContainerState, ContainerStatusRequest, ListContainersRequest};
use serde_json::Value;
use tokio::time::timeout;
use tonic::Code;

use super::Runtime;

const DEADLINE: Duration = Duration::from_secs(10);

impl Runtime {
    /// Fails while a container runs with the claim, or the runtime cannot say. One that has never
    /// answered is out of our reach for good, and the kubelet's word has to do.
    pub async fn ensure_unused(&self, claim: &str) -> Result<()> {
        if self.memory.lock().await.verdict.is_none() {
            return Ok(());
        }
        let cannot_tell = "cannot tell whether a container still has the claim's devices";
        let answer = timeout(DEADLINE, self.runs_container_of(claim)).await;
        let is_used = answer.context(cannot_tell)?.context(cannot_tell)?;
        ensure!(!is_used, "a container still runs with the claim's devices");
        Ok(())
    }

    async fn runs_container_of(&self, claim: &str) -> Result<bool> {
        let channel = self.connect().await?;
        let mut client = RuntimeServiceClient::new(channel).max_decoding_message_size(16 << 20);
        let mut containers =
            client.list_containers(ListContainersRequest {}).await?.into_inner().containers;
        // One that was made but never started is removed only after its claims are released.
        containers.retain(|container| container.state() == ContainerState::ContainerRunning);
        for container in containers {
            let request = ContainerStatusRequest { container_id: container.id, verbose: true };
            let info = match client.container_status(request).await {
                Err(status) if status.code() == Code::NotFound => continue,
                status => status?.into_inner().info,
            };
            let Some(info) = info.get("info") else { continue };
            if has_claim(&serde_json::from_str(info)?, claim) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Goes by our own hook, since a tenant can put any text among a container's variables.
fn has_claim(info: &Value, claim: &str) -> bool {
    let stages =
        info.pointer("/runtimeSpec/hooks").and_then(Value::as_object).into_iter().flatten();
    let hooks = stages.filter_map(|(_, hooks)| hooks.as_array()).flatten();
    let guard = |hook: &Value| {
        let mut args = hook.get("args")?.as_array()?.iter().filter_map(Value::as_str);
        args.find(|arg| *arg == HookCall::CHECK_CLAIM)?;
        serde_json::from_str::<Guard>(args.next()?).ok()
    };
    hooks.filter_map(guard).any(|guard| guard.claim == claim)
}
