//! The daemon that the supervisor runs where the host has none.

use std::fs;

use super::*;

impl Tray {
    /// The address that the daemon has for each index.
    fn peers(&self) -> Vec<String> {
        imex::peers(&self.node.tree.path("dev/shm/polydra/channels/sockets/imex"))
    }

    fn index(&self) -> usize {
        self.label("peer-index").as_str().unwrap().parse().unwrap()
    }

    fn add_peer(&self, name: &str, fabric: &str, index: usize, address: &str) {
        let mut node = with_address(address);
        node["metadata"] = json!({"name": name, "labels": {
            "polydra.dev/peer-fabric": fabric, "polydra.dev/peer-index": index.to_string(),
        }});
        self.api.insert("nodes", node);
    }

    /// Waits until the daemon knows itself and just these peers.
    #[track_caller]
    fn await_peers(&self, others: &[(usize, &str)]) {
        let mut expected = vec!["127.0.0.2"; 18];
        expected[self.index()] = ADDRESS;
        others.iter().for_each(|(index, address)| expected[*index] = address);
        wait_for("the peers", || self.peers(), |peers| *peers == expected);
    }
}

#[test]
fn one_daemon_serves_every_job_outlives_the_agent_and_goes_after_the_last_holder() {
    let Some(mut tray) = Tray::new() else { return };
    let _supervisor = Supervisor::start(&tray.node);
    tray.node.start(None);
    let plain = tray.node.hold("nvidia-0000-5d-00-0");
    assert!(tray.channels_of(&plain).is_empty() && !tray.service_file().exists());

    let first = tray.hold(GPU, "one", 7);
    let daemon = tray.daemons();
    assert_eq!(daemon.len(), 1);
    assert!(tray.node.spec(&first).unwrap().to_string().contains("check-service"));
    assert!(tray.node.tree.path("dev/nvidia-caps/nvidia-cap4323").exists());
    wait_for("the supervisor's label", || tray.label("services"), |label| label == "true");

    tray.node.restart_with("settings: {nvidia: {imex: false}}");
    assert_eq!(tray.node.prepare(&first), Outcome::Done);
    tray.node.restart_with("");
    let [second, other] = [(SECOND_GPU, "one", 7), (THIRD_GPU, "two", 9)]
        .map(|(device, job, channel)| tray.hold(device, job, channel));
    let channels = [&first, &second, &other].map(|uid| tray.channels_of(uid));
    assert_eq!(channels, [["channel7"], ["channel7"], ["channel9"]]);

    [&first, &second].iter().for_each(|uid| assert_eq!(tray.node.unprepare(uid), Outcome::Done));
    assert_eq!(tray.node.prepare(&other), Outcome::Done);
    assert_eq!(tray.daemons(), daemon);
    assert_eq!(tray.node.unprepare(&other), Outcome::Done);
    tray.await_nothing_left();
    assert!(fs::read_to_string(tray.node.path("log")).unwrap().contains("has taken leave"));
}

#[test]
fn peers_come_move_and_go_without_a_restart_and_only_the_fabrics_nodes_are_read() {
    let Some(mut tray) = Tray::new() else { return };
    let _supervisor = Supervisor::start(&tray.node);
    tray.add_peer("early", FABRIC, 3, "192.0.2.3");
    tray.add_peer("stranger", "another", 4, "192.0.2.4");
    tray.node.start(None);
    tray.hold(GPU, "one", 7);
    let (daemon, index) = (tray.daemons(), tray.index());
    assert_eq!(tray.peers()[3], "192.0.2.3");

    let free = if index == 0 { 1 } else { 0 };
    tray.add_peer("late", FABRIC, free, "2001:db8::5");
    tray.await_peers(&[(3, "192.0.2.3"), (free, "2001:db8::5")]);
    tray.node.stop();
    tray.api.remove("nodes", "early");
    tray.api.merge("nodes", "late", &with_address("192.0.2.6"));
    tray.node.start(None);
    tray.await_peers(&[(free, "192.0.2.6")]);

    let lost = json!({"polydra.dev/peer-fabric": null, "polydra.dev/peer-index": null});
    tray.api.merge("nodes", NODE, &json!({"metadata": {"labels": lost}}));
    wait_for("the label", || tray.label("peer-index"), |label| *label == *index.to_string());
    assert_eq!(tray.daemons(), daemon);
    for request in tray.api.requests().iter().filter(|request| request.resource == "nodes") {
        let selectors = ["labelSelector", "fieldSelector"].map(|name| request.parameter(name));
        assert!(!request.name.is_empty() || selectors != [None, None], "a list of all Nodes");
    }
}

#[test]
fn a_pod_does_not_start_until_the_daemon_is_ready_and_one_that_gives_up_leaves_nothing() {
    let Some(mut tray) = Tray::new() else { return };
    let _supervisor = Supervisor::start(&tray.node);
    imex::stall(&tray.node.tree, true).unwrap();
    tray.node.start(None);
    let uid = tray.claim(GPU, "one", 7);
    tray.assert_refused(&uid, "answered \"NOT READY\"");
    assert_eq!(tray.node.spec(&uid), None);
    assert_eq!(tray.node.unprepare(&uid), Outcome::Done);
    tray.await_nothing_left();

    let waiting = tray.node.begin_prepare(&uid);
    wait_for("a daemon", || tray.peers(), |peers| !peers.is_empty());
    let free = (tray.index() + 1) % 18;
    tray.add_peer("late", FABRIC, free, "192.0.2.5");
    tray.await_peers(&[(free, "192.0.2.5")]);
    assert!(!waiting.is_finished());
    imex::stall(&tray.node.tree, false).unwrap();
    assert_eq!(tray.node.finish(waiting), Outcome::Done);
}

#[test]
fn a_pod_is_refused_while_other_nodes_have_every_index() {
    let Some(mut tray) = Tray::new() else { return };
    (0..18).for_each(|index| tray.add_peer(&format!("n{index}"), FABRIC, index, "192.0.2.9"));
    tray.node.start(None);
    let uid = tray.claim(GPU, "one", 7);
    tray.assert_refused(&uid, "18 other Nodes have the label");
    tray.await_nothing_left();
}

#[test]
fn the_daemon_keeps_running_for_a_holder_whose_record_is_lost() {
    let Some(mut tray) = Tray::new() else { return };
    let _supervisor = Supervisor::start(&tray.node);
    tray.node.start(None);
    let uid = tray.hold(GPU, "one", 7);
    let daemon = tray.daemons();
    tray.node.stop();
    fs::remove_file(tray.node.record(&uid)).unwrap();
    tray.node.kubelet_has_prepared(&uid, GPU);
    tray.node.claims.fail_reads(&uid, true);
    tray.api.take_requests();
    tray.node.start(None);
    // The agent watches the peers only after it has decided that the daemon is to run.
    wait_until("the watch of peers", || {
        let requests = tray.api.requests();
        let mut of_nodes = requests.iter().filter(|request| request.resource == "nodes");
        of_nodes.any(|request| request.parameter("labelSelector").is_some())
    });
    tray.node.claims.fail_reads(&uid, false);
    assert_eq!(tray.node.prepare(&uid), Outcome::Done);
    assert_eq!((tray.channels_of(&uid), tray.daemons()), (vec!["channel7".into()], daemon));
}
