//! The agent's readiness checks of the container runtime and of the ledger.

use std::sync::Arc;
use std::time::Duration;

use polydra_ledger::Record;
use tokio::time::sleep;

use super::engine::Engine;
use crate::engine::cdi::HookCannotRun;
use crate::engine::error::{EngineError, Result};
use crate::engine::runtime::CdiUnusable;
use crate::state::checks::Check;
use crate::state::tasks::blocking;

const INTERVAL: Duration = Duration::from_secs(15);

impl Engine {
    /// Keeps both checks current. It never returns.
    pub async fn keep_checked(self: Arc<Self>) -> anyhow::Result<()> {
        loop {
            self.update_runtime_check(&self.runtime.check().await).await;
            let read = self.ledger.locked(|mut locked| locked.read_all()).await;
            self.checks.set(Check::Ledger, read);
            sleep(INTERVAL).await;
        }
    }

    /// Fails unless the runtime that is running now will act on our CDI specs.
    pub(super) async fn require_cdi(&self) -> Result<()> {
        let Some(cdi) = self.runtime.settle().await else {
            return Err(EngineError::RuntimeRestarting { runtime: self.runtime.name() });
        };
        self.update_runtime_check(&cdi).await;
        Ok(cdi?)
    }

    /// A hook that cannot run fails the check too, though it costs only the claims that need it.
    async fn update_runtime_check(&self, cdi: &Result<(), CdiUnusable>) {
        let needs_cdi = self.sources.serving.borrow().needs_dra();
        match cdi {
            // A device plugin can do without CDI.
            _ if !needs_cdi => self.checks.pass(Check::Runtime),
            Err(unusable) => self.checks.set(Check::Runtime, Err(unusable)),
            Ok(()) => self.checks.set(Check::Runtime, self.check_hook().await),
        }
    }

    /// Fails if the hook cannot be run, and some device of this node needs it.
    async fn check_hook(&self) -> Result<(), HookCannotRun> {
        let builder = self.builder.clone();
        if blocking(move || builder.check_hook()).await.is_ok() {
            return Ok(());
        }
        let inventory = self.sources.inventory.borrow().clone();
        let names = Vec::from_iter(inventory.devices().map(|device| device.name.clone()));
        for name in names {
            let record = Record::of_allocate_response(&[name]);
            if let Ok(built) = self.build(&record, inventory.clone()).await {
                built.hook_check?;
            }
        }
        Ok(())
    }
}
