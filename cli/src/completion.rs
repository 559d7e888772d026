//! Shell completion: a script for `polydra`, and the answers to kubectl, which runs this program
//! whenever the user presses Tab after `kubectl polydra`.

use std::ffi::OsString;

use anyhow::Result;
use clap::{Arg, Command};
use clap_complete::Shell;
use kube::config::Kubeconfig;

use crate::{files, invocation, terminal};

/// The directive that has kubectl's shell script offer file names beside our candidates.
const OFFER_FILES: u8 = 0;
/// The directive that has it offer only our candidates.
const OFFER_NO_FILES: u8 = 4;

#[derive(clap::Args)]
pub struct Args {
    /// The shell to print a script for
    shell: Shell,
}

pub fn run(args: &Args, mut root: Command) -> Result<()> {
    // The generator panics if its writer fails, so it writes to memory and not to standard output.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut root, "polydra", &mut script);
    files::print(&String::from_utf8(script)?)
}

/// What may be typed next.
struct Candidates<'a> {
    /// Each is a value, with a description after a tab if it has one.
    lines: Vec<String>,
    /// What the user has typed of it so far.
    prefix: &'a str,
    takes_files: bool,
}

/// Prints the completions of the last argument, which is the one that is being typed.
pub fn answer_kubectl(mut root: Command, mut arguments: Vec<OsString>) -> Result<()> {
    root.build();
    let typed = arguments.pop().unwrap_or_default().to_string_lossy().into_owned();
    let earlier = invocation::command_first(arguments);
    let Candidates { lines, prefix, takes_files } = candidates(&root, &earlier, &typed);
    let lines = lines.into_iter().filter(|line| line.starts_with(prefix)).map(|line| line + "\n");
    let directive = if takes_files { OFFER_FILES } else { OFFER_NO_FILES };
    files::print(&format!("{}:{directive}\n", String::from_iter(lines)))
}

fn candidates<'a>(root: &Command, earlier: &[OsString], typed: &'a str) -> Candidates<'a> {
    let command = earlier.first().and_then(|name| root.find_subcommand(name));
    let previous = earlier.last().map(|argument| argument.to_string_lossy()).unwrap_or_default();
    // Until a command is named, a flag may belong to any command.
    let flag_with_value = |name: &str| {
        let commands = root.get_subcommands().filter(|_| command.is_none());
        let mut flags = command.into_iter().chain(commands).flat_map(Command::get_arguments);
        flags.find(|flag| is_named(flag, name) && flag.get_action().takes_values())
    };
    let joined =
        typed.split_once('=').and_then(|(name, prefix)| Some((flag_with_value(name)?, prefix)));
    if let Some((flag, prefix)) = joined.or(flag_with_value(&previous).map(|flag| (flag, typed))) {
        return Candidates { lines: values(flag), prefix, takes_files: is_path(flag) };
    }
    let (lines, takes_files) = if typed.starts_with('-') {
        let line =
            |flag: &Arg| Some(described(&format!("--{}", flag.get_long()?), flag.get_help()));
        (command.unwrap_or(root).get_arguments().filter_map(line).collect(), false)
    } else if let Some(command) = command {
        (
            command.get_positionals().flat_map(values).collect(),
            command.get_positionals().any(is_path),
        )
    } else {
        let line = |command: &Command| described(command.get_name(), command.get_about());
        (root.get_subcommands().map(line).collect(), false)
    };
    Candidates { lines, prefix: typed, takes_files }
}

fn is_named(arg: &Arg, argument: &str) -> bool {
    let short = arg.get_short().map(|short| format!("-{short}"));
    arg.get_long().is_some_and(|long| argument.strip_prefix("--") == Some(long))
        || short.as_deref() == Some(argument)
}

fn is_path(arg: &Arg) -> bool {
    arg.get_value_hint() == clap::ValueHint::AnyPath
}

fn values(arg: &Arg) -> Vec<String> {
    if arg.get_long() == Some("context") {
        let contexts = Kubeconfig::read().map(|config| config.contexts).unwrap_or_default();
        return contexts.iter().map(|context| terminal::safe(&context.name).into()).collect();
    }
    arg.get_possible_values().iter().map(|value| value.get_name().into()).collect()
}

fn described(argument: &str, help: Option<&clap::builder::StyledStr>) -> String {
    format!("{argument}\t{}", help.map(ToString::to_string).unwrap_or_default().replace('\n', " "))
}
