//! Asks the node's agents whether a container may start.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use polydra_model::guard::Verdict;
use polydra_model::host::entry_names;
use serde::Serialize;

/// How long the hook keeps asking, which is long enough for an agent to restart. Together with one
/// last `ANSWER_TIMEOUT`, it stays within the 30 seconds that the runtime gives the hook.
const RETRY_FOR: Duration = Duration::from_secs(15);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(12);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// Succeeds once an agent with a socket in `sockets` admits the container. If none decides in time,
/// the error starts with `undecided`.
pub fn require_admission(sockets: &Path, question: &impl Serialize, undecided: &str) -> Result<()> {
    let started = Instant::now();
    let mut cause = "no agent of Polydra answers on this node".to_owned();
    while started.elapsed() < RETRY_FOR {
        for name in entry_names(sockets).iter().take_while(|_| started.elapsed() < RETRY_FOR) {
            match ask(&sockets.join(name), question) {
                Ok(Verdict::Admitted) => return Ok(()),
                Ok(Verdict::Refused(cause)) => bail!(cause),
                Ok(Verdict::Unknown(latest)) => cause = latest,
                // An agent that was killed leaves its socket behind.
                Err(_) => {}
            }
        }
        sleep(RETRY_INTERVAL);
    }
    bail!("{undecided}: {cause}")
}

fn ask(socket: &Path, question: &impl Serialize) -> Result<Verdict> {
    let mut agent = UnixStream::connect(socket)?;
    agent.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    writeln!(agent, "{}", serde_json::to_string(question)?)?;
    let mut answer = String::new();
    BufReader::new(agent).read_line(&mut answer)?;
    Ok(serde_json::from_str(&answer)?)
}
