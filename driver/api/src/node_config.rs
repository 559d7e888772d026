//! One node's settings.

use std::collections::BTreeMap;

use polydra_families::{Families, Settings};
use polydra_model::{
    Device, Discovery, Family, Labels, PartitionPolicy, Problem, Severity, bounded, physical_name,
};
use serde::Deserialize;

use crate::ApiVersion;
use crate::health_rule::{self, HealthRule};
use crate::matcher::{self, Matcher};
use crate::node_status::UnmatchedRule;
use crate::partition_rule::{self, PartitionRule};
use crate::sharing_rule::{self, SharingRule};
use crate::stack::{self, NodeSoftware, Stack};

/// Of one list.
const MOST_RULES: usize = 4096;
/// A node's status must stay small whatever its config.
const MOST_UNMATCHED: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeConfig {
    /// Its number in the file, from 1. `None` for a node that no document selects.
    pub document: Option<usize>,
    exclude: Vec<Matcher>,
    families: BTreeMap<String, bool>,
    health: Vec<HealthRule>,
    partitions: Vec<PartitionRule>,
    pub settings: Settings,
    sharing: Vec<SharingRule>,
    stacks: Vec<Stack>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Document {
    #[serde(rename = "apiVersion")]
    _api_version: ApiVersion,
    #[serde(rename = "kind")]
    _kind: DocumentKind,
    pub node_selector: Option<Labels>,
    exclude: Option<Vec<matcher::Written>>,
    families: Option<BTreeMap<String, bool>>,
    health: Option<Vec<health_rule::Written>>,
    partitions: Option<Vec<partition_rule::Written>>,
    settings: Option<Settings>,
    sharing: Option<Vec<sharing_rule::Written>>,
    stacks: Option<Vec<stack::Written>>,
}

#[derive(Deserialize)]
enum DocumentKind {
    NodeConfig,
}

impl NodeConfig {
    pub(crate) fn new(number: usize, document: Document, known: &Families) -> Result<Self, String> {
        let exclusion = |rule: matcher::Written| {
            if rule.is_empty() {
                return Err(": expected at least one attribute; an empty rule would exclude \
                            every device"
                    .into());
            }
            Matcher::new(&rule, known)
        };
        let families = document.families.unwrap_or_default();
        if let Some(name) = families.keys().find(|name| known.named(name).is_none()) {
            let names: Vec<_> = known.iter().map(|family| family.name()).collect();
            return Err(format!(
                "families.{name}: unknown family; expected one of {}",
                names.join(", ")
            ));
        }
        let settings = document.settings.unwrap_or_default();
        settings.check().map_err(|error| format!("settings{error}"))?;
        Ok(Self {
            document: Some(number),
            exclude: each("exclude", document.exclude, exclusion)?,
            families,
            health: each("health", document.health, |rule| HealthRule::new(rule, known))?,
            partitions: each("partitions", document.partitions, |rule| {
                PartitionRule::new(rule, known)
            })?,
            settings,
            sharing: each("sharing", document.sharing, |rule| SharingRule::new(rule, known))?,
            stacks: each("stacks", document.stacks, |stack| Stack::new(stack, known))?,
        })
    }

    /// For [`Context::partitioning`](polydra_model::Context::partitioning).
    pub fn partitioning(&self, whole: &Device) -> Option<PartitionPolicy> {
        partition_rule::first_match(&self.partitions, whole)
    }

    /// Gives a family's devices their stacks and sharing, and names the rules that they cannot follow.
    pub fn apply(&self, family: &dyn Family, found: &mut Discovery, node: NodeSoftware) {
        self.assign_stacks(found, node);
        for part in &mut found.on_demand {
            let whole = found.devices.iter().find(|whole| whole.name == physical_name(&part.name));
            part.stack = whole.map(|whole| whole.stack.clone()).unwrap_or_default();
        }
        let is_stuck = |device: &&Device| {
            family.partitioning().is_none() && self.partitioning(device).is_some()
        };
        let message = format!(
            "not split: Polydra publishes the partitions that {} devices have, and cannot make \
             any; narrow the rule under partitions",
            family.name()
        );
        found.problems.extend(
            found
                .devices
                .iter()
                .filter(is_stuck)
                .map(|device| Problem::of_device(device, &message)),
        );
        sharing_rule::assign(&self.sharing, family, found);
    }

    /// Comes first, since the other rules may ask for a device's `stack`.
    pub fn assign_stacks(&self, found: &mut Discovery, node: NodeSoftware) {
        stack::assign(&self.stacks, found, node);
    }

    pub fn excludes(&self, device: &Device) -> bool {
        self.exclude.iter().any(|rule| rule.matches(device))
    }

    pub fn serves(&self, family: &dyn Family) -> bool {
        self.families.get(family.name()).copied().unwrap_or_else(|| family.info().is_on_by_default)
    }

    /// What the first rule that names this code for this device makes of it.
    pub fn severity(&self, device: &Device, code: &str) -> Option<Severity> {
        self.health.iter().find_map(|rule| rule.severity(device, code))
    }

    /// The rules that choose none of a node's devices. Of the `unread` ones only the names are known.
    pub fn unmatched_rules(&self, devices: &[&Device], unread: &[&str]) -> Vec<UnmatchedRule> {
        type Chooses = fn(&Matcher, &Device) -> bool;
        // A sharing rule sees a device before it is shared.
        let before_sharing: Chooses = |rule, device| rule.matches_apart_from(&["shared"], device);
        let lists: [(&str, Vec<&Matcher>, Chooses); 5] = [
            ("exclude", self.exclude.iter().collect(), Matcher::matches),
            ("health", self.health.iter().map(|rule| &rule.devices).collect(), Matcher::matches),
            (
                "partitions",
                self.partitions.iter().map(|rule| &rule.devices).collect(),
                partition_rule::matches_whole_of,
            ),
            ("sharing", self.sharing.iter().map(|rule| &rule.devices).collect(), before_sharing),
            ("stacks", self.stacks.iter().map(|stack| &stack.devices).collect(), Matcher::matches),
        ];
        let unmatched = lists.into_iter().flat_map(|(field, rules, chooses)| {
            let is_matched = move |rule: &Matcher| {
                rule.is_for_every_device()
                    || devices.iter().any(|device| chooses(rule, device))
                    || unread.iter().any(|name| rule.may_match_name(name))
            };
            let rules = rules.into_iter().enumerate().filter(move |(_, rule)| !is_matched(rule));
            rules.map(move |(index, rule)| UnmatchedRule {
                rule: format!("{field}[{index}]"),
                devices: bounded::message(rule),
            })
        });
        unmatched.take(MOST_UNMATCHED).collect()
    }
}

/// `check`'s errors go on from an item's path.
fn each<T, U>(
    field: &str,
    list: Option<Vec<T>>,
    check: impl Fn(T) -> Result<U, String>,
) -> Result<Vec<U>, String> {
    if list.as_ref().is_some_and(|list| list.len() > MOST_RULES) {
        return Err(format!("{field}: more than {MOST_RULES} entries"));
    }
    let items = list.into_iter().flatten().enumerate();
    items
        .map(|(index, item)| check(item).map_err(|error| format!("{field}[{index}]{error}")))
        .collect()
}
