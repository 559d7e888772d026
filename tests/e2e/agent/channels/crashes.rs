//! Kills the agent between any two of the steps that start and end its daemon. Each test holds the
//! agent at its step by making the next one fail or wait.

use polydra_proto::dra::v1::dra_plugin_client::DraPluginClient;
use polydra_proto::dra::v1::{Claim, NodePrepareResourcesRequest};
use polydra_test_support::Request;

use super::*;

/// What the agent has done last when it is killed.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Reserved,
    LabelledItsNode,
    AskedTheSupervisor,
    StartedTheDaemon,
    Released,
    EndedTheDaemon,
}

fn is_about_peers(request: &Request) -> bool {
    request.resource == "nodes"
        && (request.body.to_string().contains("peer-index")
            || request.parameter("labelSelector").is_some())
}

/// Starts a prepare whose answer nobody waits for.
fn abandon_prepare(tray: &Tray, uid: &str) {
    let socket = tray.node.plugin_path("polydra.dev@dra.sock");
    let claims = vec![Claim { namespace: "default".into(), name: uid.into(), uid: uid.into() }];
    tray.node.runtime.spawn(async move {
        let mut client = DraPluginClient::new(polydra_proto::connect(&socket).await.unwrap());
        drop(client.node_prepare_resources(NodePrepareResourcesRequest { claims }).await);
    });
}

/// Returns once the agent has taken the step and been killed, with no supervisor running.
fn kill_after(tray: &mut Tray, uid: &str, step: Step) {
    let is_early =
        matches!(step, Step::Reserved | Step::LabelledItsNode | Step::AskedTheSupervisor);
    let _supervisor = (!is_early).then(|| Supervisor::start(&tray.node));
    let mut outage = None;
    match step {
        Step::Reserved => {
            outage = Some(tray.api.fail(500, is_about_peers));
            tray.assert_refused(uid, "cannot agree with the node's peers");
        }
        Step::LabelledItsNode => {
            let api = tray.api.clone();
            outage = Some(tray.api.fail(500, move |request| {
                is_about_peers(request)
                    && api.get("nodes", NODE).unwrap().to_string().contains("peer-index")
            }));
            tray.assert_refused(uid, "cannot agree with the node's peers");
            assert!(tray.label("peer-index").is_string() && !tray.service_file().exists());
        }
        Step::AskedTheSupervisor => {
            abandon_prepare(tray, uid);
            wait_until("the daemon's file", || tray.service_file().exists());
        }
        Step::StartedTheDaemon => {
            imex::stall(&tray.node.tree, true).unwrap();
            abandon_prepare(tray, uid);
            wait_for("a daemon", || tray.daemons(), |daemons| daemons.len() == 1);
        }
        Step::Released => {
            assert_eq!(tray.node.prepare(uid), Outcome::Done);
            let lock =
                std::fs::File::open(tray.node.plugin_path("hardware-locks/channels")).unwrap();
            lock.lock().unwrap();
            assert_eq!(tray.node.unprepare(uid), Outcome::Done);
            tray.node.stop();
            assert!(tray.service_file().exists());
        }
        Step::EndedTheDaemon => {
            assert_eq!(tray.node.prepare(uid), Outcome::Done);
            outage = Some(tray.api.fail(500, is_about_peers));
            assert_eq!(tray.node.unprepare(uid), Outcome::Done);
            wait_for("no daemon", || tray.daemons(), Vec::is_empty);
        }
    }
    tray.node.stop();
    outage.into_iter().for_each(|hook| tray.api.remove_hook(hook));
    imex::stall(&tray.node.tree, false).unwrap();
}

#[test]
fn no_daemon_or_label_is_leaked_or_doubled_by_a_kill_at_any_step() {
    use Step::*;
    let Some(mut tray) = Tray::new() else { return };
    tray.node.start(None);
    tray.node.hold(SECOND_GPU);
    let steps =
        [Reserved, LabelledItsNode, AskedTheSupervisor, StartedTheDaemon, Released, EndedTheDaemon];
    for (step, is_retried) in steps.into_iter().flat_map(|step| [(step, true), (step, false)]) {
        println!("{step:?}, retried: {is_retried}");
        let uid = tray.claim(GPU, "one", 7);
        kill_after(&mut tray, &uid, step);
        let _supervisor = Supervisor::start(&tray.node);
        tray.node.start(None);
        if is_retried {
            assert_eq!(tray.node.prepare(&uid), Outcome::Done);
            assert_eq!(tray.channels_of(&uid), ["channel7"]);
            assert!(tray.daemons().len() == 1 && tray.label("peer-index").is_string());
        }
        assert_eq!(tray.node.unprepare(&uid), Outcome::Done);
        tray.await_nothing_left();
    }
}
