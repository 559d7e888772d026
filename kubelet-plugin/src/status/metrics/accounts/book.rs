//! The accounts and their arithmetic. This does no I/O and reads no clock.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::status::metrics::page::{Labels, Page, labels};

/// How long an account outlasts its last device, so that a scrape sees its final value.
const LINGER: Duration = Duration::from_secs(15 * 60);
/// The states, in the order of every array of amounts.
const STATES: [&str; 3] = ["allocated", "active", "useful"];

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub vendor: String,
    pub model: String,
    pub namespace: String,
    pub class: String,
    pub implementation: String,
}

/// Device-seconds and money in each of the [`STATES`], in total or for each second.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Amounts {
    pub seconds: [f64; 3],
    /// `None` while no price has applied.
    pub cost: Option<[f64; 3]>,
}

pub type Rates = BTreeMap<Key, Amounts>;

/// What an account passes on to the next agent.
#[derive(Debug, Serialize, Deserialize)]
pub struct Carried {
    key: Key,
    /// What no scrape has seen.
    unscraped: Amounts,
    rate: Amounts,
}

struct Account {
    total: Amounts,
    rate: Amounts,
    /// What the last scrape showed. It is `None` until the first.
    scraped: Option<Amounts>,
    last_held_at: Instant,
}

pub struct Book {
    accounts: BTreeMap<Key, Account>,
    counted_until: Instant,
}

impl Amounts {
    pub fn add(&mut self, other: &Self, factor: f64) {
        let add = |sums: &mut [f64; 3], more: [f64; 3]| {
            sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more * factor);
        };
        add(&mut self.seconds, other.seconds);
        other.cost.into_iter().for_each(|cost| add(self.cost.get_or_insert_default(), cost));
    }

    /// Nobody knows whether a device was active while no agent ran.
    fn only_allocated(&self) -> Self {
        let first = |[allocated, ..]: [f64; 3]| [allocated, 0.0, 0.0];
        Self { seconds: first(self.seconds), cost: self.cost.map(first) }
    }
}

impl Book {
    pub fn new(now: Instant) -> Self {
        Self { accounts: BTreeMap::new(), counted_until: now }
    }

    fn open(&mut self, key: Key, now: Instant) -> &mut Account {
        let (total, rate) = Default::default();
        self.accounts.entry(key).or_insert(Account {
            total,
            rate,
            scraped: None,
            last_held_at: now,
        })
    }

    fn count_until(&mut self, now: Instant) {
        let time = now.saturating_duration_since(self.counted_until);
        self.counted_until += time;
        for account in self.accounts.values_mut() {
            account.total.add(&account.rate, time.as_secs_f64());
            if account.rate != Amounts::default() {
                account.last_held_at = now;
            }
        }
        self.accounts.retain(|_, account| now - account.last_held_at < LINGER);
    }

    /// Counts the time up to `now` at the previous rates. Returns whether the new ones differ.
    pub fn set_rates(&mut self, mut rates: Rates, now: Instant) -> bool {
        self.count_until(now);
        rates.keys().for_each(|key| _ = self.open(key.clone(), now));
        let mut has_changed = false;
        for (key, account) in &mut self.accounts {
            let rate = rates.remove(key).unwrap_or_default();
            has_changed |= std::mem::replace(&mut account.rate, rate) != account.rate;
            account.total.add(&account.rate, 0.0);
        }
        has_changed
    }

    /// Takes over an earlier agent's accounts, whose rates held for `unwatched` after their save.
    pub fn inherit(&mut self, accounts: Vec<Carried>, unwatched: Duration, now: Instant) {
        for Carried { key, unscraped, rate } in accounts {
            let total = &mut self.open(key, now).total;
            total.add(&unscraped, 1.0);
            total.add(&rate.only_allocated(), unwatched.as_secs_f64());
        }
    }

    /// Counts a time in which the present holders had their devices, and no agent ran.
    pub fn count_unwatched(&mut self, time: Duration) {
        for account in self.accounts.values_mut() {
            account.total.add(&account.rate.only_allocated(), time.as_secs_f64());
        }
    }

    /// Returns what the next agent must know. An account that is settled is left out.
    pub fn carry(&mut self, now: Instant) -> Vec<Carried> {
        self.count_until(now);
        let carried = self.accounts.iter().map(|(key, account)| {
            let mut unscraped = account.total.clone();
            account.scraped.iter().for_each(|scraped| unscraped.add(scraped, -1.0));
            Carried { key: key.clone(), unscraped, rate: account.rate.clone() }
        });
        let is_open = |one: &Carried| [one.unscraped.seconds, one.rate.seconds] != [[0.0; 3]; 2];
        carried.filter(is_open).collect()
    }

    /// Adds the counters to a scrape, and returns whether it shows anything new. The first scrape
    /// of a series shows zero, because Prometheus sees no increase in a first value.
    pub fn scrape(&mut self, page: &mut Page, node: &str, now: Instant) -> bool {
        self.count_until(now);
        let (mut shown, mut has_news) = (Vec::new(), false);
        for (key, account) in &mut self.accounts {
            let mut amounts = Amounts::default();
            amounts.add(&account.total, account.scraped.is_some().into());
            has_news |= account.scraped.replace(amounts.clone()) != account.scraped;
            shown.push((key.labels(node), amounts));
        }
        let seconds = [
            ("polydra_namespace_device_seconds", "Physical devices held, times the time"),
            (
                "polydra_namespace_active_device_seconds",
                "The part of that in which they were active",
            ),
            (
                "polydra_namespace_useful_device_seconds",
                "The part of that in which they were useful",
            ),
        ];
        for (state, (name, help)) in seconds.into_iter().enumerate() {
            let of_state = |(labels, amounts): &(Labels, Amounts)| {
                Some((labels.clone(), *amounts.seconds.get(state)?))
            };
            page.counter(name, help, shown.iter().filter_map(of_state));
        }
        let costs = shown.iter().flat_map(|(account, amounts)| {
            let by_state = STATES.into_iter().zip(amounts.cost.into_iter().flatten());
            by_state.map(|(state, cost)| (labels(account, [("state", state)]), cost))
        });
        page.counter(
            "polydra_namespace_cost",
            "What held devices have cost, by their class",
            costs,
        );
        has_news
    }
}

impl Key {
    fn labels(&self, node: &str) -> Labels {
        let Self { vendor, model, namespace, class, implementation } = self;
        let of_holder =
            [("namespace", &**namespace), ("class", class), ("implementation", implementation)];
        labels(
            &labels(&Labels::new(), [("node", node), ("vendor", vendor), ("model", model)]),
            of_holder,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Half a device that is active and not useful, at a quarter for each second.
    fn rates() -> Rates {
        let amounts = Amounts { seconds: [0.5, 0.5, 0.0], cost: Some([0.25, 0.25, 0.0]) };
        [(Key { namespace: "x".into(), ..Key::default() }, amounts)].into()
    }

    fn scrape(book: &mut Book, now: Instant) -> Vec<String> {
        let mut page = Page::default();
        book.scrape(&mut page, "n", now);
        let seconds = page.show("polydra_namespace_device_seconds", &["namespace"]);
        [seconds, page.show("polydra_namespace_cost", &["state"])].concat()
    }

    #[test]
    fn an_account_starts_at_zero_and_goes_some_time_after_its_last_pod() {
        let start = Instant::now();
        let (mut book, at) = (Book::new(start), |second| start + Duration::from_secs(second));
        book.set_rates(rates(), at(0));
        assert_eq!(scrape(&mut book, at(8)), ["x 0", "active 0", "allocated 0", "useful 0"]);
        book.set_rates(Rates::new(), at(4000));
        let settled = ["x 2000", "active 1000", "allocated 1000", "useful 0"];
        assert_eq!(scrape(&mut book, at(4800)), settled);
        assert!(book.carry(at(4800)).is_empty());
        assert_eq!(scrape(&mut book, at(5000)), [""; 0]);
    }

    #[test]
    fn the_next_agent_counts_what_no_scrape_has_seen_and_the_time_between_the_two() {
        let start = Instant::now();
        let (mut book, at) = (Book::new(start), |second| start + Duration::from_secs(second));
        book.set_rates(rates(), at(0));
        scrape(&mut book, at(0));
        assert_eq!(scrape(&mut book, at(100))[0], "x 50");
        let mut next = Book::new(at(160));
        next.inherit(book.carry(at(120)), Duration::from_secs(40), at(160));
        scrape(&mut next, at(160));
        assert_eq!(scrape(&mut next, at(200)), ["x 30", "active 5", "allocated 15", "useful 0"]);
    }
}
