//! `polydra migrate` against a fake API server.

#![cfg(test)]

mod compatibility;
mod owners;
mod refusals;
mod round_trip;
mod server;
mod world;

use std::process::{Child, Command, Output, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use polydra_test_support::{Listener, Wait};
use serde_json::{Value, json};

use world::{GPU, SWITCH, TAKEOVER, World};

struct Cluster {
    world: Arc<Mutex<World>>,
    listener: Listener,
}

impl Cluster {
    /// The vendor serves every node, with a DaemonSet that has no switch.
    fn new(nodes: &[&str]) -> Self {
        let world = Arc::new(Mutex::new(World::new(nodes)));
        let listener = server::serving(world.clone()).listen("default");
        Self { world, listener }
    }

    fn with_operator(nodes: &[&str]) -> Self {
        let cluster = Self::new(nodes);
        cluster.world().set["spec"]["template"]["spec"]["nodeSelector"] = json!({SWITCH: "true"});
        cluster
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    fn spawn(&self, args: &str) -> Child {
        let mut command = Command::new(env!("CARGO_BIN_EXE_polydra"));
        command.env_clear().env("POLYDRA_TIMEOUT", "30s");
        command.args(["migrate", "--status-period=200ms", "--kubeconfig"]);
        command.arg(self.listener.kubeconfig()).args(args.split(' '));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    #[track_caller]
    fn succeeds(&self, args: &str) -> String {
        self.check(self.spawn(args), true)
    }

    #[track_caller]
    fn fails(&self, args: &str) -> String {
        self.check(self.spawn(args), false)
    }

    /// Returns all that it printed.
    #[track_caller]
    fn check(&self, child: Child, succeeds: bool) -> String {
        let Output { status, stdout, stderr } = child.wait_with_output().unwrap();
        let text = String::from_utf8([stdout, stderr].concat()).unwrap();
        assert_eq!(status.success(), succeeds, "{text}");
        assert_eq!(self.world().violations, [""; 0], "{text}");
        text
    }

    fn served_by(&self, node: &str) -> Value {
        self.world().host(node).status["devices"][0]["servedBy"].clone()
    }

    fn run_old_pod(&self, node: &str) {
        let container = json!({"name": "main", "resources": {"limits": {GPU: "1"}}});
        let metadata = json!({"namespace": "ml", "name": "train"});
        let mut world = self.world();
        let host = world.host(node);
        host.workloads.push(json!({"metadata": metadata, "spec": {"containers": [container]}}));
        host.status["devices"][0]["holders"] = json!([{"namespace": "ml", "pod": "train"}]);
    }

    #[track_caller]
    fn wait_until(&self, condition: impl Fn(&mut World) -> bool) {
        let wait = Wait::up_to(Duration::from_secs(30)).every(Duration::from_millis(10));
        wait.until("the command to get that far", || condition(&mut self.world()));
    }
}

#[track_caller]
fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}
