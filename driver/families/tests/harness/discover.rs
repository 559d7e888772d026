//! Runs `polydra discover` on a simulated host, and reads what it found.

use std::path::Path;
use std::process::{Command, Output};

use polydra_sim::Tree;
use serde_json::Value;
use tempfile::TempDir;

pub fn command(root: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_polydra"));
    command.args(["discover", "--host-root"]).arg(root).env("POLYDRA_TPU_METADATA_ADDRESS", "none");
    command
}

pub fn run(root: &Path, flags: &[&str]) -> Output {
    let preload = Some(Tree::open(root).preload()).filter(|library| library.exists());
    command(root).args(flags).envs(preload.map(|library| ("LD_PRELOAD", library))).output().unwrap()
}

/// The flag for a NodeConfig with these fields.
pub fn config(tree: &Tree, fields: &str) -> String {
    tree.write(
        "config.yaml",
        format!("apiVersion: polydra.dev/v1beta1\nkind: NodeConfig\n{fields}\n"),
    )
    .unwrap();
    format!("--config={}", tree.path("config.yaml").display())
}

pub fn stdout(root: &Path, flags: &[&str]) -> String {
    let output = run(root, flags);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The JSON that `polydra discover` printed.
pub struct Found(pub Value);

impl Found {
    pub fn at(root: &Path, flags: &[&str]) -> Self {
        Self(serde_json::from_str(&stdout(root, &[&["-o=json"], flags].concat())).unwrap())
    }

    pub fn on(tree: &Tree) -> Self {
        Self::at(tree.root(), &[])
    }

    pub fn configured(tree: &Tree, fields: &str) -> Self {
        Self::at(tree.root(), &[&config(tree, fields)])
    }

    pub fn without_ioctls(tree: &Tree) -> Self {
        Self(
            serde_json::from_slice(&command(tree.root()).arg("-o=json").output().unwrap().stdout)
                .unwrap(),
        )
    }

    /// One attribute of every device.
    pub fn column(&self, attribute: &str) -> Vec<Value> {
        self.devices().iter().map(|device| device["attributes"][attribute].clone()).collect()
    }

    /// Each device's capacity in MiB.
    pub fn memory(&self) -> Vec<Option<u64>> {
        let mib = |device: &Value| {
            Some(device["capacity"]["memory"].as_str()?.parse::<u64>().unwrap() >> 20)
        };
        self.devices().iter().map(mib).collect()
    }

    /// The indexes of the devices that are not healthy.
    pub fn unhealthy(&self) -> Vec<usize> {
        (0..self.devices().len())
            .filter(|index| self.devices()[*index]["healthy"] != true)
            .collect()
    }

    pub fn devices(&self) -> &[Value] {
        self.0["devices"].as_array().unwrap()
    }

    pub fn names(&self) -> Vec<&str> {
        self.devices().iter().map(|device| device["name"].as_str().unwrap()).collect()
    }

    /// Asserts that one device has these attributes among its others. `null` means absent.
    #[track_caller]
    pub fn assert_attributes(&self, index: usize, expected: Value) {
        for (name, value) in expected.as_object().unwrap() {
            assert_eq!(self.devices()[index]["attributes"][name], *value, "{name}");
        }
    }

    #[track_caller]
    pub fn assert_problem(&self, part: &str) {
        assert!(
            self.0["problems"].to_string().contains(part),
            "expected {part:?} in {:#}",
            self.0["problems"]
        );
    }

    #[track_caller]
    pub fn assert_no_problems(&self) {
        assert_eq!(self.0["problems"], serde_json::json!([]));
    }
}

pub fn simulate(profile: &str) -> (TempDir, Tree) {
    let dir = tempfile::tempdir().unwrap();
    let tree = polydra_sim::build(profile, dir.path()).unwrap();
    (dir, tree)
}

pub fn empty_host() -> (TempDir, Tree) {
    let dir = tempfile::tempdir().unwrap();
    let tree = Tree::create(dir.path()).unwrap();
    (dir, tree)
}
