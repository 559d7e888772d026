//! `polydra capture`: writes what one discovery read into a file, from which `polydra-sim --replay`
//! builds the host again.
//!
//! Discovery runs in a child process that is a second copy of this program. [`trace`] sees the
//! files that the child reads, however a family reads them, and the child reports the answers that
//! came from anything but a file, such as a vendor's library. [`scrub`] then replaces whatever
//! identifies the machine.

mod format;
mod identifiers;
mod mirror;
mod scrub;
mod trace;

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use clap::Args as _;
use polydra_config::ConfigFile;
use polydra_model::host::Answer;
use polydra_model::{Host, text};

use crate::discover::{HostArgs, Scan};
use crate::files::{self, STANDARD_STREAM};
use format::Capture;
use mirror::Mirror;
use trace::{Access, Trace};

/// This variable is set for the child that runs discovery.
const CHILD_VARIABLE: &str = "POLYDRA_CAPTURE_CHILD";

#[derive(clap::Args)]
pub struct Args {
    /// The file to write, or - for standard output
    file: PathBuf,

    /// Replace FILE if it exists
    #[arg(long)]
    force: bool,

    /// The node's name, to be replaced wherever it occurs
    #[arg(long, env = "POLYDRA_NODE_NAME", value_name = "NAME")]
    node_name: Option<String>,

    #[command(flatten)]
    host: HostArgs,
}

pub fn run(args: &Args) -> Result<()> {
    if env::var_os(CHILD_VARIABLE).is_some() {
        return discover_watched(&args.host);
    }
    args.host.check_root()?;
    let root = args.host.host_root.canonicalize()?;
    let is_to_file = args.file != Path::new(STANDARD_STREAM);
    let cannot_write = || format!("cannot write {}", args.file.display());
    let draft = is_to_file.then(|| draft_of(args)).transpose().with_context(cannot_write)?;
    let config = args.host.config.as_deref().map(config_text).transpose()?;

    let (accesses, answers) = watch_discovery(&root, config.clone().unwrap_or_default())?;
    let mut capture = Capture {
        flags: flags(&args.host),
        labels: args.host.node_labels.iter().cloned().collect(),
        config,
        files: mirror(&root, accesses, &args.host)?,
        answers,
    };
    let replaced = scrub::scrub(&mut capture, args.node_name.as_deref())?;
    let text = capture.render()?;

    match draft {
        Some(mut draft) => {
            draft.write_all(text.as_bytes()).with_context(cannot_write)?;
            let saved = if args.force {
                draft.persist(&args.file)
            } else {
                draft.persist_noclobber(&args.file)
            };
            saved.with_context(cannot_write)?;
        }
        None => files::print(&text)?,
    }
    eprintln!(
        "Captured {} paths and {} answers, and replaced {replaced} identifiers. Read the file \
         before you share it.",
        capture.files.len(),
        capture.answers.len()
    );
    Ok(())
}

/// A temporary file beside the real one. It is made first, so that a slow discovery is not wasted
/// on a path that cannot be written.
fn draft_of(args: &Args) -> Result<tempfile::NamedTempFile> {
    if let Ok(existing) = args.file.symlink_metadata() {
        ensure!(existing.is_file(), "it is not a regular file; - stands for standard output");
        ensure!(args.force, "it exists; give --force to replace it");
    }
    Ok(tempfile::NamedTempFile::new_in(args.file.parent().unwrap_or(&args.file))?)
}

/// The text of a config file that has been checked.
fn config_text(path: &Path) -> Result<String> {
    let bytes = ConfigFile::read(path)?;
    ConfigFile::from_bytes(path, &bytes)?;
    Ok(text::decode(&bytes)?)
}

/// The container runtime and the families' own flags, whether they were typed or came from the
/// environment.
fn flags(args: &HostArgs) -> BTreeMap<String, String> {
    let families = polydra_families::Flags::augment_args(clap::Command::new("families"));
    let whole = Args::augment_args(clap::Command::new("capture"));
    let given = whole.ignore_errors(true).get_matches_from(env::args_os().skip(1));
    let flag = |flag: &clap::Arg| {
        let value = given.get_raw(flag.get_id().as_str())?.next()?;
        Some((flag.get_long()?.to_owned(), value.to_string_lossy().into_owned()))
    };
    let runtime = args.container_runtime.clone().map(|name| ("container-runtime".into(), name));
    families.get_arguments().filter_map(flag).chain(runtime).collect()
}

/// Runs discovery in a traced child. Returns the paths that it used, and the other answers that it
/// got.
fn watch_discovery(root: &Path, config: String) -> Result<(Vec<Access>, Vec<Answer>)> {
    const CANNOT_WATCH: &str =
        "cannot watch discovery, which needs Linux 5.3 and leave to ptrace a child";
    let mut command = Command::new("/proc/self/exe");
    command.args(env::args_os().skip(1)).env(CHILD_VARIABLE, "1").current_dir(root);
    let mut child =
        trace::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped())).context(CANNOT_WATCH)?;
    let (mut input, output) = child.stdin.take().zip(child.stdout.take()).context(CANNOT_WATCH)?;
    let exchange = thread::spawn(move || {
        input.write_all(config.as_bytes())?;
        drop(input);
        // Only one line is read, because a hung thread of the child would hold the pipe open.
        let mut line = String::new();
        BufReader::new(output).read_line(&mut line)?;
        anyhow::Ok(serde_json::from_str(&line)?)
    });
    let watched = trace::watch(&child, root);
    child.kill()?;
    let Trace { accesses, has_succeeded } = watched.context(CANNOT_WATCH)?;
    ensure!(has_succeeded, "discovery failed, so nothing was captured");
    Ok((accesses, exchange.join().ok().context("discovery's answers were lost")??))
}

/// What the child runs. The config comes on standard input, and the answers go to standard output.
fn discover_watched(args: &HostArgs) -> Result<()> {
    let config = io::read_to_string(io::stdin())?;
    let config = ConfigFile::from_bytes(Path::new("-"), config.as_bytes())?;
    let (capture, answers) = mpsc::channel();
    Scan::run_on(Host::new(".").captured_by(capture), &config, args);
    let answers: Vec<Answer> = answers.try_iter().collect();
    files::print(&(serde_json::to_string(&answers)? + "\n"))
}

/// Builds the tree of files on another thread, because a file system that hung discovery would hang
/// this too.
fn mirror(
    root: &Path,
    accesses: Vec<Access>,
    args: &HostArgs,
) -> Result<BTreeMap<String, format::Entry>> {
    let (host, (sender, receiver)) = (Host::new(root), mpsc::channel());
    let hung = accesses.iter().find(|access| access.hangs).map(|access| access.path.clone());
    thread::spawn(move || drop(sender.send(Mirror::of(host, accesses))));
    receiver.recv_timeout(args.families.discovery_deadline()).with_context(|| {
        format!("the file system of {} does not answer", hung.as_deref().unwrap_or(root).display())
    })
}
