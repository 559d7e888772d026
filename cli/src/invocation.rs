//! The command line as kubectl's users write it: under a plugin's name, and with flags first.

use std::ffi::OsString;
use std::path::Path;

pub const PLUGIN: &str = "kubectl-polydra";
pub const COMPLETER: &str = "kubectl_complete-polydra";

/// The flags that may come before the command, and whether each takes a value.
const LEADING: [(&str, Option<&str>, bool); 6] = [
    ("--context", None, true),
    ("--kubeconfig", None, true),
    ("--namespace", Some("-n"), true),
    ("--selector", Some("-l"), true),
    ("--output", Some("-o"), true),
    ("--all-namespaces", Some("-A"), false),
];

pub fn is_called(name: &str) -> bool {
    std::env::args_os().next().is_some_and(|own| Path::new(&own).file_name() == Some(name.as_ref()))
}

/// The arguments, without the program's name, with the command moved before kubectl's flags.
pub fn command_first(mut words: Vec<OsString>) -> Vec<OsString> {
    let mut at = 0;
    while let Some(length) = words.get(at).and_then(|word| flag_length(&word.to_string_lossy())) {
        at += length;
    }
    if let Some(leading) = words.get_mut(..=at) {
        leading.rotate_right(1);
    }
    words
}

/// How many words the leading flag that begins with this one has.
fn flag_length(word: &str) -> Option<usize> {
    LEADING.iter().find_map(|&(long, short, has_value)| {
        let is_joined = word.strip_prefix(long).is_some_and(|rest| rest.starts_with('='))
            || short.is_some_and(|short| word.starts_with(short));
        let is_alone = word == long || Some(word) == short;
        (is_alone || is_joined).then_some(1 + usize::from(is_alone && has_value))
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
            let words = |text: &str| Vec::from_iter(text.split(' ').map(OsString::from));
            assert_eq!(command_first(words(given)), words(meant));
        }
    }
}
