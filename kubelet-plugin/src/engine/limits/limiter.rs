//! Answers the hook's requests for limits, and keeps the limits right while containers come and go.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use polydra_families::Families;
use polydra_model::guard::Verdict;
use polydra_model::host::entry_names;
use polydra_model::{Cgroup, Host, LimitRequest, MemoryShare};
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::account::{Account, Container};
use super::device::{DeviceLimits, ShareInUse};
use super::paths::Paths;
use crate::engine::hook_socket;
use crate::engine::runtime::Runtime;
use crate::state::inventory::Inventory;
use crate::state::leader::Leader;
use crate::state::sockets::is_listening;
use crate::state::tasks::blocking;

/// How soon a container gets the part of a share that an ended container had.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);
/// With no limits of its own to keep, an agent looks only for those that its predecessor set.
const IDLE_INTERVAL: Duration = Duration::from_secs(60);

/// How long to wait for this agent to succeed a leader that has just left.
const ELECTION: Duration = Duration::from_secs(5);

/// A cheap handle. Both agents of an upgrade may use one, since each device's account has a lock.
#[derive(Clone)]
pub struct Limiter(Arc<Shared>);

struct Shared {
    host: Host,
    families: Families,
    inventory: watch::Receiver<Inventory>,
    leader: Leader,
    runtime: Arc<Runtime>,
    paths: Paths,
    is_upkeep_due: Notify,
}

impl Limiter {
    pub fn new(
        host: Host,
        families: Families,
        inventory: watch::Receiver<Inventory>,
        leader: Leader,
        runtime: Arc<Runtime>,
        plugin_dir: &Path,
    ) -> Self {
        let (paths, is_upkeep_due) = (Paths::new(plugin_dir), Notify::new());
        Self(Arc::new(Shared { host, families, inventory, leader, runtime, paths, is_upkeep_due }))
    }

    /// Listens for the hook's requests. It returns only if it can no longer listen.
    pub async fn answer_hooks(self) -> Result<()> {
        let decide = |request: LimitRequest| {
            let shared = self.0.clone();
            blocking(move || shared.decide(&request))
        };
        hook_socket::serve(self.0.paths.sockets.clone(), decide).await
    }

    /// Whether the node's leader keeps limits in the specs that it repairs.
    ///
    /// During an upgrade the old agent leads. If it has no socket beside ours, it is from before
    /// there were limits, and would write a limited share's spec anew without them.
    pub async fn is_heeded(&self) -> bool {
        let (leader, dir) = (&self.0.leader, self.0.paths.sockets.clone());
        let has_peer = blocking(move || {
            let sockets = entry_names(&dir).into_iter().map(|name| dir.join(name));
            sockets.filter(|socket| is_listening(socket) == Some(true)).count() > 1
        });
        leader.is_elected() || has_peer.await || timeout(ELECTION, leader.elected()).await.is_ok()
    }

    /// Has the limits of a holder that has just been released cleared without delay.
    pub fn on_release(&self) {
        self.0.is_upkeep_due.notify_one();
    }

    /// Keeps every device's limits right, for ever.
    pub async fn keep_up(self) -> Result<()> {
        loop {
            let shared = self.0.clone();
            let has_limits = blocking(move || shared.keep_up()).await;
            let interval = if has_limits { UPKEEP_INTERVAL } else { IDLE_INTERVAL };
            drop(timeout(interval, self.0.is_upkeep_due.notified()).await);
        }
    }
}

impl Shared {
    fn decide(&self, request: &LimitRequest) -> Verdict {
        let LimitRequest { cgroup, id, pod, shares } = request;
        for device in BTreeSet::from_iter(shares.iter().map(|share| &share.device)) {
            let shares = shares.iter().filter(|share| share.device == *device).cloned().collect();
            let container =
                Container { cgroup: cgroup.clone(), id: id.clone(), pod: pod.clone(), shares };
            if let Err(error) = self.on_device(device, |limits| self.admit(&limits, container)) {
                tracing::warn!(device, pod, "cannot limit a container's memory: {error:#}");
                return match error.downcast_ref::<ShareInUse>() {
                    Some(refusal) => Verdict::Refused(refusal.to_string()),
                    None => Verdict::Unknown(format!("device {device}: {error:#}")),
                };
            }
        }
        self.is_upkeep_due.notify_one();
        Verdict::Admitted
    }

    fn admit(&self, limits: &DeviceLimits, container: Container) -> Result<()> {
        if container.shares.iter().any(|share| share.bytes == MemoryShare::UNLIMITED) {
            return limits.lift(&container);
        }
        let device = &limits.device.name;
        let mut account = self.open(device)?;
        if limits.driver.outlasts_cgroups() {
            self.paths.mark_lingering(&self.host, device)?;
        }
        limits.admit(&mut account, container)
    }

    /// An agent that cannot see the cgroups would take every container for ended.
    fn open(&self, device: &str) -> Result<Account> {
        Cgroup::root(&self.host).context("the agent sees no cgroup v2")?;
        Account::open(&self.paths.accounts, device)
    }

    /// Returns whether any device has an account.
    fn keep_up(&self) -> bool {
        let devices = Account::devices(&self.paths.accounts);
        for device in &devices {
            let kept = self.on_device(device, |limits| limits.keep_up(&mut self.open(device)?));
            if let Err(error) = kept.or_else(|error| self.close_if_unused(device, error)) {
                tracing::debug!(device, "cannot keep up its limits on memory: {error:#}");
            }
        }
        !devices.is_empty()
    }

    /// A device that has gone cannot be asked, so its account ends with its last cgroup.
    fn close_if_unused(&self, device: &str, error: anyhow::Error) -> Result<()> {
        let mut account = self.open(device)?;
        let exists = |container: &Container| {
            Cgroup::named(&self.host, &container.cgroup)
                .is_some_and(|cgroup| cgroup.dir().try_exists().unwrap_or(true))
        };
        if account.containers.iter().any(exists) {
            return Err(error);
        }
        account.containers.clear();
        Ok(account.save()?)
    }

    fn on_device<T>(&self, name: &str, work: impl FnOnce(DeviceLimits) -> Result<T>) -> Result<T> {
        let inventory = self.inventory.borrow().for_holders();
        let (family, device) = inventory.usable(name)?;
        let sharing = self.families.named(family).and_then(|family| family.sharing());
        let driver = sharing.and_then(|sharing| sharing.memory_limits());
        let driver = driver.context("its family has no limits on memory")?;
        // The runtime is asked once the device's account is locked. An earlier list could be older
        // than a container of the account, which would then pass for given up.
        let attempts = LazyCell::new(|| Handle::current().block_on(self.runtime.attempts()));
        let is_given_up = &|container: &Container| {
            let Container { id: Some(id), pod: Some(pod), .. } = container else { return false };
            attempts.as_ref().is_ok_and(|attempts| attempts.is_given_up(id, pod))
        };
        work(DeviceLimits { host: &self.host, driver, device, is_given_up })
    }
}
