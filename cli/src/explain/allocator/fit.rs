//! Whether a pod's claims fit on any node that it may use.

use std::cell::Cell;

use super::claim::Claim;
use super::faults;
use super::node_filters::Exclusion;
use super::outcome::Outcome;
use super::search::{Strategy, search};
use crate::explain::inventory::{Holdings, Inventory, NodeState};

/// The steps that all searches of one run may take together.
const TOTAL_STEPS: usize = 1_000_000;
/// The steps that one search may take.
const MAX_STEPS_PER_SEARCH: usize = 50_000;
/// The steps that a search still gets once the total is spent, so that an easy node has an answer.
const MIN_STEPS_PER_SEARCH: usize = 64;

/// Searches the cluster for one pod.
pub struct Allocator<'a> {
    pub inventory: &'a Inventory,
    pub holdings: Holdings<'a>,
    /// For each node of the inventory, why the pod may not use it.
    pub exclusions: Vec<Option<Exclusion>>,
    steps_left: Cell<usize>,
}

/// The result of searching every usable node.
pub struct Fit<'a> {
    /// The outcome that decides for the pod.
    pub outcome: Outcome,
    /// The nodes where the claims fit. It is empty unless the outcome is [`Outcome::Fits`].
    pub nodes: Vec<&'a NodeState>,
}

impl<'a> Allocator<'a> {
    pub fn new(
        inventory: &'a Inventory,
        holdings: Holdings<'a>,
        exclusions: Vec<Option<Exclusion>>,
    ) -> Self {
        Self { inventory, holdings, exclusions, steps_left: Cell::new(TOTAL_STEPS) }
    }

    pub fn usable_nodes(&self) -> impl Iterator<Item = &'a NodeState> {
        let nodes = self.inventory.nodes.iter().zip(&self.exclusions);
        nodes.filter_map(|(node, exclusion)| exclusion.is_none().then_some(node))
    }

    pub fn fit(&self, claims: &[Claim]) -> Fit<'a> {
        let mut fit = Fit { outcome: Outcome::DoesNotFit, nodes: Vec::new() };
        for node in self.usable_nodes() {
            let outcome = self.fit_on(node, &self.holdings, claims);
            fit.nodes.extend((outcome == Outcome::Fits).then_some(node));
            if outcome.precedence() > fit.outcome.precedence() {
                fit.outcome = outcome;
            }
        }
        if fit.outcome != Outcome::Fits {
            fit.nodes.clear();
        }
        fit
    }

    /// What the scheduler would find on one node, if other claims had these holdings.
    pub fn fit_on(&self, node: &NodeState, holdings: &Holdings, claims: &[Claim]) -> Outcome {
        let may_crash = self.may_crash(node, claims);
        let claims = Vec::from_iter(claims.iter().filter(|claim| self.is_needed_on(node, claim)));
        let run = |strategy| {
            let granted = self.steps_left.get().clamp(MIN_STEPS_PER_SEARCH, MAX_STEPS_PER_SEARCH);
            let mut unused = granted;
            let outcome = search(self.inventory, holdings, node, &claims, strategy, &mut unused);
            self.steps_left.set(self.steps_left.get().saturating_sub(granted - unused));
            outcome
        };
        let by_the_rules = run(Strategy::ByTheRules);
        let has_no_set = matches!(by_the_rules, Outcome::DoesNotFit | Outcome::TooHard);
        if !may_crash && (has_no_set || !faults::is_exposed(self.inventory, node, &claims)) {
            return by_the_rules;
        }
        // The scheduler's faults also change which devices it reaches, and so which errors it
        // meets. That is why the replay's outcome wins over any but a plain "no".
        match run(Strategy::Replay) {
            crash @ Outcome::Crashes(_) => crash,
            _ if has_no_set => by_the_rules,
            Outcome::TooHard => by_the_rules,
            Outcome::Missed(_) if by_the_rules != Outcome::Fits => Outcome::DoesNotFit,
            replayed => replayed,
        }
    }

    /// Whether any request could crash this release's scheduler on the node.
    pub fn may_crash(&self, node: &NodeState, claims: &[Claim]) -> bool {
        let needed = claims.iter().filter(|claim| self.is_needed_on(node, claim));
        let mut requests = needed.flat_map(Claim::all_requests);
        requests.any(|request| faults::may_crash(self.inventory, node, request))
    }

    /// The claim for an extended resource is not needed where a device plugin serves that.
    pub fn is_needed_on(&self, node: &NodeState, claim: &Claim) -> bool {
        let resource = claim.extended_resource.as_ref();
        resource.is_none_or(|resource| !self.inventory.has_plugin(node, resource))
    }
}
