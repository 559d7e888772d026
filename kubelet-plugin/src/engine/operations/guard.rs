//! Answers [the hook](polydra_model::guard) for a pod that the kubelet starts without a prepare.
//!
//! The hook asks when a claim's spec does not name the pod. The claim may have been allocated anew
//! since the spec was written, so it is read again before the container gets its devices.

use std::sync::Arc;

use polydra_model::guard::{Question, Verdict};

use super::budget::within_budget;
use super::engine::Engine;
use super::reallocation::Comparison;
use crate::engine::error::Result;
use crate::engine::hook_socket;

impl Engine {
    /// Listens for the hook's questions. It returns only if it can no longer listen.
    pub async fn answer_hooks(self: Arc<Self>) -> anyhow::Result<()> {
        let dir = self.builder.guard_sockets().to_owned();
        hook_socket::serve(dir, |question| self.clone().answer(question)).await
    }

    async fn answer(self: Arc<Self>, question: Question) -> Verdict {
        let verdict = within_budget(self.decide(&question)).await;
        let verdict = verdict.unwrap_or_else(|error| Verdict::Unknown(error.to_string()));
        tracing::info!(uid = question.claim, pod = question.pod, ?verdict, "answered the hook");
        verdict
    }

    async fn decide(&self, question: &Question) -> Result<Verdict> {
        let released = || Verdict::Refused("this node has released the claim".into());
        let before = self.ledger.records().await?.remove(&question.claim);
        let Some(before) = before.filter(|record| !record.awaits_kubelet) else {
            return Ok(released());
        };
        let comparison = self.update_from_claim(&before, question.pod.as_deref()).await;
        let Some(after) = self.ledger.records().await?.remove(&question.claim) else {
            return Ok(released());
        };
        if !after.requests_unknown && after.allocation_digest() != question.allocation {
            let outlook = match comparison {
                Ok(_) if after.grants.is_empty() => "it has none on this node now".into(),
                Ok(_) => "the container gets its new ones when it starts again".into(),
                Err(error) => format!("it cannot have its new ones yet: {error}"),
            };
            let claim = &after.name;
            return Ok(Verdict::Refused(format!(
                "claim {claim} is no longer allocated the devices that it was prepared with; \
                 {outlook}"
            )));
        }
        if comparison? == Comparison::Outdated || before.allocation() != after.allocation() {
            return Ok(Verdict::Unknown("its record has just been brought up to date".into()));
        }
        // A new allocation of the same devices has emptied the claim's status.
        self.claim_statuses.prepared(after.clone());
        // Once the spec names the pod, its containers can restart while no agent runs.
        if let Err(error) = self.repair_spec(after).await {
            tracing::warn!(uid = question.claim, "cannot add the pod to the CDI spec: {error}");
        }
        Ok(Verdict::Admitted)
    }
}
