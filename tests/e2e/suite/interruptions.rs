//! Prepare and unprepare that fail, hang or lose their pod. `Case` checks that nothing leaks.

use crate::harness::*;

/// A prepare has staged its record, and is waiting for the lock.
fn await_hung_prepare() {
    let dir = AMD.plugin_path("ledger");
    let is_staged = |entry: std::io::Result<std::fs::DirEntry>| {
        entry.is_ok_and(|entry| entry.file_name().to_string_lossy().starts_with(".tmp"))
    };
    wait_until("a prepare in flight", || std::fs::read_dir(&dir).unwrap().any(is_staged));
}

#[test]
fn prepare_fails_then_hangs_across_a_kubelet_restart_then_succeeds() {
    let case = Case::new();
    let lock = AMD.hold_ledger_lock();
    let claim = case.start("pod", AMD.first);
    case.await_event("pod", "another process has held");
    await_hung_prepare();
    AMD.service("restart", "kubelet");
    drop(lock);
    case.await_running("pod");
    assert_eq!(AMD.held(), [claim.uid]);
}

#[test]
fn unprepare_hangs_then_fails_across_a_kubelet_restart_then_succeeds() {
    let case = Case::new();
    let claim = case.run("pod", AMD.first);
    let lock = AMD.hold_ledger_lock();
    case.kubectl(&["delete", "pod/pod", "--wait=false"]);
    wait_until("a failed unprepare", || {
        AMD.agent_log()
            .lines()
            .any(|line| line.contains("cannot unprepare") && line.contains(&claim.uid))
    });
    AMD.service("restart", "kubelet");
    assert_eq!(AMD.held(), [claim.uid]);
    drop(lock);
    case.kubectl(&["wait", "--for=delete", "pod/pod", "--timeout=3m"]);
}

#[test]
fn a_pod_deleted_in_the_middle_of_prepare_leaks_nothing() {
    let case = Case::new();
    let lock = AMD.hold_ledger_lock();
    let claim = case.start("pod", AMD.first);
    await_hung_prepare();
    case.kubectl(&["delete", "pod/pod", "--force"]);
    drop(lock);
    wait_until("unprepare", || {
        AMD.agent_log().lines().any(|line| line.contains("unprepared") && line.contains(&claim.uid))
    });
    case.run("next", AMD.first);
}

#[test]
fn pods_deleted_by_force_or_while_the_kubelet_is_down_leak_nothing() {
    let case = Case::new();
    case.run("forced", AMD.first);
    case.kubectl(&["delete", "pod/forced", "--force"]);
    let next = case.run("next", AMD.first);
    assert_eq!(AMD.held(), [next.uid]);

    case.run("other", AMD.second);
    case.finally(|| AMD.service("start", "kubelet"));
    AMD.service("stop", "kubelet");
    case.kubectl(&["delete", "pod/next", "--wait=false"]);
    case.kubectl(&["delete", "pod/other", "--force"]);
    assert_eq!(AMD.held().len(), 2);
    AMD.service("start", "kubelet");
    wait_for("both to be released", || AMD.held(), Vec::is_empty);
    AMD.await_published(8);
}
