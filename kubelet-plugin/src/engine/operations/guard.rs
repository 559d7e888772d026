//! Answers [the hook](polydra_model::guard) for a pod that the kubelet starts without a prepare.
//!
//! The hook asks when a claim's spec does not name the pod. The claim may have been allocated anew
//! since the spec was written, so it is read again before the container gets its devices.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Context;
use polydra_model::guard::{Question, Verdict};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::budget::within_budget;
use super::engine::Engine;
use super::reallocation::Comparison;
use crate::engine::error::Result;
use crate::state::sockets::{SocketFile, remove_dead_sockets};
use crate::state::tasks::blocking;

const MAX_QUESTION_BYTES: u64 = 4096;
const QUESTION_DEADLINE: Duration = Duration::from_secs(5);

impl Engine {
    /// Listens for the hook's questions. It returns only if it can no longer listen.
    pub async fn answer_hooks(self: Arc<Self>) -> anyhow::Result<()> {
        let dir = self.builder.guard_sockets().to_owned();
        // The socket is named by the time, since two agents can have the same process ID, each in
        // its own container.
        let name = SystemTime::now().duration_since(UNIX_EPOCH)?.as_micros();
        let path = dir.join(format!("{name:x}"));
        let prepare_dir = move || {
            let created = std::fs::create_dir_all(&dir).map(|()| remove_dead_sockets(&dir, ""));
            created.with_context(|| format!("cannot create {}", dir.display()))
        };
        blocking(prepare_dir).await?;
        let (_file, listener) = SocketFile::bind(&path).await?;
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                accepted = listener.accept() => {
                    let (hook, _) = accepted.context("cannot accept the hook's connection")?;
                    connections.spawn(self.clone().answer(hook));
                }
                Some(answered) = connections.join_next() => {
                    if let Err(error) = answered? {
                        tracing::debug!("cannot answer the hook: {error:#}");
                    }
                }
            }
        }
    }

    async fn answer(self: Arc<Self>, mut hook: UnixStream) -> anyhow::Result<()> {
        let mut line = String::new();
        let mut reader = BufReader::new((&mut hook).take(MAX_QUESTION_BYTES));
        timeout(QUESTION_DEADLINE, reader.read_line(&mut line)).await??;
        let question: Question = serde_json::from_str(&line)?;
        let verdict = within_budget(self.decide(&question)).await;
        let verdict = verdict.unwrap_or_else(|error| Verdict::Unknown(error.to_string()));
        tracing::info!(uid = question.claim, pod = question.pod, ?verdict, "answered the hook");
        Ok(hook.write_all(format!("{}\n", serde_json::to_string(&verdict)?).as_bytes()).await?)
    }

    async fn decide(&self, question: &Question) -> Result<Verdict> {
        let released = || Verdict::Refused("this node has released the claim".into());
        let Some(before) = self.ledger.records().await?.remove(&question.claim) else {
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
