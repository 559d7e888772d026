//! Many jobs at once, while pods are deleted and the controller is killed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::fabrics::Fabrics;
use super::workload::*;
use crate::classes::class::Class;
use crate::harness::*;

const JOBS: usize = 200;
/// So many jobs exist at a time, which is several times what the two nodes have room for.
const AT_ONCE: usize = 10;
/// The numbers of pods and of devices for each. Every job fits the node of MI300Xs, and one
/// with up to four devices in all fits a fabric of H100s.
const SIZES: [(u32, u32); 8] = [(1, 1), (1, 2), (1, 4), (1, 8), (2, 1), (2, 2), (2, 4), (3, 2)];

struct Running {
    pods: usize,
    needs_cuda: bool,
    /// Whether one of its pods is yet to be deleted.
    loses_a_pod: bool,
}

#[test]
#[ignore = "takes several minutes"]
fn two_hundred_jobs_end_with_none_split_deadlocked_or_left_gated() {
    let case = Case::new();
    both_vendors(&case, "seeded");
    run_jobs(&case, Value::to_string);
}

#[test]
#[ignore = "takes several minutes"]
fn so_do_two_hundred_from_claim_into_on_a_cluster_without_the_gates() {
    let _gates = without_the_gates();
    let case = Case::new();
    Class::create(&case, "seeded", both_vendors_spec()).await_ready("Generated");
    run_jobs(&case, |job| claim_into("seeded", job));
}

/// `manifest` gives the text to apply for a Job that has the one line.
///
/// Like a training job's, the pods never end by themselves: a job is over only once all of its pods
/// have run at the same time. So two jobs that each held half would stop the run.
fn run_jobs(case: &Case, manifest: impl Fn(&Value) -> String) {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let (fabrics, mut random) = (Fabrics::of_four_each(case), Rng::with_seed(seed));
    let (mut jobs, mut started) = (BTreeMap::<String, Running>::new(), 0);
    let (mut kills, mut deletions, mut last_progress) = (0, 0, Instant::now());
    while started < JOBS || !jobs.is_empty() {
        while started < JOBS && jobs.len() < AT_ONCE {
            let (pods, count) = random.choice(SIZES).unwrap();
            let needs_cuda = random.u8(..3) == 0 && pods * count <= 4;
            let loses_a_pod = random.u8(..4) == 0;
            let rocm = if needs_cuda { String::new() } else { format!(",rocm={SHELL}") };
            let template = with_images(template("seeded", count), &format!("cuda={SHELL}{rocm}"));
            let name = format!("job-{started}");
            let mut object = job(&name, pods, template);
            // The replacement then arrives while the deleted pod still holds its devices.
            object["spec"]["podReplacementPolicy"] = "TerminatingOrFailed".into();
            case.try_kubectl(&["create", "-f-"], &manifest(&object)).unwrap();
            jobs.insert(name, Running { pods: pods as usize, needs_cuda, loses_a_pod });
            started += 1;
            if random.u8(..25) == 0 {
                kill_controller();
                kills += 1;
            }
        }
        let pods = items(&["-n", &case.namespace, "pods"]);
        let claims = items(&["-n", &case.namespace, "resourceclaims"]);
        jobs.retain(|name, job| {
            let live = Vec::from_iter(pods.iter().filter(|pod| {
                let metadata = &pod["metadata"];
                metadata["labels"]["app"] == **name
                    && metadata["deletionTimestamp"].is_null()
                    && pod["status"]["phase"] != "Failed"
            }));
            let nodes =
                BTreeSet::from_iter(live.iter().flat_map(|pod| pod["spec"]["nodeName"].as_str()));
            assert!(nodes.len() <= 1, "seed {seed}: {name} is split: {live:#?}");
            assert!(!(job.needs_cuda && nodes.contains(AMD.name)), "seed {seed}: {live:#?}");
            if live.iter().filter(|pod| is_ready(pod)).count() < job.pods {
                return true;
            }
            let devices = Vec::from_iter(live.iter().flat_map(|pod| devices_of(pod, &claims)));
            assert!(!devices.is_empty(), "seed {seed}: {name} runs without devices");
            assert!(fabrics.count(devices) <= 1, "seed {seed}: {name} is in two fabrics");
            last_progress = Instant::now();
            let loses_a_pod = std::mem::take(&mut job.loses_a_pod);
            deletions += usize::from(loses_a_pod);
            let object = match loses_a_pod {
                true => format!("pod/{}", name_of(live[0])),
                false => format!("job/{name}"),
            };
            case.kubectl(&["delete", "--wait=false", &object]);
            loses_a_pod
        });
        let is_stuck = last_progress.elapsed() > Duration::from_secs(180);
        assert!(!is_stuck, "seed {seed}: {}", case.kubectl(&["get", "pods", "-o=wide"]));
        std::thread::sleep(Duration::from_millis(300));
    }
    await_eq(|| items(&["-n", &case.namespace, "pods,resourceclaims"]).len(), 0);
    println!("seed {seed}: {kills} kills of the controller, {deletions} pods deleted");
    assert!(kills > 0 && deletions > 0);
}

fn devices_of(pod: &Value, claims: &[Value]) -> Vec<String> {
    let name = &pod["status"]["resourceClaimStatuses"][0]["resourceClaimName"];
    let claim = claims.iter().find(|claim| claim["metadata"]["name"] == *name);
    let results =
        claim.and_then(|claim| claim["status"]["allocation"]["devices"]["results"].as_array());
    results.into_iter().flatten().map(|result| text(&result["device"])).collect()
}

/// Ends the controller with no chance to finish a write or to give up its Lease.
fn kill_controller() {
    for pod in items(&["-n=polydra", "pods", "-l=app.kubernetes.io/component=controller"]) {
        let status = &pod["status"]["containerStatuses"][0];
        let node = [NVIDIA, AMD].into_iter().find(|node| pod["spec"]["nodeName"] == node.name);
        if let Some(node) = node.filter(|_| status["state"]["running"].is_object()) {
            node.kill_container(status);
        }
    }
    // A new pod does not have to sit out the kubelet's delay before a restart.
    restart_controller();
}
