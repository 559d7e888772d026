//! The loop that looks, decides, stores, and only then acts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kube::Client;
use polydra_api::node_status::{FamilyState, FamilyStatus, Mode};
use polydra_model::{DRIVER, describe};
use polydra_slices::Pool;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::decide::{self, Decision};
use super::dra_api::{Dra, DraApi};
use super::gather::Facts;
use super::release::Releases;
use super::scout::Scout;
use super::view::{FamilyView, View};
use super::{File, Role, Serving, Stored, mode, node_edits};
use crate::args::Args;
use crate::cdi::Adopted;
use crate::device_plugin::list;
use crate::holding::{Survey, Surveyor};
use crate::lead::Lead;
use crate::ledger::Kind;
use crate::node::{NodeFacts, send_if_different};
use crate::prepare::Preparer;
use crate::report::{Notice, Notices};
use crate::sources::Sources;

const WHILE_BUSY: Duration = Duration::from_millis(500);
const AT_REST: Duration = Duration::from_secs(2);
/// Between surveys, unless a pod or the ledger has changed within that time.
const SURVEY_AT_REST: Duration = Duration::from_secs(10);
/// For the scheduler to see our taint, and at most for the pods that it had bound to be admitted.
const TAINT_WAIT: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(15));
const WRITE_DEADLINE: Duration = Duration::from_secs(10);

pub struct Conductor {
    client: Client,
    flag: Option<Mode>,
    file: File,
    sources: Sources,
    preparer: Arc<Preparer>,
    surveyor: Arc<Surveyor>,
    serving: watch::Sender<Serving>,
    notices: Notices,
    scout: Scout,
    releases: Releases,
    adopted: Adopted,
    /// `None` while nothing here has to do with a device plugin.
    survey: Option<(Instant, Result<Survey, String>)>,
    stirred: Instant,
    tainted_since: Option<Instant>,
    /// Since when a takeover has waited only to hear of claims.
    needs_claims_since: Option<Instant>,
}

impl Conductor {
    pub fn new(
        args: &Args,
        client: Client,
        (preparer, surveyor): (Arc<Preparer>, Arc<Surveyor>),
        serving: watch::Sender<Serving>,
        notices: Notices,
    ) -> Self {
        let families = preparer.builder.families().clone();
        Self {
            scout: Scout::new(client.clone(), families, args.device_plugin_dir.clone()),
            client,
            flag: args.mode.fixed(),
            file: File::new(&args.plugin_dir()),
            sources: preparer.sources.clone(),
            adopted: Adopted::new(args, preparer.clone()),
            preparer,
            surveyor,
            serving,
            notices,
            releases: Releases::default(),
            survey: None,
            stirred: Instant::now(),
            tainted_since: None,
            needs_claims_since: None,
        }
    }

    pub async fn run(mut self, lead: Lead) -> Result<()> {
        loop {
            let leads = lead.is_held();
            if let Some(stored) = self.file.read()? {
                send_if_different(&self.serving, Serving::provisional(stored));
            }
            if leads {
                break;
            }
            drop(timeout(AT_REST, lead.gained()).await);
        }
        let mut pods = None;
        loop {
            let is_busy = self.step().await;
            if self.survey.is_some() {
                pods.get_or_insert_with(|| self.surveyor.pods());
            }
            let pods_changed = async { pods.as_mut()?.changed().await.ok() };
            let sources = &mut self.sources;
            tokio::select! {
                changed = sources.node.changed() => changed?,
                changed = sources.inventory.changed() => changed?,
                changed = sources.holders.changed() => changed?,
                Some(()) = pods_changed => {}
                () = sleep(if is_busy { WHILE_BUSY } else { AT_REST }) => continue,
            }
            self.stirred = Instant::now();
        }
    }

    /// Returns whether something is under way.
    async fn step(&mut self) -> bool {
        let last = self.serving.borrow().clone();
        let node = self.sources.node.borrow().clone();
        let dra: DraApi = self.preparer.dra.clone();
        let dra = dra.borrow().clone();
        let pools = pools(&dra).await;
        let is_waiting = last
            .families
            .iter()
            .any(|own| !matches!(own.state, FamilyState::Served | FamilyState::LeftToVendor));

        // In this order, so that no pod that a rival admitted before it left is missed.
        let inventory = self.sources.inventory.borrow().for_holders();
        if inventory.devices().next().is_some() {
            let pods = self.survey.as_ref().and_then(|_| self.surveyor.pods().borrow().clone());
            let pods: Vec<_> = pods.unwrap_or_default().into_values().collect();
            self.scout.look(&node, &pods, is_waiting).await;
        }
        let no_cdi = self.preparer.runtime.check().await.err();
        let no_dra = dra.as_ref().err().map(String::as_str);
        let (wanted_mode, refused) =
            mode::choose(&node.labels, self.flag, Some(last.mode()), no_dra, no_cdi.as_deref());
        let is_busy =
            last.migrating || is_waiting || wanted_mode != last.mode() || self.scout.is_alert();
        self.take_survey(&last, wanted_mode, is_busy).await;
        let surveyed = self.survey.as_ref().map(|(_, survey)| survey.clone());
        let survey = surveyed.as_ref().and_then(|survey| survey.as_ref().ok());

        let mut next = last.clone();
        if let Some(survey) = survey {
            next.hidden = survey.holdings.values().flat_map(|own| own.hidden.clone()).collect();
            next.assigned.clear();
            for (own, _) in survey.assignments() {
                let ids = next.assigned.entry(own.admission.resource.clone()).or_default();
                ids.extend(own.admission.ids.clone());
            }
        }
        let count = |resource: &String| {
            let devices = list::of_resource(resource, &self.sources, &next);
            (
                resource.clone(),
                devices.iter().filter(|own| own.health == list::HEALTHY).count() as u64,
            )
        };
        let mut view = View {
            wanted_mode,
            families: Vec::new(),
            is_complete: inventory.undecided().is_empty(),
            healthy: last.endpoints.iter().map(count).collect(),
            is_fenced_off: self.is_fenced_off(&node, survey),
            doubt: match &surveyed {
                None => Some("the node's pods have not been looked at yet".into()),
                Some(Err(error)) => Some(error.clone()),
                Some(Ok(survey)) => survey.gaps.first().cloned(),
            },
            allocatable: node.allocatable.clone(),
        };
        let facts = Facts {
            sources: &self.sources,
            node: &node,
            inventory: &inventory,
            stored: &last.stored,
            survey,
        };
        view.families = self.families(&facts, pools.as_deref());
        let is_moving = self
            .confirm_releases(&mut view, &last.stored, dra.as_ref().ok(), pools.as_deref(), &node)
            .await;

        let decision = decide::decide(&last.stored, &view);
        self.needs_claims_since =
            decision.needs_claims.then(|| self.needs_claims_since.unwrap_or_else(Instant::now));
        let doubt = view.doubt.filter(|_| surveyed.is_some());
        let plain = no_cdi.filter(|_| !decision.endpoints.is_empty());
        next.problems = (refused.into_iter())
            .chain(self.scout.problem())
            .chain(doubt.map(|doubt| format!("no device can change hands between APIs or drivers: {doubt}")))
            .chain(plain.map(|cause| format!("containers get plain nodes and mounts, with no links, groups or network interfaces: {cause}")))
            .collect();
        let has_changed = decision.stored != last.stored;
        let has_news = self.act(decision, next, &node, dra.as_ref().ok(), survey).await;
        is_busy || is_moving || has_changed || has_news
    }

    async fn take_survey(&mut self, last: &Serving, wanted_mode: Mode, is_busy: bool) {
        let stored = &last.stored;
        let is_admitted = self
            .sources
            .holders
            .borrow()
            .values()
            .flatten()
            .any(|own| Kind::of(&own.uid) != Kind::Claim);
        let has_key = |resource| self.sources.node.borrow().allocatable.contains_key(resource);
        let is_needed = is_admitted
            || [wanted_mode, stored.mode].contains(&Mode::DevicePlugin)
                && !stored.families.is_empty()
            || stored.families.values().any(|record| record.rival_seen)
            || stored.sides.values().any(|side| *side == Mode::DevicePlugin)
            || !stored.listed.is_empty()
            || stored.ever_listed.iter().any(has_key);
        let is_due = is_busy
            || self.stirred.elapsed() < SURVEY_AT_REST
            || !last.hidden.is_empty() && self.stirred.elapsed() < SURVEY_AT_REST * 6
            || self.survey.as_ref().is_none_or(|(time, _)| time.elapsed() > SURVEY_AT_REST);
        if !is_needed {
            self.survey = None;
        } else if is_due {
            let survey = self.surveyor.survey().await.map_err(|error| describe(error.as_ref()));
            if let Ok(survey) = &survey {
                self.scout.note_admissions(survey, stored);
            }
            self.survey = Some((Instant::now(), survey));
        }
    }

    fn is_fenced_off(&mut self, node: &NodeFacts, survey: Option<&Survey>) -> bool {
        self.tainted_since =
            node.migrating_taint.as_ref().map(|_| self.tainted_since.unwrap_or_else(Instant::now));
        let mut pods = survey.iter().flat_map(|survey| &survey.pods);
        let is_arriving = pods.any(|pod| !pod.resources.is_empty() && !pod.is_admitted);
        self.tainted_since.is_some_and(|since| {
            since.elapsed() > if is_arriving { TAINT_WAIT.1 } else { TAINT_WAIT.0 }
        })
    }

    fn families(&self, facts: &Facts, pools: Option<&[Pool]>) -> Vec<FamilyView> {
        let mut views = Vec::new();
        for family in self.preparer.builder.families().iter() {
            let Some(mut view) = facts.family(family.as_ref()) else { continue };
            view.signs =
                self.scout.signs(family.as_ref(), facts.node, pools, facts.survey, facts.stored);
            let is_its = |driver: &&String| {
                family
                    .vendor_stack()
                    .is_some_and(|stack| stack.dra_drivers.contains(&driver.as_str()))
            };
            let drivers =
                self.needs_claims_since.and_then(|since| self.releases.claiming_drivers(since));
            view.claiming_drivers =
                drivers.map(|drivers| drivers.filter(is_its).cloned().collect());
            views.push(view);
        }
        views
    }

    /// Returns whether a free device is on its way.
    async fn confirm_releases(
        &mut self,
        view: &mut View,
        stored: &Stored,
        dra: Option<&Dra>,
        pools: Option<&[Pool]>,
        node: &NodeFacts,
    ) -> bool {
        let is_published = |name: &String| {
            pools.is_none_or(|pools| {
                pools.iter().any(|pool| pool.driver == DRIVER && pool.devices.contains(name))
            })
        };
        let mut idle = Vec::new();
        for family in view.families.iter().filter(|own| stored.role(own.name) != Some(Role::Off)) {
            let target = decide::target(stored, family.name);
            let is_current =
                family.resources.iter().all(|resource| view.count_is_current(resource));
            for device in &family.devices {
                let Some(side) = stored.sides.get(&device.name).filter(|side| **side != target)
                else {
                    continue;
                };
                let is_idle = match side {
                    Mode::Dra => !device.is_claimed && !is_published(&device.name),
                    Mode::DevicePlugin => !device.is_admitted && is_current && view.doubt.is_none(),
                };
                idle.extend(is_idle.then(|| (device.name.clone(), *side)));
            }
        }
        let (is_moving, api) = (!idle.is_empty(), dra.map(|dra| &dra.api));
        let released = self.releases.confirm(idle, api, &node.owner.name).await;
        if self.needs_claims_since.is_some() {
            self.releases.list(api, &node.owner.name).await;
        }
        // A release from one side says nothing of the other, which a change of mode would ask.
        let holds = view.wanted_mode == stored.mode;
        for device in view.families.iter_mut().flat_map(|family| &mut family.devices) {
            device.is_released = holds && released.contains(&device.name);
            device.is_claimed |= !device.is_released && self.releases.is_allocated(&device.name);
        }
        is_moving
    }

    /// Returns whether the others were told anything new.
    async fn act(
        &mut self,
        decision: Decision,
        mut next: Serving,
        node: &NodeFacts,
        dra: Option<&Dra>,
        survey: Option<&Survey>,
    ) -> bool {
        let last = self.serving.borrow().clone();
        let is_stored = (decision.stored == last.stored && !last.is_provisional)
            || (self.file.write(&decision.stored).await)
                .inspect_err(|error| next.problems.push(describe(error.as_ref())))
                .is_ok();
        if is_stored {
            next.retakes += u64::from(decision.must_retake && self.scout.is_alert());
            // Until the holders are known, a list might offer a held device.
            if survey.is_some() || !last.endpoints.is_empty() {
                next.endpoints = decision.endpoints;
            }
            (next.stored, next.families) = (decision.stored, decision.families);
        }
        for family in &mut next.families {
            family.unserved_resources = unserved(family, next.stored.mode, node, dra);
        }
        let has_taint = node.migrating_taint.as_deref() == Some("");
        (next.migrating, next.is_provisional) = (decision.needs_taint || has_taint, false);
        self.tell(&last, &next);
        let problems = next.problems.len();
        let has_news = Serving { problems: last.problems.clone(), ..next.clone() } != last;
        self.serving.send_if_modified(|now| {
            has_news && {
                *now = next.clone();
                true
            }
        });

        // After a restart, the taint stays until every family has been looked at.
        let is_decided = self.sources.inventory.borrow().undecided().is_empty();
        let (client, name) = (&self.client, &node.owner.name);
        let edits = async {
            if decision.needs_taint != node.migrating_taint.is_some()
                && (decision.needs_taint || has_taint && is_decided)
            {
                node_edits::set_taint(client, name, decision.needs_taint).await?;
            }
            for resource in survey.iter().flat_map(|survey| forgotten(&next, node, survey)) {
                node_edits::remove_resource(client, name, resource).await?;
            }
            kube::Result::Ok(())
        };
        match timeout(WRITE_DEADLINE, edits).await {
            Ok(Err(kube::Error::Api(status))) if status.code != 409 => {
                next.problems.push(format!("cannot change the Node: {}", status.message));
            }
            _ => next.problems.truncate(problems),
        }
        if let Some(survey) = survey {
            next.problems.extend(self.adopted.keep(survey, &next).await);
        }
        send_if_different(&self.serving, next);
        has_news
    }

    fn tell(&self, last: &Serving, next: &Serving) {
        if last.mode() != next.mode() {
            self.notices.send(Notice::normal(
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
                FamilyState::Fenced => self.notices.send(Notice::warning("RivalFenced", message)),
                _ if before.is_some() => {
                    self.notices.send(Notice::normal("ServingChanged", message))
                }
                _ => {}
            }
        }
    }
}

/// `None` while they are not known.
async fn pools(dra: &Result<Dra, String>) -> Option<Vec<Pool>> {
    let Ok(dra) = dra else { return Some(Vec::new()) };
    let mut mirror = dra.pools.clone();
    let pools = timeout(AT_REST, mirror.wait_for(Option::is_some)).await.ok()?.ok()?;
    Some(pools.as_ref()?.values().cloned().collect())
}

/// Our resources that the kubelet has stopped reporting, five minutes after their plugin stopped.
fn forgotten<'a>(serving: &'a Serving, node: &NodeFacts, survey: &Survey) -> BTreeSet<&'a String> {
    let is_served = |resource: &String| {
        serving
            .families
            .iter()
            .any(|own| own.state == FamilyState::Served && own.resources.contains(resource))
    };
    let is_forgotten = |resource: &&String| {
        node.allocatable.get(*resource) == Some(&0)
            && !serving.stored.listed.contains(*resource)
            && !survey.registered.contains_key(*resource)
            && !serving.assigned.contains_key(*resource)
            && is_served(resource)
    };
    serving
        .stored
        .ever_listed
        .iter()
        .filter(|_| survey.gaps.is_empty())
        .filter(is_forgotten)
        .collect()
}

fn unserved(
    family: &FamilyStatus,
    mode: Mode,
    node: &NodeFacts,
    dra: Option<&Dra>,
) -> BTreeMap<String, String> {
    let carried = dra.and_then(|dra| dra.resource_names.borrow().clone());
    let cause = |resource: &String| {
        let cause = if !carried.as_ref()?.values().any(|name| name == resource) {
            "no DeviceClass of ours has it as its extendedResourceName, which needs the DRAExtendedResource gate"
        } else if node.allocatable.contains_key(resource) {
            "the kubelet reports it until five minutes after its last pod here has ended"
        } else {
            return None;
        };
        Some((resource.clone(), cause.to_owned()))
    };
    let is_on_dra = mode == Mode::Dra && family.state == FamilyState::Served;
    family.resources.iter().filter(|_| is_on_dra).filter_map(cause).collect()
}
