//! Runs the built programs, and reads their HTTP ports.

use std::process::{Child, Command};

use polydra_compatibility::Lines;

/// A command for one of the workspace's programs, with an empty environment.
pub fn program(name: &str) -> Command {
    let mut command = Command::new(polydra_test_support::program(name));
    command.env_clear();
    command
}

#[track_caller]
pub fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A process that is killed when this is dropped.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        drop((self.0.kill(), self.0.wait()));
    }
}

/// The body of an HTTP GET, which is empty until the program listens.
pub fn get(address: &str, path: &str) -> String {
    let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
    let answer = agent.get(format!("http://{address}{path}")).call();
    answer.and_then(|mut answer| answer.body_mut().read_to_string()).unwrap_or_default()
}

/// Each metric's type, and each label of each of its series.
pub fn metrics(address: &str) -> Lines {
    let mut lines = Lines::new();
    for line in get(address, "/metrics").lines() {
        if let Some(typed) = line.strip_prefix("# TYPE ") {
            lines.insert(format!("metric {typed}"));
        } else if let Some((name, labels)) = line.split_once('{').filter(|_| !line.starts_with('#'))
        {
            let labels = labels.split("\",").filter_map(|label| label.split_once("=\""));
            lines.extend(labels.map(|(label, _)| format!("metric {name} has {label}")));
        }
    }
    lines
}
