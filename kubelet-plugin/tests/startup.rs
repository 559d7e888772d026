//! Bad settings stop the agent before it touches a cluster.

#![cfg(test)]

use std::process::Command;

#[test]
fn a_bad_flag_or_config_is_named_with_what_was_expected() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("bad.yaml"), "apiVersion: polydra.dev/v1\nkind: NodeConfig\n")
        .unwrap();
    for (variable, value, expected) in [
        (
            "POLYDRA_CONFIG",
            "bad.yaml",
            &["config file bad.yaml", "apiVersion", "polydra.dev/v1beta1"][..],
        ),
        ("POLYDRA_NODE_NAME", "a,b", &["--node-name", "expected a Node's name"]),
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
