//! The fleet's commands against a mock API server. `UPDATE_SNAPSHOTS=1` rewrites what is expected.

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

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use server::World;

struct Cluster(NamedTempFile);

impl Cluster {
    fn new(world: World) -> Self {
        let context = |name, namespace| json!({"name": name, "context": {"cluster": "mock", "user": "me", "namespace": namespace}});
        let config = json!({
            "clusters": [{"name": "mock", "cluster": {"server": server::start(world)}}],
            "contexts": [context("mock", "team"), context("lost", "default")],
            "users": [{"name": "me", "user": {}}],
            "current-context": "mock",
        });
        let kubeconfig = NamedTempFile::new().unwrap();
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        Self(kubeconfig)
    }

    fn command(&self, program: &str, args: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("KUBECONFIG", self.0.path()).args(args.split(' '));
        command
    }

    fn polydra(&self, args: &str) -> Command {
        self.command(env!("CARGO_BIN_EXE_polydra"), args)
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

#[track_caller]
fn assert_snapshot(name: &str, text: &str) {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fleet/snapshots/{name}.txt"));
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&path, text).unwrap();
    }
    let expected = std::fs::read_to_string(&path).unwrap();
    assert!(text == expected, "{} differs; this was printed:\n{text}", path.display());
}
