//! The loop that observes, plans, stores, and only then acts.

use std::time::Duration;

use anyhow::Result;
use polydra_families::Families;
use polydra_model::describe;
use tokio::time::{Instant, sleep, timeout};

use super::apply::Applier;
use super::observe::Observer;
use super::plan::{Actions, Answer, Observed, Settings, State, Step, plan};
use super::store::Store;
use crate::args::Args;
use crate::state::leader::Leader;

/// How often a standby reads what the leader has stored.
const STANDBY_INTERVAL: Duration = Duration::from_millis(500);

/// The only writer of `Serving`, `serving.json` and the migration taint.
pub struct Reconciler {
    state: State,
    store: Store,
    observer: Observer,
    applier: Applier,
}

impl Reconciler {
    pub fn new(args: &Args, families: Families, observer: Observer, applier: Applier) -> Self {
        let settings = Settings {
            mode_flag: args.mode.fixed(),
            startup_taint: args.startup_taint.clone(),
            families,
        };
        let state = State::new(settings, applier.serving(), Instant::now());
        Self { state, store: Store::new(&args.plugin_dir()), observer, applier }
    }

    /// Stands by until this instance leads, and then reconciles for as long as the agent runs.
    pub async fn run(mut self, leader: Leader) -> Result<()> {
        self.stand_by(leader).await?;
        let mut has_changed = false;
        loop {
            let pause = match self.pass(true, has_changed).await {
                Some(actions) => self.apply(actions).await,
                None => STANDBY_INTERVAL,
            };
            has_changed = tokio::select! {
                changed = self.observer.changed() => changed.map(|()| true)?,
                () = sleep(pause) => false,
            };
        }
    }

    /// Mirrors the leader's stored state, and looks for vendors' plugins in advance. No device
    /// plugin is registered between the old leader's exit and our first pass, so that pass must
    /// not have to wait for the API server.
    async fn stand_by(&mut self, leader: Leader) -> Result<()> {
        loop {
            // Leadership is checked first, so that the last read sees all the old leader wrote.
            let is_elected = leader.is_elected();
            if let Some(stored) = self.store.read().await? {
                self.applier.publish(self.state.follow_leader(stored));
            }
            if is_elected {
                return Ok(());
            }
            if timeout(STANDBY_INTERVAL, leader.elected()).await.is_err() {
                self.pass(false, false).await;
            }
        }
    }

    /// Returns the pause before the next pass.
    async fn apply(&mut self, actions: Actions) -> Duration {
        let pause = actions.next_pass_in;
        self.state.apply_failures = self.applier.apply(actions).await;
        pause
    }

    /// Does each step that `plan` asks for, until it has decided. A standby decides nothing.
    async fn pass(&mut self, is_leader: bool, has_changed: bool) -> Option<Actions> {
        let mut facts = self.observer.facts(is_leader).await;
        let mut answer = Answer::Start { has_changed };
        loop {
            answer = match plan(&mut self.state, Observed { facts: &facts, answer }, Instant::now())
            {
                Step::WatchPods => {
                    self.observer.watch_pods();
                    Answer::Start { has_changed: false }
                }
                Step::DetectVendors(request) => {
                    Answer::Vendors(self.observer.detect_vendors(request, &facts.node).await)
                }
                Step::TakeSnapshot => Answer::Snapshot(self.observer.take_snapshot().await),
                Step::ListClaims(draft) => {
                    Answer::Claims(draft, self.observer.list_claims(&facts.node).await)
                }
                Step::Store(proposal) => match self.store.write(proposal.stored().clone()).await {
                    Ok(()) => Answer::Stored(proposal),
                    Err(error) => Answer::NotStored(proposal, describe(error.as_ref())),
                },
                Step::Apply(actions) => return Some(*actions),
                Step::StandBy => return None,
            };
            self.observer.refresh(&mut facts);
        }
    }
}
