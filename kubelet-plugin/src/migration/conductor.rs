//! The loop that looks, decides, stores, and only then acts.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kube::Client;
use polydra_api::node_status::{FamilyState, Mode};
use polydra_model::describe;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::adopted::Adopted;
use super::census::Census;
use super::decide::{self, Decision};
use super::gather::Facts;
use super::node_edits::NodeEdits;
use super::release::Releases;
use super::retakes::Retakes;
use super::scout::Scout;
use super::view::View;
use super::{File, Serving, disks, mode, old_manifests, served};
use crate::args::Args;
use crate::device_plugin::Registered;
use crate::device_plugin::holding::Surveyor;
use crate::engine::Engine;
use crate::engine::runtime::Runtime;
use crate::state::checks::Checks;
use crate::state::dra_api;
use crate::state::dra_api::DraApi;
use crate::state::events::{Event, Events};
use crate::state::leader::Leader;
use crate::state::node::NodeFacts;
use crate::state::send_if_different;
use crate::state::sources::Sources;

const WHILE_BUSY: Duration = Duration::from_millis(500);
const AT_REST: Duration = Duration::from_secs(2);

pub struct Conductor {
    flag: Option<Mode>,
    startup_taint: String,
    file: File,
    /// Where an answer of the device plugin is recorded.
    answer_dirs: [PathBuf; 2],
    sources: Sources,
    dra: DraApi,
    runtime: Arc<Runtime>,
    checks: Arc<Checks>,
    families: polydra_families::Families,
    serving: watch::Sender<Serving>,
    registered: watch::Receiver<Registered>,
    events: Events,
    scout: Scout,
    census: Census,
    releases: Releases,
    retakes: Retakes,
    node_edits: NodeEdits,
    adopted: Adopted,
    /// Those of the last step's actions.
    failures: Vec<String>,
}

impl Conductor {
    pub fn new(
        args: &Args,
        client: Client,
        (engine, surveyor): (Arc<Engine>, Arc<Surveyor>),
        (sources, families, dra, runtime, checks): (
            Sources,
            polydra_families::Families,
            DraApi,
            Arc<Runtime>,
            Arc<Checks>,
        ),
        serving: watch::Sender<Serving>,
        registered: watch::Receiver<Registered>,
        events: Events,
    ) -> Self {
        Self {
            flag: args.mode.fixed(),
            startup_taint: args.startup_taint.clone(),
            file: File::new(&args.plugin_dir()),
            answer_dirs: [args.plugin_dir(), args.cdi_dir.clone()],
            sources,
            scout: Scout::new(args, client.clone(), families.clone()),
            census: Census::new(surveyor),
            releases: Releases::default(),
            retakes: Retakes::default(),
            node_edits: NodeEdits::new(client),
            adopted: Adopted::new(args, engine),
            failures: Vec::new(),
            dra,
            runtime,
            checks,
            families,
            serving,
            registered,
            events,
        }
    }

    pub async fn run(mut self, leader: Leader) -> Result<()> {
        self.stand_by(leader).await?;
        loop {
            let is_busy = self.step().await;
            let sources = &mut self.sources;
            tokio::select! {
                changed = sources.node.changed() => changed?,
                changed = sources.inventory.changed() => changed?,
                changed = sources.holders.changed() => changed?,
                Some(()) = self.census.pods_changed() => {}
                () = sleep(if is_busy { WHILE_BUSY } else { AT_REST }) => continue,
            }
            self.census.stir();
        }
    }

    /// Follows the leader, and asks the cluster ahead: no plugin is registered between the two.
    async fn stand_by(&mut self, leader: Leader) -> Result<()> {
        loop {
            let leads = leader.is_elected();
            if let Some(stored) = self.file.read()? {
                send_if_different(&self.serving, Serving::provisional(stored));
            }
            if leads {
                return Ok(());
            }
            if timeout(WHILE_BUSY, leader.elected()).await.is_err() {
                let (last, node) =
                    (self.serving.borrow().clone(), self.sources.node.borrow().clone());
                if self.census.prepare(&self.sources, &last.stored, last.mode()) {
                    self.scout.look(&node, &self.census.pods(), false).await;
                }
            }
        }
    }

    /// Returns whether something is under way.
    async fn step(&mut self) -> bool {
        let (last, node) = (self.serving.borrow().clone(), self.sources.node.borrow().clone());
        let dra = self.dra.borrow().clone();
        let pools = dra_api::pools(&dra).await;
        let no_cdi = self.runtime.check().await.err().map(|error| error.to_string());
        let no_dra = dra.as_ref().err().map(ToString::to_string);
        let no_dra = no_dra.as_deref();
        let (mut wanted_mode, mut refused) =
            mode::choose(&node.labels, self.flag, Some(last.mode()), no_dra, no_cdi.as_deref());
        let is_waiting = (last.families.iter())
            .any(|own| !matches!(own.state, FamilyState::Served | FamilyState::LeftToVendor));

        // In this order, so that no pod that a rival admitted before it left is missed.
        let inventory = self.sources.inventory.borrow().for_holders();
        if inventory.devices().next().is_some() {
            self.scout.look(&node, &self.census.pods(), is_waiting).await;
        }
        let is_busy = last.migrating || self.scout.is_alert();
        if self.census.prepare(&self.sources, &last.stored, wanted_mode) {
            self.census.take(&last, is_busy || is_waiting || wanted_mode != last.mode()).await;
        }
        let survey = self.census.survey();
        let mut next = last.clone();
        let mut answer_dirs = self.answer_dirs.iter().filter(|_| last.mode() == Mode::DevicePlugin);
        next.disk_problem = answer_dirs.find_map(|dir| disks::obstacle(dir));
        if let Some(survey) = survey {
            self.scout.note_admissions(survey, &last.stored);
            next.hidden = survey.holdings.values().flat_map(|own| own.hidden.clone()).collect();
            next.assigned.clear();
            for (own, _) in survey.assignments() {
                let ids = next.assigned.entry(own.admission.resource.clone()).or_default();
                ids.extend(own.admission.ids.clone());
            }
        }
        next.is_leaving_dra = (last.mode(), wanted_mode) == (Mode::Dra, Mode::DevicePlugin);
        if next.is_leaving_dra
            && let Some(cause) = survey.and_then(old_manifests::forbids_plugin)
        {
            (wanted_mode, refused) = (Mode::Dra, Some(cause));
        }

        let facts = Facts {
            sources: &self.sources,
            families: &self.families,
            node: &node,
            inventory: &inventory,
            serving: &next,
            pools: pools.as_deref(),
            census: &self.census,
            scout: &self.scout,
        };
        let is_fenced_off = self.node_edits.is_fenced_off(&node, survey);
        let registered = self.retakes.completed(&self.registered.borrow(), last.registration_round);
        let lately_listed = self.node_edits.lately_listed(&last);
        let mut view = facts.view(wanted_mode, is_fenced_off, lately_listed, registered);
        let is_moving = self.releases.confirm(&mut view, &facts, dra.as_ref().ok()).await;
        let decision = decide::decide(&last.stored, &view);
        self.releases.ask_for_rivals(decision.needs_claims);
        let unserved = (node.taint_keys.contains(&self.startup_taint))
            .then(|| served::obstacle(&facts, &view, &decision, &self.checks));
        let is_startup_over = unserved == Some(None);
        let starting = unserved
            .flatten()
            .map(|cause| format!("the node keeps its taint {} while {cause}", self.startup_taint));

        let gap = self.census.gap().map(|gap| format!("no device can change API or driver: {gap}"));
        let plain = no_cdi.filter(|_| !decision.endpoints.is_empty()).map(|cause| {
            format!(
                "containers get plain nodes and mounts, with no links, groups or network \
                 interfaces: {cause}"
            )
        });
        let disk = (next.disk_problem.as_ref().filter(|_| !decision.endpoints.is_empty()))
            .map(|cause| format!("no device is offered: {cause}"));
        let autoscaled = mode::autoscaler_problem(&node, self.flag, decision.stored.mode)
            .filter(|_| !view.families.is_empty());
        let problems = [refused, self.scout.problem(), gap, plain, disk, starting, autoscaled];
        next.problems = problems.into_iter().flatten().collect();
        let needs_taint = decision.needs_taint;
        self.store(decision, &view, &mut next).await;
        for family in &mut next.families {
            family.unserved_resources = old_manifests::unserved(
                family,
                (next.stored.mode, next.is_leaving_dra),
                &node,
                dra.as_ref().ok(),
            );
        }
        next.migrating = needs_taint || node.migrating_taint.as_deref() == Some("");
        next.problems.extend(self.failures.clone());
        self.tell(&last, &next);
        send_if_different(&self.serving, next.clone());
        self.failures =
            self.act(&next, &node, needs_taint, is_startup_over, view.is_complete).await;
        is_busy || is_moving || next != last
    }

    /// Nothing of a decision counts unless it is stored, except a fence, which only takes away.
    async fn store(&mut self, decision: Decision, view: &View, next: &mut Serving) {
        let is_news = std::mem::take(&mut next.is_provisional) || decision.stored != next.stored;
        let written = if is_news { self.file.write(&decision.stored).await } else { Ok(()) };
        let counts_differ = next.endpoints.iter().any(|resource| !view.count_is_current(resource));
        next.registration_round += u64::from(self.retakes.is_due(
            decision.must_retake,
            self.scout.has_rival_moved(),
            counts_differ,
        ));
        // Until the holders are known, a list might offer a held device. On DRA it offers none.
        let may_list = self.census.survey().is_some()
            || !next.endpoints.is_empty()
            || (decision.must_retake && next.mode() == Mode::Dra);
        let Err(error) = written else {
            if may_list {
                next.endpoints = decision.endpoints;
            }
            (next.stored, next.families) = (decision.stored, decision.families);
            return;
        };
        next.problems.push(describe(error.as_ref()));
        next.stored.moving |= decision.stored.moving;
        if decision.must_retake && may_list {
            next.endpoints.extend(decision.endpoints);
        }
        for status in decision.families {
            let shown = next.families.iter().position(|shown| shown.name == status.name);
            let was_fenced =
                view.families.iter().any(|seen| seen.name == status.name && seen.was_fenced);
            if status.state == FamilyState::Fenced || was_fenced {
                match shown.and_then(|index| next.families.get_mut(index)) {
                    Some(shown) => *shown = status,
                    None => next.families.push(status),
                }
            }
        }
    }

    /// Returns what failed. Nothing is undone before every family has been looked at.
    async fn act(
        &mut self,
        serving: &Serving,
        node: &NodeFacts,
        needs_taint: bool,
        is_startup_over: bool,
        is_complete: bool,
    ) -> Vec<String> {
        let survey = self.census.survey().filter(|_| is_complete);
        let taint = Some(needs_taint).filter(|is_needed| *is_needed || is_complete);
        let forgotten = survey.map(|survey| old_manifests::forgotten(serving, node, survey));
        let startup_taint = is_startup_over.then_some(self.startup_taint.as_str());
        let mut failures = Vec::from_iter(
            self.node_edits.apply(node, taint, startup_taint, &forgotten.unwrap_or_default()).await,
        );
        if let Some(survey) = survey {
            failures.extend(self.adopted.keep(survey, serving).await);
        }
        failures
    }

    fn tell(&self, last: &Serving, next: &Serving) {
        if last.mode() != next.mode() {
            self.events.send(Event::normal(
                "ModeChanged",
                format!("devices move to {}", next.mode().as_str()),
            ));
        }
        for family in &next.families {
            let before =
                last.families.iter().find(|own| own.name == family.name).map(|own| own.state);
            let message = format!("{}: {:?}. {}", family.name, family.state, family.message);
            match family.state {
                state if before == Some(state) => {}
                FamilyState::Fenced => self.events.send(Event::warning("RivalFenced", message)),
                _ if before.is_some() => self.events.send(Event::normal("ServingChanged", message)),
                _ => {}
            }
        }
    }
}
