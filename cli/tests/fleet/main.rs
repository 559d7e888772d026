//! The fleet's commands against a fake API server. `INSTA_UPDATE=always` rewrites the snapshots.

#![cfg(test)]

mod compatibility;
mod connection;
mod conventions;
mod doctor;
mod fleets;
mod moves;
mod objects;
mod server;
mod views;

use std::path::Path;
use std::process::Command;

use polydra_test_support::Listener;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use server::World;

/// A running server, and a kubeconfig whose contexts are a tenant's and a stranger's namespace.
struct Cluster {
    server: Listener,
    kubeconfig: NamedTempFile,
}

impl Cluster {
    fn new(world: World) -> Self {
        let server = server::start(world);
        let context = |name, namespace| {
            json!({
                "name": name,
                "context": {"cluster": "mock", "user": "me", "namespace": namespace},
            })
        };
        let config = json!({
            "clusters": [{"name": "mock", "cluster": {"server": server.url()}}],
            "contexts": [context("mock", "team"), context("lost", "default")],
            "users": [{"name": "me", "user": {}}],
            "current-context": "mock",
        });
        let kubeconfig = NamedTempFile::new().unwrap();
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        Self { server, kubeconfig }
    }

    /// Runs `polydra` or one of the kubectl launchers that are built beside it.
    fn command(&self, program: &str, args: &str) -> Command {
        let mut command =
            Command::new(Path::new(env!("CARGO_BIN_EXE_polydra")).with_file_name(program));
        command.env_clear().env("KUBECONFIG", self.kubeconfig.path()).args(args.split(' '));
        command
    }

    fn polydra(&self, args: &str) -> Command {
        self.command("polydra", args)
    }

    #[track_caller]
    fn json(&self, args: &str) -> Value {
        serde_json::from_slice(&self.polydra(args).arg("-ojson").output().unwrap().stdout).unwrap()
    }

    /// Each command, with all that it printed and its exit code.
    fn transcript(&self, commands: &[&str]) -> String {
        let one = |args: &&str| format!("$ polydra {args}\n{}\n", outcome(&mut self.polydra(args)));
        commands.iter().map(one).collect()
    }
}

fn outcome(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    let errors: String = text(output.stderr).lines().map(|line| format!("2> {line}\n")).collect();
    let code = output.status.code().filter(|_| !output.status.success());
    text(output.stdout) + &errors + &code.map(|code| format!("exit {code}\n")).unwrap_or_default()
}

/// Compares the text with `snapshots/NAME.snap`.
fn assert_snapshot(name: &str, text: &str) {
    insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(name, text);
    });
}
