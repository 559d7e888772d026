//! IMEX channels, with the real agent and the real supervisor. The daemon is a stand-in.

mod crashes;
mod host_daemon;
mod own_daemon;

use std::path::PathBuf;

use polydra_sim::Tree;
use polydra_sim::nvidia::{self, imex};
use polydra_test_support::ApiServer;
use serde_json::{Value, json};

use crate::mps::Supervisor;
use crate::node::*;

const FABRIC: &str = "nvlink-00112233-4455-6677-8899-aabbccddeeff.2";
const ADDRESS: &str = "192.0.2.1";
const THIRD_GPU: &str = "nvidia-0000-3a-00-0";

/// One GB200 tray that has the programs of IMEX.
struct Tray {
    node: SimulatedNode,
    api: ApiServer,
}

impl Tray {
    /// The agent is not yet started. Gives `None` without root, which both kinds of daemon need.
    fn new() -> Option<Self> {
        Self::with_driver("580.173.02")
    }

    fn with_driver(version: &str) -> Option<Self> {
        let api = ApiServer::new();
        let node = SimulatedNode::in_cluster(&api, &[], "");
        api.merge("nodes", NODE, &with_address(ADDRESS));
        imex::tray(&Tree::create(node.tree.root()).unwrap(), version).unwrap();
        imex::install(&node.tree).unwrap();
        Supervisor::equip(&node).then_some(Self { node, api })
    }

    /// Makes a claim as the controller does, and returns its UID.
    fn claim(&self, device: &str, job: &str, channel: u32) -> String {
        let uid = self.node.claim(device, json!({}));
        self.node.claims.edit(&uid, |claim| {
            claim["metadata"]["labels"] = json!({
                "polydra.dev/channel": channel.to_string(),
                "polydra.dev/channel-job": job,
                "polydra.dev/channel-fabric": FABRIC,
            });
        });
        uid
    }

    #[track_caller]
    fn hold(&mut self, device: &str, job: &str, channel: u32) -> String {
        let uid = self.claim(device, job, channel);
        assert_eq!(self.node.prepare(&uid), Outcome::Done);
        uid
    }

    #[track_caller]
    fn assert_refused(&mut self, uid: &str, cause: &str) {
        let outcome = self.node.prepare(uid);
        assert!(matches!(&outcome, Outcome::Refused(said) if said.contains(cause)), "{outcome:?}");
    }

    /// The names of the channels in a claim's spec.
    fn channels_of(&self, uid: &str) -> Vec<String> {
        const DIR: &str = "/dev/nvidia-caps-imex-channels/";
        self.node.nodes_of(uid, DIR).iter().map(|path| path.replace(DIR, "")).collect()
    }

    fn label(&self, name: &str) -> Value {
        self.api.get("nodes", NODE).unwrap()["metadata"]["labels"][format!("polydra.dev/{name}")]
            .take()
    }

    fn daemons(&self) -> Vec<PathBuf> {
        imex::daemons(&self.node.tree)
    }

    fn service_file(&self) -> PathBuf {
        self.node.plugin_path("hardware/channels.service")
    }

    #[track_caller]
    fn await_nothing_left(&self) {
        let left = || {
            let paths = [self.service_file(), self.node.tree.path("dev/shm/polydra/channels")];
            let paths = paths.into_iter().filter(|path| path.exists()).chain(self.daemons());
            let labels = ["peer-fabric", "peer-index", "services"].into_iter();
            let labels = labels.filter(|name| !self.label(name).is_null());
            Vec::from_iter(paths.chain(labels.map(PathBuf::from)))
        };
        wait_for("nothing to be left", left, Vec::is_empty);
    }
}

fn with_address(address: &str) -> Value {
    json!({"status": {"addresses": [{"type": "InternalIP", "address": address}]}})
}

#[test]
fn a_channel_is_refused_while_another_job_has_it_or_if_the_driver_or_the_fabric_lacks_it() {
    let Some(mut tray) = Tray::new() else { return };
    let _supervisor = Supervisor::start(&tray.node);
    nvidia::set_parameters(&tray.node.tree, &[("ImexChannelCount", "128")]).unwrap();
    tray.node.start(None);
    let first = tray.hold(GPU, "one", 127);
    let rival = tray.claim(SECOND_GPU, "two", 127);
    tray.assert_refused(&rival, "channel 127 is still held by claim");
    let beyond = tray.claim(SECOND_GPU, "two", 128);
    tray.assert_refused(&beyond, "the nvidia module has only 128");
    let [elsewhere, garbled] = ["channel-fabric", "channel"].map(|label| {
        let uid = tray.claim(SECOND_GPU, "two", 5);
        let key = format!("polydra.dev/{label}");
        tray.node.claims.edit(&uid, |claim| claim["metadata"]["labels"][key] = "other".into());
        uid
    });
    tray.assert_refused(&elsewhere, "has left other, where its job runs");
    tray.assert_refused(&garbled, "do not describe a channel");
    assert!(
        [&rival, &beyond, &elsewhere, &garbled].iter().all(|uid| !tray.node.record(uid).exists())
    );

    assert_eq!(tray.node.unprepare(&first), Outcome::Done);
    assert_eq!(tray.node.prepare(&rival), Outcome::Done);
    assert_eq!(tray.channels_of(&rival), ["channel127"]);
}

#[test]
fn a_job_starts_without_a_channel_on_a_node_that_is_not_meant_to_give_one() {
    let leave_to_nvidia = |tray: &Tray| {
        let spec = json!({"driver": "compute-domain.nvidia.com", "nodeName": NODE, "pool": {}});
        tray.api.insert("resourceslices", json!({"metadata": {"name": "theirs"}, "spec": spec}));
    };
    type Change<'a> = &'a dyn Fn(&Tray);
    let cases: [(&str, Change, &str); 4] = [
        ("580.173.02", &leave_to_nvidia, "left to compute-domain.nvidia.com"),
        ("580.173.02", &|tray| tray.node.tree.remove(imex::DAEMON).unwrap(), "is not installed"),
        (
            "580.173.02",
            &|tray| tray.node.configure("settings: {nvidia: {imex: false}}"),
            "imex is false",
        ),
        ("570.124.06", &|_| {}, "cannot run that of driver 570.124.06"),
    ];
    for (version, change, cause) in cases {
        let Some(mut tray) = Tray::with_driver(version) else { return };
        change(&tray);
        tray.node.start(None);
        let uid = tray.hold(GPU, "one", 7);
        assert_eq!(tray.channels_of(&uid), [""; 0], "{cause}");
        assert!(!tray.service_file().exists() && tray.label("peer-index").is_null(), "{cause}");
        let log = std::fs::read_to_string(tray.node.path("log")).unwrap();
        assert!(log.contains(cause), "{cause}");
    }
}
