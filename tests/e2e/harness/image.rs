//! Variations on the cluster's shell image.

use std::path::Path;
use std::process::Command;

use super::*;

/// Puts the image `NAME:local` on every node, and returns that name. It is the shell image with
/// `/usr/bin/load-cuda`, these variables, and whatever `change` does to its root.
pub fn load_image(name: &str, env: &[&str], change: impl FnOnce(&Path)) -> String {
    let dir = tempfile::tempdir().unwrap();
    let (rootfs, archive, reference) =
        (dir.path().join("rootfs"), dir.path().join("image.tar"), format!("{name}:local"));
    let succeed = |command: &mut Command| {
        assert!(command.current_dir(repo()).status().unwrap().success(), "{command:?}")
    };
    succeed(Command::new("cp").arg("-a").args([&state_dir().join("shell"), &rootfs]));
    succeed(
        Command::new("cc")
            .args(["tests/e2e/load-cuda.c", "-ldl", "-o"])
            .arg(rootfs.join("usr/bin/load-cuda")),
    );
    change(&rootfs);
    let config = json!({"Env": ([&["PATH=/usr/bin"], env].concat())}).to_string();
    let script = r#"source hack/lib/common.sh; source hack/lib/image.sh; write_archive "$@""#;
    succeed(
        Command::new("bash")
            .args(["-c", script, "-"])
            .arg(&archive)
            .arg(&reference)
            .arg(&rootfs)
            .arg(config),
    );
    cluster(&["load", archive.to_str().unwrap()]);
    reference
}
