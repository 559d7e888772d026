//! Accepts the command line as kubectl's users write it: under a plugin's name, and with flags
//! before the command.

use std::ffi::OsString;
use std::path::Path;

/// The file name by which kubectl finds `kubectl polydra`.
pub const PLUGIN: &str = "kubectl-polydra";
/// The file name by which kubectl finds that plugin's completions.
pub const COMPLETER: &str = "kubectl_complete-polydra";

/// One of kubectl's flags, which may come before the command.
struct LeadingFlag {
    long: &'static str,
    short: Option<&'static str>,
    takes_value: bool,
}

const LEADING_FLAGS: [LeadingFlag; 6] = [
    LeadingFlag { long: "--context", short: None, takes_value: true },
    LeadingFlag { long: "--kubeconfig", short: None, takes_value: true },
    LeadingFlag { long: "--namespace", short: Some("-n"), takes_value: true },
    LeadingFlag { long: "--selector", short: Some("-l"), takes_value: true },
    LeadingFlag { long: "--output", short: Some("-o"), takes_value: true },
    LeadingFlag { long: "--all-namespaces", short: Some("-A"), takes_value: false },
];

/// Whether this program was started under that file name.
pub fn is_called(name: &str) -> bool {
    std::env::args_os()
        .next()
        .is_some_and(|program| Path::new(&program).file_name() == Some(name.as_ref()))
}

/// Moves the command in front of any of kubectl's flags. The arguments exclude the program's name.
pub fn command_first(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let mut position = 0;
    while let Some(length) =
        arguments.get(position).and_then(|argument| flag_length(&argument.to_string_lossy()))
    {
        position += length;
    }
    if let Some(leading) = arguments.get_mut(..=position) {
        leading.rotate_right(1);
    }
    arguments
}

/// How many arguments belong to the leading flag that starts with this one, or `None` if it is no
/// such flag.
fn flag_length(argument: &str) -> Option<usize> {
    LEADING_FLAGS.iter().find_map(|&LeadingFlag { long, short, takes_value }| {
        let is_joined = argument.strip_prefix(long).is_some_and(|rest| rest.starts_with('='))
            || short.is_some_and(|short| argument.starts_with(short));
        let is_alone = argument == long || Some(argument) == short;
        (is_alone || is_joined).then_some(1 + usize::from(is_alone && takes_value))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubectls_flags_may_come_first() {
        for (given, meant) in [
            ("--context top -A -nteam usage --by node", "usage --context top -A -nteam --by node"),
            ("--output=json -l a=b top", "top --output=json -l a=b"),
            ("devices -n team", "devices -n team"),
            ("--version", "--version"),
            ("--context", "--context"),
        ] {
            let arguments = |text: &str| Vec::from_iter(text.split(' ').map(OsString::from));
            assert_eq!(command_first(arguments(given)), arguments(meant));
        }
    }
}
