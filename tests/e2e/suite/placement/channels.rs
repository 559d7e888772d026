//! Two GB200 trays in one NVLink clique, with the chart's supervisor and the stand-in IMEX daemon.

use std::path::Path;

use polydra_sim::Tree;
use polydra_sim::nvidia::{imex, smi};

use super::workload::*;
use crate::harness::*;

const NODES: [Node; 2] = [NVIDIA, AMD];
/// Lists the channels that a pod has and may open. With no driver behind a node, an open that gets
/// past the device cgroup ends in ENXIO.
const CHANNELS: &str = r#"for node in /dev/nvidia-caps-imex-channels/*; do
    [[ $( (: <>$node) 2>&1) == *"No such device or address" ]] && echo ${node##*channel}; done"#;

/// The GPUs are those of a real machine's capture, if the run has the captures.
fn tray(case: &Case, node: Node) -> Tree {
    let tree = case.empty(node);
    match std::env::var_os("POLYDRA_CAPTURES") {
        Some(dir) => {
            drop(smi::build(&Path::new(&dir).join("nvidia/gb200.xml"), tree.root()).unwrap())
        }
        None => imex::tray(&tree, "580.173.02").unwrap(),
    }
    imex::install(&tree).unwrap();
    // The supervisor is in the node's PID namespace, so this is the node's network.
    tree.symlink("proc/1/ns/net", "/proc/1/ns/net").unwrap();
    node.await_published(4);
    tree
}

/// A job with a pod on each tray.
fn spread(name: &str) -> Value {
    let mut worker = template("rack", 2);
    let apart = json!({
        "labelSelector": {"matchLabels": {"app": name}}, "topologyKey": "kubernetes.io/hostname",
    });
    worker["spec"]["affinity"] =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}});
    job(name, 2, worker)
}

/// Waits until the job runs, and returns the one channel that both of its pods have.
#[track_caller]
fn channel_of(case: &Case, name: &str) -> u32 {
    let pods = await_running_on(case, name, &NODES);
    let [first, second] = [0, 1].map(|at| case.sh(&pods[at], CHANNELS));
    assert_eq!(first, second);
    first.parse().unwrap()
}

/// The address of each peer of a daemon that is a node, by index.
fn peers_of(daemon: &Path) -> Vec<(usize, String)> {
    let socket = "root/host/var/lib/polydra-sim/dev/shm/polydra/channels/sockets/imex";
    let peers = imex::peers(&daemon.join(socket)).into_iter().enumerate();
    peers.filter(|(_, address)| !address.starts_with("127.")).collect()
}

#[test]
fn each_job_in_a_clique_has_one_channel_of_its_own_through_restarts() {
    let case = Case::new();
    let trees = NODES.map(|node| tray(&case, node));
    let taints = usual_tolerations();
    let gpus =
        json!({"name": "gb200", "runtime": "cuda", "stage": "validated", "tolerations": taints});
    ready_class(&case, "rack", json!({"implementations": [gpus]}));
    case.apply(&spread("one"));
    let one = channel_of(&case, "one");
    let daemons = || trees.each_ref().map(imex::daemons);
    let first = daemons();
    for (node, daemon) in NODES.iter().zip(&first) {
        let network = std::fs::read_link(daemon[0].join("ns/net")).unwrap();
        assert_eq!(network, Path::new(&node.sh("readlink /proc/1/ns/net")));
    }
    let peers = || first.each_ref().map(|daemon| peers_of(&daemon[0]));
    wait_for("the daemons to agree", peers, |[left, right]| left.len() == 2 && left == right);

    restart_controller();
    NODES.into_iter().for_each(Node::kill_agent);
    case.apply(&spread("two"));
    let two = channel_of(&case, "two");
    assert!(one != two && one.min(two) > 0, "{one} and {two}");
    restart_controller();
    case.kubectl(&["delete", "pod", &name_of(&pods_of(&case, "one")[0])]);
    assert_eq!([channel_of(&case, "one"), channel_of(&case, "two")], [one, two]);
    assert_eq!(daemons(), first);

    let claims =
        items(&["-n", &case.namespace, "resourceclaims", &format!("-l=polydra.dev/channel={two}")]);
    let claim = name_of(&claims[0]);
    for (change, cause) in [
        (json!({"labels": {"polydra.dev/channel": one.to_string()}}), "nobody can change that"),
        (json!({"labels": {"polydra.dev/channel": null}}), "nobody can change that"),
        (json!({"labels": {"polydra.dev/channel-job": "other"}}), "nobody can change that"),
        (json!({"finalizers": null}), "keeps its finalizer"),
    ] {
        let patch = json!({"metadata": change}).to_string();
        let args = ["patch", "resourceclaim", &claim, "--type=merge", "--dry-run=server", "-p"];
        assert_contains(
            &case.try_kubectl(&[&args[..], &[&patch]].concat(), "").unwrap_err(),
            cause,
        );
    }

    case.kubectl(&["delete", "jobs", "--all", "--cascade=foreground"]);
    wait_for("no daemon", daemons, |daemons| daemons.iter().all(Vec::is_empty));
    let supervisors = || items(&["pods", "-n=polydra", "-l=app.kubernetes.io/component=services"]);
    wait_for("no supervisor", supervisors, Vec::is_empty);
    assert!(NODES.iter().all(|node| node.polydra_labels()["peer-index"].is_null()));
}

#[test]
fn a_tenant_cannot_give_its_own_claim_a_channel() {
    let case = Case::new();
    let user = &case.namespace;
    case.kubectl(&["create", "rolebinding", "own", "--clusterrole=polydra-tenant", "--user", user]);
    let as_tenant = |args: &[&str], input: &Value| {
        case.try_kubectl(&[&["--as", user], args].concat(), &input.to_string())
    };
    let mut claim = resource("ResourceClaim", "a", json!({"devices": some(1, "true")}));
    wait_for("the role", || as_tenant(&["create", "-f-"], &claim), Result::is_ok).unwrap();
    let labelled = as_tenant(&["label", "resourceclaim/a", "polydra.dev/channel=7"], &Value::Null);
    claim["metadata"] = json!({"name": "b", "labels": {"polydra.dev/channel": "7"}});
    for answer in [labelled, as_tenant(&["create", "-f-"], &claim)] {
        assert_contains(&answer.unwrap_err(), "only Polydra's controller gives a claim a channel");
    }

    // Kubernetes copies a template's labels to the claim that it makes.
    let spec = json!({"metadata": {"labels": claim["metadata"]["labels"]}, "spec": claim["spec"]});
    as_tenant(&["create", "-f-"], &resource("ResourceClaimTemplate", "b", spec)).unwrap();
    let mut pod = pod("b", &[]);
    pod["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimTemplateName": "b"}]);
    case.apply(&pod);
    case.await_event("b", "only Polydra's controller gives a claim a channel");
}
