//! Refuses a container whose devices are no longer its claim's.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use polydra_model::guard::{Guard, Question, Verdict};
use polydra_model::host::entry_names;

use crate::container::Container;

/// How long the hook keeps asking, which is long enough for an agent to restart. Together with one
/// last `ANSWER_TIMEOUT`, it stays within the 30 seconds that the runtime gives the hook.
const RETRY_FOR: Duration = Duration::from_secs(15);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(12);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// Admits a pod that the claim was prepared for. About any other pod, it asks the node's agents.
pub fn check(container: &Container, guard: Guard) -> Result<()> {
    let Guard { sockets, claim, allocation, pods } = guard;
    let pod = container.pod_uid().map(str::to_owned);
    if pod.as_ref().is_some_and(|pod| pods.contains(pod)) {
        return Ok(());
    }
    let (question, started) = (Question { claim, allocation, pod }, Instant::now());
    let mut cause = "no agent of Polydra answers on this node".to_owned();
    while started.elapsed() < RETRY_FOR {
        for name in entry_names(&sockets).iter().take_while(|_| started.elapsed() < RETRY_FOR) {
            match ask(&sockets.join(name), &question) {
                Ok(Verdict::Admitted) => return Ok(()),
                Ok(Verdict::Refused(cause)) => bail!(cause),
                Ok(Verdict::Unknown(latest)) => cause = latest,
                // An agent that was killed leaves its socket behind.
                Err(_) => {}
            }
        }
        sleep(RETRY_INTERVAL);
    }
    bail!("cannot tell whether claim UID {} still has these devices: {cause}", question.claim)
}

fn ask(socket: &Path, question: &Question) -> Result<Verdict> {
    let mut agent = UnixStream::connect(socket)?;
    agent.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    writeln!(agent, "{}", serde_json::to_string(question)?)?;
    let mut answer = String::new();
    BufReader::new(agent).read_line(&mut answer)?;
    Ok(serde_json::from_str(&answer)?)
}
