//! What kubectl's users expect of any command.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::*;
use crate::fleets::mixed;

#[test]
fn a_failure_is_no_empty_answer() {
    let cluster = Cluster::new(World { broken: "resourceclaims", ..mixed() });
    let failed = cluster.transcript(&["devices"]);
    let bad = ["devices z", "devices a,b", "usage -n A", "top --context none", "devices -l host=z"];
    assert_snapshot("failures", &(failed + &Cluster::new(mixed()).transcript(&bad)));
}

#[test]
fn flags_may_come_first_and_all_namespaces_wins() {
    let cluster = Cluster::new(mixed());
    assert_eq!(cluster.json("--context lost -n lab devices"), cluster.json("devices -n lab"));
    assert_eq!(cluster.json("devices -n lab -A"), cluster.json("devices"));
}

#[test]
fn only_our_own_colours_reach_the_terminal() {
    let cluster = Cluster::new(mixed());
    for format in ["table", "wide", "json", "yaml"] {
        let mut command = cluster.polydra(&format!("devices -o {format}"));
        assert!(!outcome(&mut command).contains('\x1b'), "{format}");
        assert!(
            !outcome(command.envs([("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")])).contains('\x1b')
        );
    }
    let coloured = outcome(cluster.polydra("devices f").env("CLICOLOR_FORCE", "1"));
    assert!(
        coloured.contains("\x1b[32mfree\x1b[0m") && !coloured.contains("\x1b[31mGPU"),
        "{coloured}"
    );
}

#[test]
fn it_is_a_kubectl_plugin() {
    let cluster = Cluster::new(mixed());
    let plugin = |args| outcome(&mut cluster.command("kubectl-polydra", args));
    assert_eq!(plugin("devices"), outcome(&mut cluster.polydra("devices")));
    assert!(plugin("top --help").contains("Usage: kubectl polydra top"));
}

#[test]
fn shells_and_kubectl_get_completions() {
    let cluster = Cluster::new(World::default());
    for (typed, answer) in [
        ("to", "top topology :4"),
        ("-n team usage --by n", "node namespace :4"),
        ("top --sort", "--sort-by :4"),
        ("devices --output=w", "wide :4"),
        ("--context ", "mock lost :4"),
        ("doctor --kubeconfig ", ":0"),
    ] {
        let lines = outcome(&mut cluster.command("kubectl_complete-polydra", typed));
        let words = lines.lines().filter_map(|line| line.split('\t').next());
        assert_eq!(Vec::from_iter(words).join(" "), answer, "{typed}");
    }
    let script = r#"source <("$0" completion bash); COMP_WORDS=(polydra usage --by cl) COMP_CWORD=3
        _polydra polydra cl --by; echo "${COMPREPLY[*]}""#;
    assert_eq!(
        outcome(Command::new("bash").args(["-c", script, env!("CARGO_BIN_EXE_polydra")])),
        "class\n"
    );
}

#[test]
fn a_watch_repeats_until_its_reader_leaves() {
    let cluster = Cluster::new(mixed());
    let mut child = cluster
        .polydra("top a --watch --interval 1")
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.filter(|line| line.starts_with("NODE")).take(2).count(), 2);
    assert!(child.wait().unwrap().success());
}
