//! Answers [the hook](polydra_model::guard) for a pod that the kubelet starts without a prepare.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use polydra_model::guard::{Question, Verdict};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::follow::Standing;
use super::{Preparer, budget};
use crate::dra::{SocketFile, remove_dead_sockets};

const MOST_QUESTION_BYTES: u64 = 4096;
const QUESTION_DEADLINE: Duration = Duration::from_secs(5);

impl Preparer {
    pub async fn answer_hooks(self: Arc<Self>) -> Result<()> {
        let dir = self.builder.guard_sockets();
        std::fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
        remove_dead_sockets(dir, "");
        // Two agents can have the same process ID, each in its own container.
        let name = SystemTime::now().duration_since(UNIX_EPOCH)?.as_micros();
        let (_file, listener) = SocketFile::bind(&dir.join(format!("{name:x}")))?;
        let mut answers = JoinSet::new();
        loop {
            tokio::select! {
                accepted = listener.accept() => {
                    let (hook, _) = accepted.context("cannot accept the hook's connection")?;
                    answers.spawn(self.clone().answer(hook));
                }
                Some(answered) = answers.join_next() => {
                    if let Err(error) = answered? {
                        tracing::debug!("cannot answer the hook: {error:#}");
                    }
                }
            }
        }
    }

    async fn answer(self: Arc<Self>, mut hook: UnixStream) -> Result<()> {
        let mut line = String::new();
        let mut reader = BufReader::new((&mut hook).take(MOST_QUESTION_BYTES));
        timeout(QUESTION_DEADLINE, reader.read_line(&mut line)).await??;
        let question: Question = serde_json::from_str(&line)?;
        let verdict = budget::keep(self.judge(&question)).await;
        let verdict = verdict.unwrap_or_else(|error| Verdict::Unknown(format!("{error:#}")));
        tracing::info!(uid = question.claim, pod = question.pod, ?verdict, "answered the hook");
        Ok(hook.write_all(format!("{}\n", serde_json::to_string(&verdict)?).as_bytes()).await?)
    }

    async fn judge(&self, question: &Question) -> Result<Verdict> {
        let released = || Verdict::Refused("this node has released the claim".into());
        let Some(before) = self.records().await?.remove(&question.claim) else {
            return Ok(released());
        };
        let followed = self.follow_claim(&before, question.pod.as_deref()).await;
        let Some(now) = self.records().await?.remove(&question.claim) else {
            return Ok(released());
        };
        if !now.requests_unknown && now.allocation_digest() != question.allocation {
            let outlook = match followed {
                Ok(_) if now.grants.is_empty() => "it has none on this node now".into(),
                Ok(_) => "the container gets its new ones when it starts again".into(),
                Err(error) => format!("it cannot have its new ones yet: {error:#}"),
            };
            let claim = &now.name;
            return Ok(Verdict::Refused(format!(
                "claim {claim} is no longer allocated the devices that it was prepared with; \
                 {outlook}"
            )));
        }
        if followed? == Standing::Outdated || before.allocation() != now.allocation() {
            return Ok(Verdict::Unknown("its record has just been brought up to date".into()));
        }
        // A new allocation of the same devices has emptied the claim's status.
        self.statuses.prepared(now.clone());
        // Once the spec names the pod, its containers can restart while no agent runs.
        if let Err(error) = self.repair_spec(now).await {
            tracing::warn!(uid = question.claim, "cannot add the pod to the CDI spec: {error:#}");
        }
        Ok(Verdict::Admitted)
    }
}
