//! The engine's parts, and the building of a spec, which every operation needs.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use polydra_config::ServeRdma;
use polydra_ledger::{Ledger, Record};
use polydra_model::Host;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::args::Args;
use crate::discovery::health::resets::Resets;
use crate::engine::cdi::{BuildError, Builder, BuiltSpec, ContainerEdits, Metadata, SpecDir};
use crate::engine::channels::OwnDaemon;
use crate::engine::clearing::Clearer;
use crate::engine::error::Result;
use crate::engine::limits::Limiter;
use crate::engine::nics::{self, NicError, OtherDrivers};
use crate::engine::partitions::{Reconciler, Withholding, journal, locks_dir};
use crate::engine::runtime::Runtime;
use crate::state::checks::Checks;
use crate::state::claim_statuses::ClaimStatuses;
use crate::state::dra_api::{self, DraApi};
use crate::state::inventory::Inventory;
use crate::state::sources::Sources;

const BUILD_DEADLINE: Duration = Duration::from_secs(10);

/// What an [`Engine`] is made of.
pub struct EngineParts {
    pub dra: DraApi,
    pub sources: Sources,
    pub ledger: Arc<Ledger>,
    pub builder: Builder,
    pub partitions: Reconciler,
    pub withholding: Withholding,
    pub limiter: Limiter,
    pub runtime: Arc<Runtime>,
    pub checks: Arc<Checks>,
    pub claim_statuses: ClaimStatuses,
}

/// Grants, releases and repairs what the ledger's holders have.
///
/// - DRA calls [`prepare`](Self::prepare) and [`unprepare`](Self::unprepare), and before them
///   [`reserve`](Self::reserve) if the scheduler waits for a partition.
/// - A device plugin calls [`set_up_response`](Self::set_up_response) and then
///   [`grant_response`](Self::grant_response).
/// - [`keep_repaired`](Self::keep_repaired), [`keep_checked`](Self::keep_checked) and
///   [`answer_hooks`](Self::answer_hooks) run as tasks.
///
/// Any number of operations may run at once, in this process and in another. The ledger's lock and
/// each device's lock put them in order.
pub struct Engine {
    pub(super) host: Host,
    pub(super) dra: DraApi,
    pub(super) sources: Sources,
    pub(super) ledger: Arc<Ledger>,
    pub(super) builder: Arc<Builder>,
    pub(super) specs: SpecDir,
    pub(super) partitions: Reconciler,
    pub(super) clearer: Clearer,
    pub(super) resets: Resets,
    pub(super) channel_daemon: OwnDaemon,
    pub(super) withholding: Withholding,
    pub(super) limiter: Limiter,
    pub(super) runtime: Arc<Runtime>,
    pub(super) checks: Arc<Checks>,
    pub(super) claim_statuses: ClaimStatuses,
    /// Whether containers may get the device metadata file.
    pub(super) device_metadata: bool,
    /// The builds that outlasted their deadline, by their devices. A pointer is alive for as long
    /// as its build's thread is.
    hung_builds: Mutex<BTreeMap<Vec<String>, Weak<()>>>,
}

impl Engine {
    pub fn new(args: &Args, parts: EngineParts) -> Self {
        let clearer = Clearer {
            host: Host::new(&args.host_root),
            families: parts.builder.families().clone(),
            sources: parts.sources.clone(),
            ledger: parts.ledger.clone(),
            locks_dir: locks_dir(&args.plugin_dir()),
        };
        let channel_daemon = OwnDaemon::new(
            clearer.host.clone(),
            clearer.families.clone(),
            parts.dra.clone(),
            parts.sources.clone(),
            parts.ledger.clone(),
            &args.plugin_dir(),
        );
        Self {
            host: clearer.host.clone(),
            resets: Resets::beside(&journal(&args.plugin_dir()), clearer.host.clone()),
            channel_daemon,
            clearer,
            dra: parts.dra,
            sources: parts.sources,
            ledger: parts.ledger,
            builder: Arc::new(parts.builder),
            specs: SpecDir::new(args.cdi_dir.clone()),
            partitions: parts.partitions,
            withholding: parts.withholding,
            limiter: parts.limiter,
            runtime: parts.runtime,
            checks: parts.checks,
            claim_statuses: parts.claim_statuses,
            device_metadata: args.device_metadata,
            hung_builds: Mutex::default(),
        }
    }

    /// What a container gets that already holds these whole devices. Nothing is granted or stored.
    pub async fn edits_for_holder(&self, devices: &[String]) -> Result<ContainerEdits> {
        let inventory = self.sources.inventory.borrow().for_holders();
        let built = self.build(&Record::of_allocate_response(devices), inventory).await?;
        Ok(built.spec.all_edits())
    }

    /// Builds a record's spec on another thread.
    ///
    /// A thread that hangs on a device cannot be ended. So that retries do not use up every thread,
    /// the same devices are refused until it returns.
    pub(super) async fn build(
        &self,
        record: &Record,
        inventory: Inventory,
    ) -> Result<BuiltSpec, BuildError> {
        let devices: Vec<_> = record.grants.iter().map(|grant| grant.device.clone()).collect();
        let is_running = |thread: &Weak<()>| thread.strong_count() > 0;
        if self.hung_builds.lock().await.get(&devices).is_some_and(is_running) {
            return Err(BuildError::Hung { devices });
        }
        // A device plugin's pod cannot ask for NICs, and its record can be rebuilt from facts that
        // do not name them. So they are chosen for each spec, and never stored.
        let serve = self.sources.config.borrow().node.serve_rdma;
        let others = match serve == ServeRdma::Always && !record.is_claim() {
            true => Some(self.other_drivers().await?),
            false => None,
        };
        let (host, builder, mut record) = (self.host.clone(), self.builder.clone(), record.clone());
        let node = self.sources.node.borrow().clone();
        let with_metadata = self.device_metadata && record.with_metadata;
        let running = Arc::new(());
        let thread = Arc::downgrade(&running);
        let build = spawn_blocking(move || {
            let _running = running;
            if let Some(others) = others {
                nics::assign(&host, &inventory, &others, &mut record, |_| true)?;
            }
            let mut built = builder.build(&record, &inventory)?;
            if with_metadata {
                built.spec.metadata = Metadata::of_claim(&record, &inventory, &node);
            }
            Ok(built)
        });
        let Ok(built) = timeout(BUILD_DEADLINE, build).await else {
            self.hung_builds.lock().await.insert(devices.clone(), thread);
            return Err(BuildError::Hung { devices });
        };
        built?
    }

    pub(super) async fn other_drivers(&self) -> Result<OtherDrivers, NicError> {
        let dra = self.dra.borrow().clone();
        let pools = dra_api::pools(&dra).await.ok_or(NicError::SlicesUnknown)?;
        Ok(OtherDrivers::of(&self.sources.node.borrow(), &pools))
    }

    pub(super) fn node_name(&self) -> String {
        self.sources.node.borrow().owner.name.clone()
    }
}

/// Whether the first discovery of any of the record's devices has yet to end.
pub fn is_undecided(inventory: &Inventory, record: &Record) -> bool {
    record.grants.iter().any(|grant| inventory.is_undecided_on(&grant.device))
}
