//! Commands, flags, their variables, defaults and choices, as each program's help gives them.

use polydra_compatibility::{Lines, assert_kept};

use crate::programs::{program, stdout};

fn add_command(path: &[&str], lines: &mut Lines) {
    let (command, help) = (path.join(" "), stdout(program(path[0]).args(&path[1..]).arg("-h")));
    let mut section = "";
    let mut entries = Vec::<(&str, String)>::new();
    for line in help.lines().filter(|line| !line.is_empty()) {
        match (line.len() - line.trim_start().len(), entries.last_mut()) {
            (0, _) => section = line,
            (7.., Some((_, entry))) => *entry += line,
            _ => entries.push((section, line.trim().into())),
        }
    }
    lines.insert(command.clone());
    for (section, entry) in &entries {
        let (head, about) = entry.split_once("  ").unwrap_or((entry, ""));
        match *section {
            "Commands:" if head != "help" => add_command(&[path, &[head]].concat(), lines),
            "Commands:" => {}
            _ => lines.extend(facts(head, about).iter().map(|fact| format!("{command} {fact}"))),
        }
    }
}

/// `head` is like `-o, --output <FORMAT>`, or `[NODE]...` for an argument.
fn facts(head: &str, about: &str) -> Vec<String> {
    let names = Vec::from_iter(head.split([',', ' ']).filter(|word| word.starts_with('-')));
    let name = *names.last().unwrap_or(&"ARGUMENT");
    let stated = |key: &str| Some(about.split_once(&format!("[{key}: "))?.1.split_once(']')?.0);
    let mut facts =
        Vec::from_iter(names.iter().rev().skip(1).map(|short| format!("{name} is {short}")));
    let is_switch = !names.is_empty() && !head.contains('<');
    facts.push(format!("{name}{}", if is_switch { "" } else { " takes a value" }));
    facts.extend(
        stated("env").map(|variable| format!("{name} reads {}", variable.trim_end_matches('='))),
    );
    // A default that has a space is a description, and not a value.
    facts.extend(
        stated("default")
            .filter(|value| !value.contains(' '))
            .map(|value| format!("{name} defaults to {value}")),
    );
    let choices = stated("possible values").into_iter().flat_map(|all| all.split(", "));
    facts.extend(choices.map(|choice| format!("{name} accepts {choice}")));
    facts
}

#[test]
fn every_command_and_flag_remains() {
    let mut lines = Lines::new();
    for name in ["polydra", "polydra-node", "polydra-controller", "polydra-sim"] {
        add_command(&[name], &mut lines);
    }
    let usage = String::from_utf8(program("polydra-hook").output().unwrap().stderr).unwrap();
    let verbs = usage.split(' ').find(|word| word.contains('|')).unwrap().split('|');
    lines.extend(verbs.map(|verb| format!("polydra-hook {verb}")));
    assert_kept("flags", &lines);
}
