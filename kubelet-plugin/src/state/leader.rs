//! Whether this agent is its node's leader.
//!
//! Two agents run on a node during a rolling update. Only the leader writes to the cluster and
//! repairs CDI specs. Otherwise two versions would overwrite each other for as long as both ran,
//! and a misconfigured new agent would undo the work of the one that is serving.

use tokio::sync::watch;

/// A view of the election. An agent that has become the leader stays so until it exits.
#[derive(Clone)]
pub struct Leader(watch::Receiver<bool>);

impl Leader {
    /// Returns a view of a channel that turns true when this agent wins the election.
    pub fn new(is_elected: watch::Receiver<bool>) -> Self {
        Self(is_elected)
    }

    /// Whether this agent is the leader now.
    pub fn is_elected(&self) -> bool {
        *self.0.borrow()
    }

    /// Waits until this agent is the leader, which may be never.
    pub async fn elected(&self) {
        if self.0.clone().wait_for(|is_elected| *is_elected).await.is_err() {
            std::future::pending().await
        }
    }
}
