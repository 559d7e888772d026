//! Marks the agent's pod once the agent has passed every check.
//!
//! A pod's readiness does not prove that. Up to Kubernetes 1.34, a kubelet that has just started
//! reports each running pod as ready until it has probed it. The chart's admission policy
//! `polydra-handover` lets the old agent go once its successor has this mark.

use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;

use crate::state::checks::{Check, Checks};

/// The type of the pod's condition. Two of the chart's admission policies have this name too.
const CONDITION: &str = "polydra.dev/ChecksPassed";
const LAST_RETRY: Duration = Duration::from_secs(60);

/// Sets the condition on the pod of this name, and then rests.
pub async fn mark_when_ready(
    client: Client,
    pod: String,
    checks: Arc<Checks>,
) -> anyhow::Result<()> {
    let pods = Api::<Pod>::default_namespaced(client);
    let mark = || async {
        checks.passing(&Check::ALL).await;
        // The policy compares the time with the container's start, so the mark of an earlier
        // container does not count for this one.
        let now = Time(Timestamp::now());
        let condition = json!({"type": CONDITION, "status": "True", "lastTransitionTime": now});
        let patch = Patch::Strategic(json!({"status": {"conditions": [condition]}}));
        pods.patch_status(&pod, &PatchParams::default(), &patch).await
    };
    mark.retry(ExponentialBuilder::new().with_max_delay(LAST_RETRY).without_max_times())
        .notify(|error, _| tracing::warn!(%error, "cannot set {CONDITION} on the agent's pod"))
        .await?;
    std::future::pending().await
}

#[cfg(test)]
mod tests {
    use polydra_test_support::{ApiServer, Request};
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_pod_is_marked_only_while_every_check_passes_and_only_once() {
        let (api, checks) = (ApiServer::new(), Arc::new(Checks::default()));
        api.insert("pods", json!({"metadata": {"namespace": "polydra", "name": "new"}}));
        let outage = api.fail(503, Request::is_write);
        tokio::spawn(mark_when_ready(api.client("polydra"), "new".into(), checks.clone()));
        let writes_in_an_hour = async || {
            sleep(Duration::from_secs(3600)).await;
            api.take_requests().len()
        };
        Check::BEFORE_SERVING.into_iter().for_each(|check| checks.pass(check));
        assert_eq!(writes_in_an_hour().await, 0);

        Check::ALL.into_iter().for_each(|check| checks.pass(check));
        assert!(writes_in_an_hour().await > 1);
        checks.set(Check::Runtime, Err("CDI is off"));
        writes_in_an_hour().await;
        api.remove_hook(outage);
        assert_eq!(writes_in_an_hour().await, 0);

        checks.pass(Check::Runtime);
        assert_eq!(writes_in_an_hour().await, 1);
        let pod = api.get("pods", "polydra/new").unwrap();
        assert_eq!(pod["status"]["conditions"][0]["type"], CONDITION);
    }
}
