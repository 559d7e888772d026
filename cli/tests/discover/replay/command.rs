//! Where `polydra capture` writes, and what it leaves alone.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use super::*;

fn listing(root: &Path) -> Vec<u8> {
    Command::new("find").arg(root).args(["-printf", "%p %T@ %C@\n"]).output().unwrap().stdout
}

#[test]
fn it_changes_nothing_and_replaces_a_file_only_when_told_to() {
    let (_host, tree) = simulate("jetson");
    let (dir, before) = (tempfile::tempdir().unwrap(), listing(tree.root()));
    let attempt = |args: &[&str]| {
        let output = capture_command(tree.root()).args(args).current_dir(&dir).output().unwrap();
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    };
    let saved = || fs::read_to_string(dir.path().join("host.json")).unwrap();
    assert!(attempt(&["host.json"]).0);
    assert_eq!(saved(), capture(tree.root(), &[]));

    fs::write(dir.path().join("host.json"), "mine").unwrap();
    fs::write(dir.path().join("bad.yaml"), "kind: Other").unwrap();
    for (args, cause) in [
        (&["host.json"][..], "it exists; give --force"),
        (&["host.json", "--force", "--config=bad.yaml"], "config file bad.yaml"),
        (&["host.json", "--force", "--config=/dev/zero"], "larger than 4 MiB"),
        (&[".", "--force"], "not a regular file"),
        (&["nowhere/host.json"], "cannot write nowhere/host.json"),
    ] {
        let (has_succeeded, message) = attempt(args);
        assert!(!has_succeeded && message.contains(cause), "{args:?}: {message}");
        assert_eq!((saved().as_str(), fs::read_dir(&dir).unwrap().count()), ("mine", 2));
    }
    assert!(attempt(&["host.json", "--force"]).0 && saved().contains("polydra-capture"));
    assert_eq!(listing(tree.root()), before);
}

#[test]
fn it_needs_no_root_and_records_what_was_refused() {
    let (dir, tree) = simulate("jetson");
    let set_mode =
        |path: &Path, mode| fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
    let serial = "/sys/firmware/devicetree/base/serial-number";
    set_mode(dir.path(), 0o755);
    set_mode(&tree.path(serial), 0);
    // The build directory may be root's alone.
    let program = tree.path("polydra");
    assert!(
        Command::new("cp")
            .arg(env!("CARGO_BIN_EXE_polydra"))
            .arg(&program)
            .status()
            .unwrap()
            .success()
    );
    let mut command = Command::new(program);
    command.args(["capture", "-", "--tpu-metadata-address=none", "--host-root"]).arg(tree.root());
    if rustix::process::geteuid().is_root() {
        command.uid(65534).gid(65534);
    }
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let file = String::from_utf8(output.stdout).unwrap();
    assert_eq!(entry(&file, serial), json!({"type": "file", "errno": 13}));
    assert_eq!(Replayed::of(file).found().column("model"), ["orin"]);
}
