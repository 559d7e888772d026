//! Bad settings stop the agent before it touches a cluster.

#![cfg(test)]

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

#[test]
fn a_bad_flag_is_named_with_what_was_expected() {
    let dir = tempfile::tempdir().unwrap();
    for (variable, value, expected) in [
        ("POLYDRA_NODE_NAME", "a,b", &["--node-name", "expected a Node's name"][..]),
        ("POLYDRA_MODE", "both", &["--mode", "possible values: auto, dra"]),
        ("POLYDRA_CDI_DIR", "cdi", &["--cdi-dir", "expected an absolute path"]),
        ("POLYDRA_HTTP_ADDRESS", "8080", &["--http-address", "expected :PORT or IP:PORT"]),
        ("POLYDRA_USEFUL_UTILIZATION", "10", &["--useful-utilization", "from 0 to under 1"]),
        ("POLYDRA_HOST_ROOT", "absent", &["--host-root absent", "expected a directory"]),
        (
            "POLYDRA_KUBELET_DIR",
            "/absent",
            &["--kubelet-dir /absent", "expected the kubelet's --root-dir"],
        ),
    ] {
        let mut agent = Command::new(env!("CARGO_BIN_EXE_polydra-node"));
        agent
            .current_dir(&dir)
            .env_clear()
            .env("POLYDRA_NODE_NAME", "node")
            .env("POLYDRA_KUBELET_DIR", dir.path());
        let output = agent.env(variable, value).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && expected.iter().all(|part| error.contains(part)),
            "{variable}: {error}"
        );
    }
}

/// The error output of `check-config`, or `None` if it passes.
fn complaint(agent: &Path, variable: &str, value: &Path) -> Option<String> {
    let output = Command::new(agent).arg("check-config").env_clear().env(variable, value).output();
    let output = output.unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

#[test]
fn the_check_before_an_upgrade_refuses_a_bad_config_a_bad_flag_and_a_damaged_hook() {
    let built = Path::new(env!("CARGO_BIN_EXE_polydra-node"));
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let [agent, hook, config] =
        ["polydra-node", "polydra-hook", "config.yaml"].map(|name| dir.path().join(name));
    fs::hard_link(built, &agent).unwrap();
    symlink(built.with_file_name("polydra-hook"), &hook).unwrap();
    let check = || complaint(&agent, "POLYDRA_CONFIG", &config);

    fs::write(&config, "apiVersion: polydra.dev/v1\nkind: NodeConfig\n").unwrap();
    let error = check().unwrap();
    assert!(error.contains("config.yaml") && error.contains("polydra.dev/v1beta1"), "{error}");
    fs::write(&config, "apiVersion: polydra.dev/v1beta1\nkind: NodeConfig\n").unwrap();
    assert_eq!(check(), None);
    assert!(complaint(&agent, "POLYDRA_CDI_DIR", Path::new("cdi")).unwrap().contains("--cdi-dir"));

    fs::remove_file(&hook).unwrap();
    symlink("/bin/false", &hook).unwrap();
    assert!(check().unwrap().contains("polydra-hook is damaged"));
}
