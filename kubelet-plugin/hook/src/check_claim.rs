//! Refuses a container whose devices are no longer its claim's.

use anyhow::Result;
use polydra_model::guard::{Guard, Question};

use crate::agent;
use crate::container::Container;

/// Admits a pod that the claim was prepared for. About any other pod, it asks the node's agents.
pub fn check(container: &Container, guard: Guard) -> Result<()> {
    let Guard { sockets, claim, allocation, pods } = guard;
    let pod = container.pod_uid().map(str::to_owned);
    if pod.as_ref().is_some_and(|pod| pods.contains(pod)) {
        return Ok(());
    }
    let undecided = format!("cannot tell whether claim UID {claim} still has these devices");
    agent::require_admission(&sockets, &Question { claim, allocation, pod }, &undecided)
}
