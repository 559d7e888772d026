//! Runs one [`Step`] of a daemon. The wait is bounded, since the program may be stuck in a driver.

use std::fs::File;
use std::io::{Seek, Write};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use polydra_model::service::Step;
use rustix::fs::{MemfdFlags, memfd_create};

use super::program::{self, Outcome};

const DEADLINE: Duration = Duration::from_secs(5);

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

/// The input is a file, which unlike a pipe can block neither side.
fn run_to_end(mut command: Command, input: &str) -> Result<(ExitStatus, String)> {
    let mut stdin = File::from(memfd_create("input", MemfdFlags::CLOEXEC)?);
    writeln!(stdin, "{input}")?;
    stdin.rewind()?;
    match program::run_within(command.stdin(stdin), DEADLINE)? {
        Outcome::Ended { status, output } => Ok((status, output)),
        Outcome::StillRunning(mut child) => {
            drop(child.kill());
            drop(std::thread::Builder::new().spawn(move || child.wait()));
            bail!("it did not end within {} s", DEADLINE.as_secs())
        }
    }
}
