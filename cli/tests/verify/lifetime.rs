//! What `verify` needs in order to start, and what it leaves when it ends.

use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, kill_process};

use crate::*;

/// The program alone, where any user can run it.
fn copy_of_the_program() -> (TempDir, Command) {
    let dir = tempfile::tempdir().unwrap();
    let program = dir.path().join("polydra");
    // By another process, since a program that this one has had open for writing may be busy.
    let copied = Command::new("cp").arg(env!("CARGO_BIN_EXE_polydra")).arg(&program).status();
    assert!(copied.unwrap().success());
    (dir, Command::new(program))
}

#[test]
fn without_root_it_says_what_it_needs() {
    let (dir, mut command) = copy_of_the_program();
    if rustix::process::geteuid().is_root() {
        command.uid(65534).gid(65534);
    }
    command.args(["verify", "--host-root"]).arg(dir.path());
    command.env("POLYDRA_TPU_METADATA_ADDRESS", "none");
    Verified::by(&mut command).assert_refusal("verify needs root, or a privileged container");
}

#[test]
fn without_the_hook_it_says_where_to_get_it() {
    let (host, (_dir, command)) = (host!("h100x8"), copy_of_the_program());
    let verified = Verified::by(&mut host.set_up(command, &[FIRST]));
    verified.assert_untouched(FIRST, "`cargo install` the package polydra-hook");
    verified.assert_refusal("nothing is verified");
}

#[test]
fn the_container_has_no_privilege_and_none_of_the_hosts_files_or_variables() {
    let host = host!("h100x8");
    let (child, Container { process, .. }) = host.start_hanging();
    let read = |name| std::fs::read_to_string(process.join(name)).unwrap();
    let (status, variables) = (read("status"), read("environ"));
    let has_passwords = process.join("root/etc/passwd").exists();
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    child.wait_with_output().unwrap();
    assert!(status.contains("CapEff:\t00000000a80425fb"), "{status}");
    assert!(variables.contains("NVIDIA_VISIBLE_DEVICES=void") && !variables.contains("TMPDIR"));
    assert!(!has_passwords);
}

#[test]
fn an_interrupt_leaves_nothing_behind() {
    for signal in [Signal::INT, Signal::TERM] {
        let host = host!("h100x8");
        let (child, container) = host.start_hanging();
        assert!(container.cgroup.exists() && host.temporary_files() == 1);
        kill_process(Pid::from_child(&child), signal).unwrap();
        let verified = Verified::from(child.wait_with_output().unwrap());
        verified.assert_refusal("interrupted");
        verified.assert(FIRST, "runtime", "notTried", "interrupted");
        assert!(!container.process.exists() && !container.cgroup.exists());
        assert_eq!(host.temporary_files(), 0);
    }
}

#[test]
fn the_container_does_not_outlive_a_killed_command() {
    let host = host!("h100x8");
    let (mut child, container) = host.start_hanging();
    child.kill().unwrap();
    child.wait().unwrap();
    wait_for("an empty cgroup", || std::fs::remove_dir(&container.cgroup).ok());
}
