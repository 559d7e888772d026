//! Keeps the node's AcceleratorNode current.
//!
//! [`compose`] builds the status from what the agent knows, and [`writer`] writes it if it differs
//! from the stored object. A watch of the object repairs it if somebody edits or deletes it.

mod carry_over;
mod compose;
mod nics;
mod writer;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use kube::Client;
use polydra_api::node_status::KIND;
use polydra_model::Host;
use tokio::time::{Instant, sleep, sleep_until};

use super::retry::RETRY_INTERVAL;
use super::telemetry::Telemetry;
use crate::state::checks::Checks;
use crate::state::leader::Leader;
use crate::state::sources::Sources;
use nics::NicCache;
use writer::Writer;

/// The wait before each write. It turns the prepares of a pod's several claims into one write, and
/// keeps that write from competing with them.
const DEBOUNCE: Duration = Duration::from_millis(500);
/// How much longer than the usefulness window a new agent needs to judge every device's activity.
/// It judges only when it takes a sample, which on an idle node is once a minute.
const WARM_UP_MARGIN: Duration = Duration::from_secs(70);

/// Writes the AcceleratorNode whenever its status changes, once this agent is the leader.
pub async fn keep_accelerator_node(
    client: Client,
    mut sources: Sources,
    checks: Arc<Checks>,
    mut telemetry: Telemetry,
    host: Host,
    leader: Leader,
) -> Result<()> {
    leader.elected().await;
    sources.decided().await?;
    telemetry.first_readings(&sources).await;
    let mut writer = Writer::new(client);
    let mut object_changes = pin!(writer.changes(&sources.node.borrow().owner.name));
    let warm_up =
        Duration::from_secs(telemetry.useful_when.for_seconds).saturating_add(WARM_UP_MARGIN);
    let warm_at = Instant::now().checked_add(warm_up).unwrap_or_else(Instant::now);
    let (mut outcomes, mut repairs) = (checks.subscribe(), sources.repairs.clone());
    let mut nics = NicCache::new(host);
    loop {
        sleep(DEBOUNCE).await;
        let owner = sources.node.borrow().owner.clone();
        let inventory = sources.inventory.borrow().clone();
        let nics = nics.current(inventory).await?;
        let status = compose::node_status(&sources, &checks, &telemetry, nics);
        match writer.write(&owner, status).await {
            Err(error) if error.is_not_found() => {
                tracing::debug!(%error, "there is no {KIND} resource")
            }
            Err(error) => {
                tracing::warn!(%error, "cannot write the {KIND}");
                sleep(RETRY_INTERVAL).await;
                continue;
            }
            Ok(()) => {}
        }
        tokio::select! {
            changed = sources.changed() => changed?,
            changed = repairs.changed() => changed?,
            changed = outcomes.changed() => changed?,
            changed = telemetry.activities.changed() => changed?,
            Some(()) = object_changes.next() => {}
            () = sleep_until(warm_at), if writer.is_warming_up => writer.is_warming_up = false,
        }
    }
}
