//! A socket on which `polydra-hook` asks the agent whether a container may start.
//!
//! A connection carries one question and one [`Verdict`], each as a line of JSON. Each agent has a
//! socket of its own in a directory that the CDI spec names, and the hook tries them all.

use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use polydra_model::guard::Verdict;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;

use crate::state::sockets::{SocketFile, remove_dead_sockets};
use crate::state::tasks::blocking;

/// This is room for a container with several hundred shares.
const MAX_QUESTION_BYTES: u64 = 128 << 10;
const QUESTION_DEADLINE: Duration = Duration::from_secs(5);

/// Answers questions on a new socket in `dir`. It returns only if it can no longer listen.
pub async fn serve<Q: DeserializeOwned, F: Future<Output = Verdict>>(
    dir: PathBuf,
    decide: impl Fn(Q) -> F,
) -> Result<()> {
    // The socket is named by the time, since two agents can have the same process ID, each in its
    // own container.
    let name = SystemTime::now().duration_since(UNIX_EPOCH)?.as_micros();
    let path = dir.join(format!("{name:x}"));
    let prepare_dir = move || {
        let created = std::fs::create_dir_all(&dir).map(|()| remove_dead_sockets(&dir, ""));
        created.with_context(|| format!("cannot create {}", dir.display()))
    };
    blocking(prepare_dir).await?;
    let (_file, listener) = SocketFile::bind(&path).await?;
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => {
                let (hook, _) = accepted.context("cannot accept the hook's connection")?;
                connections.push(answer(hook, &decide));
            }
            Some(answered) = connections.next() => {
                if let Err(error) = answered {
                    tracing::debug!("cannot answer the hook: {error:#}");
                }
            }
        }
    }
}

async fn answer<Q: DeserializeOwned, F: Future<Output = Verdict>>(
    mut hook: UnixStream,
    decide: &impl Fn(Q) -> F,
) -> Result<()> {
    let mut line = String::new();
    let mut reader = BufReader::new((&mut hook).take(MAX_QUESTION_BYTES));
    timeout(QUESTION_DEADLINE, reader.read_line(&mut line)).await??;
    let verdict = decide(serde_json::from_str(&line)?);
    let verdict = verdict.await;
    Ok(hook.write_all(format!("{}\n", serde_json::to_string(&verdict)?).as_bytes()).await?)
}
