//! Writes the queued events to the API server, as Events on the Node.

use anyhow::Result;
use kube::Client;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::retry::RETRY_INTERVAL;
use crate::state::events::Event;
use crate::state::leader::Leader;
use crate::state::node::NodeFacts;

/// Writes each event in order, and retries while the failure is transient.
///
/// An agent that is not the leader discards its events, because the leader reports the same ones.
pub async fn write_events(
    client: Client,
    mut queue: mpsc::Receiver<Event>,
    node: watch::Receiver<NodeFacts>,
    leader: Leader,
) -> Result<()> {
    while let Some(event) = queue.recv().await {
        let owner = node.borrow().owner.clone();
        while leader.is_elected()
            && let Err(error) = event.record_on_node(&client, &owner).await
        {
            tracing::warn!(%error, "cannot record an event");
            if !error.is_transient() {
                break;
            }
            sleep(RETRY_INTERVAL).await;
        }
    }
    Ok(())
}
