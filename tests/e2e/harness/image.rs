//! Variations on the cluster's shell image.

use std::path::Path;
use std::process::Command;

use super::*;

/// Puts the image `NAME:local` on every node, and returns that name. It is the shell image with
/// `/usr/bin/load-cuda`, these variables, and whatever `change` does to its root.
pub fn load_image(name: &str, env: &[&str], change: impl FnOnce(&Path)) -> String {
    let reference = format!("{name}:local");
    load_image_as(&reference, env, change);
    reference
}

/// Like `load_image`, under any reference, such as that of a real image which it stands in for.
pub fn load_image_as(reference: &str, env: &[&str], change: impl FnOnce(&Path)) {
    let dir = tempfile::tempdir().unwrap();
    let (rootfs, archive) = (dir.path().join("rootfs"), dir.path().join("image.tar"));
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
            .arg(reference)
            .arg(&rootfs)
            .arg(config),
    );
    cluster(&["load", archive.to_str().unwrap()]);
}
