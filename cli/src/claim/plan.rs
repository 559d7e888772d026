//! The shape of a claim, chosen from the request and whatever is known of its class and the fleet.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use polydra_api::classes::{Spec, Stage};
use polydra_families::conversion::AnySet;
use polydra_model::RUNTIMES;
use polydra_slices::{Fault, Release};

use super::fit::Fit;
use super::quantity::Quantity;
use super::{Request, Wiring};
use crate::catalog::Fleet;
use crate::convert::ApiVersion;

/// To find that a node has too few free devices, an older scheduler tries them in every order. That
/// takes a fraction of a second up to this count, and runs into its ten-second limit from twelve.
const QUICK_COUNT: u32 = 8;

pub struct Plan {
    pub request: Request,
    pub version: ApiVersion,
    pub wiring: Wiring,
    /// It takes all that match on a node that has exactly `count`, which needs no search.
    pub is_whole_node: bool,
    /// What the container requests of its node.
    pub host: BTreeMap<&'static str, Quantity>,
    /// Why no node could meet it today.
    pub obstacle: Option<String>,
    pub warnings: Vec<String>,
}

impl Plan {
    pub fn new(
        request: &Request,
        class: Option<&Spec>,
        fleet: Option<&Fleet>,
        version: ApiVersion,
        release: Option<Release>,
    ) -> Result<Self> {
        let count = request.count;
        let may_stall = count > QUICK_COUNT
            && release.is_none_or(|release| release.has(Fault::TriesEveryOrder));
        let is_whole_node = may_stall && !request.exact_count;
        let names_grouped = request
            .limits
            .attributes()
            .any(|(attribute, name)| attribute != "stack" && AnySet::needs_group(name, count));
        let wiring = match request.wiring {
            _ if count == 1 => Wiring::None,
            Some(wiring) => wiring,
            None if names_grouped => Wiring::Group,
            None => Wiring::Island,
        };
        if version == ApiVersion::V1beta1 {
            ensure!(wiring != Wiring::Either, "wiring: either needs Kubernetes 1.33 or later");
            ensure!(
                !is_whole_node,
                "count: more than {QUICK_COUNT} can stall the scheduler, and Kubernetes 1.32 has \
                 no safe way to ask for a whole node; give --exact-count to ask anyway"
            );
        }
        let mut plan = Self {
            request: request.clone(),
            version,
            wiring,
            is_whole_node,
            host: host(request, class)?,
            obstacle: None,
            warnings: Vec::new(),
        };
        if is_whole_node {
            plan.warnings.push(format!(
                "a count above {QUICK_COUNT} can stall the scheduler before Kubernetes 1.36, so \
                 this takes all devices of a node that has exactly {count}. Quota charges that as \
                 32 and Kueue refuses it; --exact-count asks by number"
            ));
        } else if may_stall {
            plan.warnings.push(format!(
                "a node with nine or more, but fewer than {count}, free devices stalls the \
                 scheduler for seconds on each attempt"
            ));
        }
        for (name, value) in request.limits.attributes().filter(|_| fleet.is_none()) {
            let is_odd = name != "stack" && (!value.is_ascii() || value != value.to_lowercase());
            if is_odd || (name == "runtime" && !RUNTIMES.contains(&value)) {
                plan.warnings.push(format!("no built-in family has the {name} {value:?}"));
            }
        }
        if let Some(class) = class {
            plan.check_stage(class)?;
            if let Some(fleet) = fleet {
                plan.check_fleet(class, fleet);
            }
        }
        Ok(plan)
    }

    fn check_stage(&mut self, class: &Spec) -> Result<()> {
        let Some(name) = &self.request.limits.implementation else { return Ok(()) };
        let Some(own) = class.implementations.iter().find(|own| own.name == *name) else {
            let names: Vec<_> = class.implementations.iter().map(|own| &*own.name).collect();
            bail!("the class has no implementation {name}; it has [{}]", names.join(", "));
        };
        ensure!(own.stage != Stage::Retired, "the implementation {name} is retired");
        if own.stage == Stage::Canary {
            let namespaces = own.namespaces.join(", ");
            self.warnings.push(format!("{name} is a canary, for the namespaces [{namespaces}]"));
        }
        Ok(())
    }

    fn check_fleet(&mut self, class: &Spec, fleet: &Fleet) {
        let fit = Fit::new(&self.request, class, fleet, self.is_whole_node);
        if self.request.wiring.is_none() && !fit.allows(self.wiring) && fit.allows(Wiring::Group) {
            self.wiring = Wiring::Group;
        }
        self.obstacle = fit.obstacle(self.wiring);
        if self.obstacle.is_none() {
            self.warnings.extend(fit.left_out(self.wiring));
        }
    }
}

/// The larger of what the class and the request ask for each device, times their number.
fn host(request: &Request, class: Option<&Spec>) -> Result<BTreeMap<&'static str, Quantity>> {
    let asked = class.map(|class| &class.capabilities).into_iter().chain([&request.capabilities]);
    let mut host = BTreeMap::new();
    for each in asked.filter_map(|own| own.host_per_device.as_ref()) {
        for (field, resource, amount) in [
            ("cpu", "cpu", &each.cpu),
            ("memory", "memory", &each.memory),
            ("storage", "ephemeral-storage", &each.storage),
        ] {
            let Some(amount) = amount else { continue };
            let total = Quantity::parse(&amount.0)
                .with_context(|| format!("capabilities.hostPerDevice.{field}"))?
                .times(request.count);
            if host.get(resource).is_none_or(|known| total.exceeds(known)) {
                host.insert(resource, total);
            }
        }
    }
    Ok(host)
}
