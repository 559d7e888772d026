//! A new kubelet admits its pods again at once, and may end those whose IDs it has not yet heard
//! to be healthy.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use polydra_sim::nvidia;

use super::*;

/// A new kubelet deletes every socket, and then listens. If it is asked to register a socket that
/// it has just deleted, it dials that socket for ten seconds.
#[test]
fn no_socket_is_made_until_the_new_kubelet_has_cleared_the_directory_and_listens() {
    let rig = Rig::serving();
    let dir = rig.node.path("kubelet/device-plugins");
    let (old_socket, _) = rig.kubelet.view();
    rig.kubelet.stop();
    wait_for("the old socket to go", || dir.join(&old_socket).exists(), |exists| !exists);

    // A socket that comes and goes again still changes the directory's time.
    let changed = || dir.metadata().unwrap().modified().unwrap();
    let before = changed();
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(changed(), before, "a socket was made while no kubelet listened");

    rig.kubelet.resume(SystemTime::now());
    wait_for("a new registration", || rig.kubelet.view().0, |socket| *socket != old_socket);
}

#[test]
fn an_unhealthy_id_that_a_pod_holds_is_healthy_only_for_a_new_kubelet_and_never_given_again() {
    let mut rig = Rig::new(&[h100()]);
    rig.admit_holder();
    rig.kubelet.stop();
    rig.kubelet.resume(UNIX_EPOCH);
    rig.node.start(None);
    let await_healthy = |count: &str| {
        let healthy = || rig.cluster.node()["status"]["allocatable"][RESOURCE].take();
        wait_for("the healthy IDs", healthy, |healthy| healthy == count);
    };
    await_healthy("1");
    nvidia::set_readings(&rig.node.tree, "18:00.0 ecc 1").unwrap();
    rig.prompt();
    await_healthy("0");

    rig.kubelet.stop();
    rig.kubelet.resume(SystemTime::now());
    await_healthy("1");
    rig.node.runtime.block_on(rig.kubelet.allocate(h100().uuid())).unwrap_err();
    await_healthy("0");
}
