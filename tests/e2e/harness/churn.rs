//! Short pods that keep every free GPU wanted through both APIs at once.

use super::*;

/// Each API has this many pods of two GPUs, so a GPU that both offer is soon asked for twice.
const PODS: usize = 3;
const WORK: &str = "gpus=(/dev/nvidia[0-9]*); [[ ${#gpus[@]} == 2 ]] || exit 1
trap exit TERM; sleep $((3 + RANDOM % 4)) & wait";

/// The Job whose pods ask for an extended resource. Their names start with this.
pub const OLD: &str = "churn-old";
/// The Job whose pods have claims. Their names start with this.
pub const CLAIMS: &str = "churn-claims";

pub fn start(case: &Case) {
    let devices = some(2, "a.vendor == 'nvidia'");
    case.apply(&resource("ResourceClaimTemplate", CLAIMS, json!({"spec": {"devices": devices}})));
    let old = json!({"containers": [old_container("main", WORK, GPU, 2)]});
    let claims = json!({
        "containers": [container("main", WORK, json!([{"name": "gpus"}]))],
        "resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": CLAIMS}],
    });
    for (name, mut pod) in [(OLD, old), (CLAIMS, claims)] {
        pod["restartPolicy"] = "Never".into();
        pod["tolerations"] = usual_tolerations();
        case.apply(
            &json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {
                "completions": 10_000, "parallelism": PODS, "template": {"spec": pod},
                // Otherwise a few refused pods would pause the whole Job for minutes.
                "completionMode": "Indexed", "backoffLimitPerIndex": 0,
            }}),
        );
    }
}

/// Waits until a whole new round of these pods has had GPUs.
#[track_caller]
pub fn await_turnover(observer: &Observer, kind: &str) {
    let before = observer.count(kind);
    wait_for(kind, || observer.count(kind) - before, |new| *new >= PODS);
}

pub struct Failures {
    /// The pods that the kubelet would not admit, each with the reason.
    pub refused: Vec<String>,
    /// The pods that were admitted, and then could not start or lacked their GPUs.
    pub broken: Vec<String>,
}

pub fn failures(case: &Case) -> Failures {
    let mut failed =
        items(&["-n", &case.namespace, "pods", "--field-selector=status.phase=Failed"]);
    // These pods failed because a test killed the kubelet during its call to start them.
    let is_cut_off = |pod: &Value| {
        let end = &pod["status"]["containerStatuses"][0]["state"]["terminated"];
        end["reason"] == "StartError" && end["message"].to_string().contains("context canceled")
    };
    failed.retain(|pod| !is_cut_off(pod));
    let (refused, broken): (Vec<_>, Vec<_>) =
        failed.iter().partition(|pod| pod["status"]["reason"].is_string());
    let describe = |pods: Vec<&Value>, field: &str| {
        let line = |pod: &Value| format!("{}: {}", pod["metadata"]["name"], pod["status"][field]);
        pods.into_iter().map(line).collect()
    };
    Failures {
        refused: describe(refused, "message"),
        broken: describe(broken, "containerStatuses"),
    }
}
