//! Takes a claim's devices back when the kubelet asks.

use polydra_ledger::HolderKind;

use super::budget::within_budget;
use super::engine::Engine;
use crate::engine::error::{EngineError, Result};

impl Engine {
    /// Releases a claim's devices, and returns whether it held anything. This does not need the API
    /// server. It fails while a container or another process still uses the devices.
    pub async fn unprepare(&self, uid: &str) -> Result<bool> {
        within_budget(async {
            let mut marks = self.partitions.group_nodes(uid).await;
            marks.push(uid.to_owned());
            if self.runtime.runs_container_of(&marks).await.map_err(EngineError::UseUnknown)? {
                return Err(EngineError::InUse);
            }
            // The devices stay locked until the record has gone. Otherwise the background
            // reconciler could set them up for this claim again.
            let _device_locks = self.partitions.undo::<EngineError>(uid).await?;
            let uid = uid.to_owned();
            let is_claim = HolderKind::of(&uid) == HolderKind::Claim;
            let release = self.ledger.locked(move |locked| Ok(is_claim && locked.release(&uid)?));
            release.await.inspect(|_| self.limiter.on_release())
        })
        .await
    }
}
