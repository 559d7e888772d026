//! Shell completion: scripts for `polydra`, and answers for kubectl, which asks at each key.

use std::ffi::OsString;

use anyhow::Result;
use clap::{Arg, Command};
use clap_complete::Shell;
use kube::config::Kubeconfig;

use crate::{files, invocation, terminal};

/// What kubectl's shell scripts do beside offering the candidates.
const OFFER_FILES: u8 = 0;
const OFFER_NO_FILES: u8 = 4;

#[derive(clap::Args)]
pub struct Args {
    /// The shell to print a script for
    shell: Shell,
}

pub fn run(args: &Args, mut root: Command) -> Result<()> {
    // The generator panics if its writer fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut root, "polydra", &mut script);
    files::print(&String::from_utf8(script)?)
}

/// The last word is the one that is being typed.
pub fn answer_kubectl(mut root: Command, mut words: Vec<OsString>) -> Result<()> {
    root.build();
    let typed = words.pop().unwrap_or_default().to_string_lossy().into_owned();
    let words = invocation::command_first(words);
    let command = words.first().and_then(|name| root.find_subcommand(name));
    let before = words.last().map(|word| word.to_string_lossy()).unwrap_or_default();
    // Before a command is named, a flag is any command's.
    let flag = |word: &str| {
        let mut all =
            command.into_iter().chain(root.get_subcommands().filter(|_| command.is_none()));
        all.find_map(|own| {
            own.get_arguments().find(|arg| is_named(arg, word) && arg.get_action().takes_values())
        })
    };
    let joined = typed.split_once('=').and_then(|(name, start)| Some((flag(name)?, start)));
    let (candidates, start, takes_files) =
        match (joined.or(flag(&before).map(|arg| (arg, &*typed))), command) {
            (Some((arg, start)), _) => (values(arg), start, is_path(arg)),
            (None, _) if typed.starts_with('-') => {
                let flags = command.unwrap_or(&root).get_arguments();
                let flags = flags.filter_map(|arg| {
                    Some(described(&format!("--{}", arg.get_long()?), arg.get_help()))
                });
                (flags.collect(), &*typed, false)
            }
            (None, Some(command)) => (
                command.get_positionals().flat_map(values).collect(),
                &*typed,
                command.get_positionals().any(is_path),
            ),
            (None, None) => {
                let commands =
                    root.get_subcommands().map(|own| described(own.get_name(), own.get_about()));
                (commands.collect(), &*typed, false)
            }
        };
    let lines =
        candidates.into_iter().filter(|own: &String| own.starts_with(start)).map(|own| own + "\n");
    let directive = if takes_files { OFFER_FILES } else { OFFER_NO_FILES };
    files::print(&format!("{}:{directive}\n", String::from_iter(lines)))
}

fn is_named(arg: &Arg, word: &str) -> bool {
    let short = arg.get_short().map(|short| format!("-{short}"));
    arg.get_long().is_some_and(|long| word.strip_prefix("--") == Some(long))
        || short.as_deref() == Some(word)
}

fn is_path(arg: &Arg) -> bool {
    arg.get_value_hint() == clap::ValueHint::AnyPath
}

fn values(arg: &Arg) -> Vec<String> {
    if arg.get_long() == Some("context") {
        let contexts = Kubeconfig::read().map(|config| config.contexts).unwrap_or_default();
        return contexts.iter().map(|own| terminal::safe(&own.name).into()).collect();
    }
    arg.get_possible_values().iter().map(|value| value.get_name().into()).collect()
}

fn described(word: &str, help: Option<&clap::builder::StyledStr>) -> String {
    format!("{word}\t{}", help.map(ToString::to_string).unwrap_or_default().replace('\n', " "))
}
