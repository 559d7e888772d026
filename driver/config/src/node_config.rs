//! One `NodeConfig` document, and what it does to the devices of a node.

use std::collections::{BTreeMap, BTreeSet};

use polydra_api::ApiVersion;
use polydra_api::node_status::UnmatchedRule;
use polydra_families::{Families, Settings};
use polydra_model::vfio::Loan;
use polydra_model::{
    Device, Discovery, Family, Host, Labels, PartitionPolicy, Problem, Severity, bounded,
    physical_name,
};
use serde::Deserialize;

use crate::field_error::FieldError;
use crate::health_rule::{self, HealthRule};
use crate::matcher::{self, Matcher};
use crate::partition_rule::{self, PartitionRule};
use crate::passthrough_rule;
use crate::serve_rdma::ServeRdma;
use crate::sharing_rule::{self, SharingRule};
use crate::stack::{self, NodeSoftware, Stack};

/// The most rules that one list may have.
const MAX_RULES: usize = 4096;
/// The most unmatched rules that are reported, so that a node's status stays small whatever its
/// config.
const MAX_UNMATCHED: usize = 64;

/// The checked settings of one node. The default is that of a node that no document selects.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeConfig {
    /// The document's number in the file, from 1. It is `None` for a node that no document selects.
    pub document: Option<usize>,
    exclude: Vec<Matcher>,
    families: BTreeMap<String, bool>,
    health: Vec<HealthRule>,
    partitions: Vec<PartitionRule>,
    passthrough: Vec<Matcher>,
    /// Which containers get the RDMA NICs near their devices.
    pub serve_rdma: ServeRdma,
    /// The families' own sections, for [`Families::configure`].
    pub settings: Settings,
    sharing: Vec<SharingRule>,
    stacks: Vec<Stack>,
}

/// A document as the admin wrote it.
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
    passthrough: Option<Vec<passthrough_rule::Written>>,
    serve_rdma: Option<String>,
    settings: Option<Settings>,
    sharing: Option<Vec<sharing_rule::Written>>,
    stacks: Option<Vec<stack::Written>>,
}

#[derive(Deserialize)]
enum DocumentKind {
    NodeConfig,
}

impl NodeConfig {
    pub(crate) fn new(
        number: usize,
        document: Document,
        known: &Families,
    ) -> Result<Self, FieldError> {
        let exclusion = |rule: matcher::Written| {
            if rule.is_empty() {
                return Err(FieldError::here(
                    "expected at least one attribute; an empty rule would exclude every device",
                ));
            }
            Matcher::new(&rule, known)
        };
        let families = document.families.unwrap_or_default();
        if let Some(name) = families.keys().find(|name| known.named(name).is_none()) {
            let names: Vec<_> = known.iter().map(|family| family.name()).collect();
            let message = format!("unknown family; expected one of {}", names.join(", "));
            return Err(FieldError::at(format!("families.{name}"), message));
        }
        let settings = document.settings.unwrap_or_default();
        settings.check().map_err(|error| FieldError::at("settings.custom", error.to_string()))?;
        Ok(Self {
            document: Some(number),
            exclude: check_list("exclude", document.exclude, exclusion)?,
            families,
            health: check_list("health", document.health, |rule| HealthRule::new(rule, known))?,
            partitions: check_list("partitions", document.partitions, |rule| {
                PartitionRule::new(rule, known)
            })?,
            passthrough: check_list("passthrough", document.passthrough, |rule| {
                passthrough_rule::new(rule, known)
            })?,
            serve_rdma: ServeRdma::new(document.serve_rdma.as_deref())?,
            settings,
            sharing: check_list("sharing", document.sharing, |rule| SharingRule::new(rule, known))?,
            stacks: check_list("stacks", document.stacks, |stack| Stack::new(stack, known))?,
        })
    }

    /// How a whole device is to be split, or `None` if it stays whole.
    pub fn partitioning(&self, whole: &Device) -> Option<PartitionPolicy> {
        partition_rule::first_match(&self.partitions, whole)
    }

    /// Whether any rule under `partitions` matches a whole device, even one that leaves it whole.
    pub fn has_partition_rule(&self, whole: &Device) -> bool {
        self.partitions.iter().any(|rule| rule.devices.matches(whole))
    }

    /// Marks which of a family's devices may be passed through, and adds those that are on VFIO, of
    /// which the `lent` ones are ours. This blocks, and must precede [`Self::apply`].
    pub fn offer_passthrough(
        &self,
        host: &Host,
        family: &dyn Family,
        lent: &[Loan],
        held: &BTreeSet<String>,
        found: &mut Discovery,
    ) {
        passthrough_rule::offer(&self.passthrough, host, family, lent, held, found);
    }

    /// Gives the devices that a family has found their stacks and their sharing, and adds a problem
    /// for each rule that a device cannot follow.
    pub fn apply(&self, family: &dyn Family, found: &mut Discovery, node: NodeSoftware) {
        // No other rule applies to a device that its own driver does not have.
        let order = Vec::from_iter(found.devices.iter().map(|device| device.passthrough.is_away()));
        let away =
            Vec::from_iter(found.devices.extract_if(.., |device| device.passthrough.is_away()));
        self.assign_stacks(found, node);
        for part in &mut found.on_demand {
            let whole = found.devices.iter().find(|whole| whole.name == physical_name(&part.name));
            part.stack = whole.map(|whole| whole.stack.clone()).unwrap_or_default();
        }
        let cannot_be_split = |device: &&Device| {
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
                .filter(cannot_be_split)
                .map(|device| Problem::of_device(device, &message)),
        );
        sharing_rule::assign(&self.sharing, family, found);
        passthrough_rule::withdraw_shared(found);
        let places = order.iter().enumerate().filter(|(_, is_away)| **is_away);
        for ((place, _), device) in places.zip(away) {
            found.devices.insert(place.min(found.devices.len()), device);
        }
    }

    /// Sets each device's `stack`. This must precede the other rules, since they may ask for it.
    pub fn assign_stacks(&self, found: &mut Discovery, node: NodeSoftware) {
        stack::assign(&self.stacks, found, node);
    }

    /// Whether any rule under `sharing` asks for a limit on memory.
    pub fn limits_memory(&self) -> bool {
        self.sharing.iter().any(|rule| rule.limits.memory)
    }

    /// Whether the device is to be offered to nobody.
    pub fn excludes(&self, device: &Device) -> bool {
        self.exclude.iter().any(|rule| rule.matches(device))
    }

    /// Whether the agent is to look for this family's devices.
    pub fn serves(&self, family: &dyn Family) -> bool {
        self.families.get(family.name()).copied().unwrap_or_else(|| family.info().is_on_by_default)
    }

    /// The severity that the first rule for this device and code gives it, or `None` to leave that
    /// to the device's family.
    pub fn severity(&self, device: &Device, code: &str) -> Option<Severity> {
        self.health.iter().find_map(|rule| rule.severity(device, code))
    }

    /// Whether a rule under `health` ignores this code on this device.
    pub fn ignores(&self, device: &Device, code: &str) -> bool {
        self.severity(device, code) == Some(Severity::Harmless)
    }

    /// The rules that choose none of a node's devices. `unread` names the devices of which nothing
    /// else is known.
    pub fn unmatched_rules(&self, devices: &[&Device], unread: &[&str]) -> Vec<UnmatchedRule> {
        let mut unmatched = Vec::new();
        let mut check =
            |field: &str, rules: Vec<&Matcher>, chooses: fn(&Matcher, &Device) -> bool| {
                let is_matched = |rule: &Matcher| {
                    rule.is_for_every_device()
                        || devices.iter().any(|device| chooses(rule, device))
                        || unread.iter().any(|name| rule.may_match_name(name))
                };
                let rules = rules.into_iter().enumerate().filter(|(_, rule)| !is_matched(rule));
                let room = MAX_UNMATCHED - unmatched.len();
                unmatched.extend(rules.take(room).map(|(index, rule)| UnmatchedRule {
                    rule: format!("{field}[{index}]"),
                    devices: bounded::message(rule),
                }));
            };
        check("exclude", self.exclude.iter().collect(), Matcher::matches);
        check("health", self.health.iter().map(|rule| &rule.devices).collect(), Matcher::matches);
        let partitions = self.partitions.iter().map(|rule| &rule.devices).collect();
        check("partitions", partitions, partition_rule::matches_whole_of);
        check("passthrough", self.passthrough.iter().collect(), passthrough_rule::chooses);
        // A sharing rule is applied to a device before that is shared.
        let sharing = self.sharing.iter().map(|rule| &rule.devices).collect();
        check("sharing", sharing, |rule, device| {
            rule.matches_apart_from(&["shared", "enforced"], device)
        });
        check("stacks", self.stacks.iter().map(|stack| &stack.devices).collect(), Matcher::matches);
        unmatched
    }
}

/// Checks each item of the list at `field`, and adds the item's path to its error.
fn check_list<T, U>(
    field: &str,
    list: Option<Vec<T>>,
    check: impl Fn(T) -> Result<U, FieldError>,
) -> Result<Vec<U>, FieldError> {
    let list = list.unwrap_or_default();
    if list.len() > MAX_RULES {
        return Err(FieldError::at(field, format!("more than {MAX_RULES} entries")));
    }
    let check_item =
        |(index, item)| check(item).map_err(|error| error.within(&format!("{field}[{index}]")));
    list.into_iter().enumerate().map(check_item).collect()
}
