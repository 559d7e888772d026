//! Runs one [`Step`] of a daemon. The wait is bounded, since the program may be stuck in a driver.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::process::{Command, ExitStatus};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use polydra_model::service::Step;
use rustix::fs::{MemfdFlags, memfd_create};

const DEADLINE: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(2);
const MAX_ANSWER_BYTES: u64 = 512;

/// The step's program and arguments, with no variables.
pub fn command(step: &Step) -> Command {
    let mut command = Command::new(&step.program);
    command.args(&step.args).env_clear();
    command
}

/// Runs the step's [`command`], and returns the first line that it wrote. `log` says where the
/// daemon explains a wrong answer.
pub fn run(command: Command, step: &Step, last_answer: &str, log: &str) -> Result<String> {
    let input = step.input.replace(Step::LAST_ANSWER, last_answer);
    let program = step.program.file_name().unwrap_or_default().to_string_lossy();
    let words = step.args.iter().chain([&input]).filter(|word| !word.is_empty());
    let title = words.fold(program.into_owned(), |title, word| format!("{title} {word}"));
    let (status, output) =
        run_to_end(command, &input).with_context(|| format!("cannot run `{title}`"))?;
    ensure!(status.success(), "`{title}` ended with {status}: {}", output.trim());
    let answer = output.lines().next();
    let is_expected = |start: &String| answer.is_some_and(|answer| answer.starts_with(start));
    ensure!(
        step.answers.is_empty() || step.answers.iter().any(is_expected),
        "`{title}` answered {:?}; {log} may say why",
        output.trim()
    );
    Ok(answer.unwrap_or_default().to_owned())
}

/// The input and the output are files, which unlike pipes can block neither side.
fn run_to_end(mut command: Command, input: &str) -> Result<(ExitStatus, String)> {
    let in_memory = || memfd_create("step", MemfdFlags::CLOEXEC).map(File::from);
    let (mut stdin, mut output) = (in_memory()?, in_memory()?);
    writeln!(stdin, "{input}")?;
    stdin.rewind()?;
    let mut child =
        command.stdin(stdin).stdout(output.try_clone()?).stderr(output.try_clone()?).spawn()?;
    let deadline = Instant::now() + DEADLINE;
    while Instant::now() < deadline {
        if let Some(status) = child.try_wait()? {
            let mut said = Vec::new();
            output.rewind()?;
            output.take(MAX_ANSWER_BYTES).read_to_end(&mut said)?;
            return Ok((status, String::from_utf8_lossy(&said).into_owned()));
        }
        sleep(POLL_INTERVAL);
    }
    drop(child.kill());
    drop(std::thread::Builder::new().spawn(move || child.wait()));
    bail!("it did not end within {} s", DEADLINE.as_secs())
}
