//! Counts the device-seconds and the cost of each namespace, class and implementation.
//!
//! ```text
//! holders, activity, prices ─► rates ─► the book ─┬─► a scrape
//!                                                 └─► usage.json ─► the next agent's book
//! ```
//!
//! Prometheus expects a counter to start at zero in a new process. So an agent leaves its successor
//! only what no scrape has seen yet, and the rates at which to count the time between the two.

mod book;
mod prices;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use polydra_ledger::records_dir;
use polydra_model::{Host, versioned};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::page::Page;
use super::rows::{Row, attribute};
use crate::state::dra_api::DraApi;
use crate::state::sources::Sources;
use crate::state::tasks::blocking;
use crate::status::telemetry::Telemetry;
use book::{Amounts, Book, Carried, Key, Rates};
use prices::Prices;

const VERSION: u64 = 1;
/// The wait before a change of holders is saved, which keeps the save from competing with the
/// prepares of a starting pod.
const SAVE_DELAY: Duration = Duration::from_secs(1);
/// How often the book is saved while devices are held and nothing scrapes it.
const SAVE_INTERVAL: Duration = Duration::from_secs(10 * 60);
/// An older save says too little of who held the devices since. It may be from before a rollback to
/// a release that counted that time itself.
const LONGEST_GAP: Duration = Duration::from_secs(60 * 60);

/// A stored format, which later releases must read whole.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Saved {
    version: u64,
    boot_id: String,
    /// Up to when the accounts are counted.
    at: SystemTime,
    accounts: Vec<Carried>,
}

pub struct Accounts {
    book: Mutex<Book>,
    /// These wake the task that saves the book.
    changed: Notify,
    scraped: Notify,
    file: versioned::File,
    ledger_dir: PathBuf,
    host: Host,
    dra: DraApi,
}

impl Accounts {
    pub fn new(plugin_dir: &Path, host: Host, dra: DraApi) -> Self {
        Self {
            book: Mutex::new(Book::new(Instant::now())),
            changed: Notify::new(),
            scraped: Notify::new(),
            file: versioned::File::new(plugin_dir.join("usage.json"), VERSION),
            ledger_dir: records_dir(plugin_dir),
            host,
            dra,
        }
    }

    fn book(&self) -> MutexGuard<'_, Book> {
        self.book.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds the counters to a scrape.
    pub fn add_to(&self, page: &mut Page, node: &str) {
        if self.book().scrape(page, node, Instant::now()) {
            self.scraped.notify_one();
        }
    }

    /// Follows each change, so that a pod which runs between two scrapes is counted too. Only the
    /// leader may call this.
    pub async fn keep(
        &self,
        mut sources: Sources,
        mut telemetry: Telemetry,
        rows: impl Fn() -> Vec<Row>,
    ) -> Result<()> {
        // Before its first discovery, a held device would be counted under an empty model.
        sources.inventory.wait_for(|inventory| inventory.undecided().is_empty()).await?;
        let mut prices = Prices::new(self.dra.clone());
        let first = rates(&rows(), &sources, &mut prices).await;
        self.take_over(first).await;
        let count = async {
            loop {
                tokio::select! {
                    changed = sources.changed() => changed?,
                    changed = telemetry.activities.changed() => changed?,
                    () = prices.outdated() => {}
                }
                let now = Instant::now();
                let rates = rates(&rows(), &sources, &mut prices).await;
                if self.book().set_rates(rates, now) {
                    self.changed.notify_one();
                }
            }
        };
        tokio::select! {
            ended = count => ended,
            ended = self.keep_saved() => ended,
        }
    }

    /// Counts the time since the last agent's save, unless the node has rebooted since. The holders
    /// were those of the file until the ledger last changed, and the present ones from then on.
    async fn take_over(&self, rates: Rates) {
        let (file, dir, host) = (self.file.clone(), self.ledger_dir.clone(), self.host.clone());
        let read = move || {
            (file.read::<Saved>(), dir.metadata().and_then(|dir| dir.modified()), host.boot_id())
        };
        let (saved, changed_at, boot_id) = blocking(read).await;
        let saved = saved.unwrap_or_else(|error| {
            tracing::warn!(%error, "the device-seconds that no scrape has seen are lost");
            None
        });
        let (mut book, now) = (self.book(), SystemTime::now());
        let mut after = Duration::ZERO;
        if let Some(saved) = saved {
            let is_same_boot = boot_id.is_ok_and(|id| id == saved.boot_id);
            let gap = now.duration_since(saved.at).ok();
            let gap = gap.filter(|gap| is_same_boot && *gap < LONGEST_GAP).unwrap_or_default();
            after = changed_at.ok().and_then(|at| now.duration_since(at).ok()).unwrap_or_default();
            after = after.min(gap);
            book.inherit(saved.accounts, gap - after, Instant::now());
        }
        book.set_rates(rates, Instant::now());
        book.count_unwatched(after);
        self.changed.notify_one();
    }

    async fn keep_saved(&self) -> Result<()> {
        let mut has_open_accounts = false;
        loop {
            let settled = async {
                self.changed.notified().await;
                sleep(SAVE_DELAY).await;
            };
            tokio::select! {
                () = settled => {}
                // Until a scrape is saved, the next agent would count again what it has shown.
                () = self.scraped.notified() => {}
                () = sleep(SAVE_INTERVAL), if has_open_accounts => {}
            }
            let (accounts, at) = (self.book().carry(Instant::now()), SystemTime::now());
            has_open_accounts = !accounts.is_empty();
            let (file, host) = (self.file.clone(), self.host.clone());
            let save = move || {
                file.check_replaceable()?;
                anyhow::Ok(file.write(&Saved {
                    version: VERSION,
                    boot_id: host.boot_id()?,
                    at,
                    accounts,
                })?)
            };
            if let Err(error) = blocking(save).await {
                tracing::warn!(%error, "cannot save the device-seconds");
            }
        }
    }
}

/// How fast each account grows with these holders. Activity is measured for a whole device, so each
/// holder gets the part of it that it holds.
async fn rates(rows: &[Row], sources: &Sources, prices: &mut Prices) -> Rates {
    let holdings = rows.iter().flat_map(|row| row.holdings.iter().map(move |held| (row, held)));
    let holdings = Vec::from_iter(holdings.filter(|(_, held)| !held.namespace.is_empty()));
    prices.read(holdings.iter().map(|(_, held)| held.device_class.as_str())).await;
    let (inventory, mut rates) = (sources.inventory.borrow(), Rates::new());
    for (row, held) in holdings {
        let name = if held.part.is_empty() { row.name() } else { &held.part };
        // Pods keep their devices while a family is paused or its discovery hangs.
        let last_seen = || inventory.installed(std::iter::empty()).get(name)?.device;
        let device = inventory.find(name).or_else(last_seen);
        let terms = prices.terms(&held.device_class, device);
        let [vendor, model] = ["vendor", "model"].map(|name| attribute(&row.status, name));
        let (class, implementation) = (terms.class, terms.implementation);
        let key = Key { vendor, model, namespace: held.namespace.clone(), class, implementation };
        let activity = row.status.activity;
        let states = [Some(true), activity.active, activity.useful].map(|is| is == Some(true));
        let in_states = |amount: f64| states.map(|is_in| if is_in { amount } else { 0.0 });
        let cost = terms.price_per_hour.map(|price| in_states(price * held.share / 3600.0));
        rates
            .entry(key)
            .or_default()
            .add(&Amounts { seconds: in_states(held.fraction), cost }, 1.0);
    }
    rates
}
