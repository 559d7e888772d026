//! Chooses the shape of a claim, from the request and from whatever is known of its class and of
//! the cluster's devices.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use polydra_api::classes::{Spec, Stage};
use polydra_api::placement::{QUICK_COUNT, Request, Wiring};
use polydra_families::conversion::AnySet;
use polydra_kubernetes::{ApiVersion, Fault, Release};
use polydra_model::{RUNTIMES, WrittenQuantity};

use super::fit::{Fit, Obstacle};
use super::host;
use crate::catalog::Fleet;

/// Everything that is needed to write the template and the pod's part.
pub struct Plan {
    pub request: Request,
    pub version: ApiVersion,
    /// The request's wiring, or the one that was chosen for it.
    pub wiring: Wiring,
    /// Whether the claim takes all matching devices of a node that has exactly `count`. The
    /// scheduler needs no search for that.
    pub is_whole_node: bool,
    /// What the container requests of its node, by resource.
    pub host: BTreeMap<&'static str, WrittenQuantity>,
    /// Why no node could meet the claim today. It is `None` too if the cluster's devices are not
    /// known.
    pub obstacle: Option<Obstacle>,
    pub warnings: Vec<String>,
}

impl Plan {
    /// Plans a claim. `class`, `fleet` and `release` are `None` where there is no cluster to ask.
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
        let names_hardware_that_needs_group = request
            .limits
            .attributes()
            .any(|(attribute, name)| attribute != "stack" && AnySet::needs_group(name, count));
        let wiring = match request.wiring {
            _ if count == 1 => Wiring::None,
            Some(wiring) => wiring,
            None if names_hardware_that_needs_group => Wiring::Group,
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
        let mut plan = Self { version, is_whole_node, ..Self::unchecked(request, class, wiring)? };
        if is_whole_node {
            plan.warnings.push(format!(
                "a count above {QUICK_COUNT} can stall the scheduler before Kubernetes 1.36, so \
                 this takes all devices of a node that has exactly {count}. Quota charges that as \
                 32 and Kueue refuses it; --exact-count asks by number"
            ));
        } else if may_stall {
            plan.warnings.push(stall_warning(count));
        }
        plan.checked(class, fleet)
    }

    /// Plans a request whose claims the controller will make. It knows the hardware by then, so it
    /// can choose between a group and an island. It always asks by number, and keeps the pod off
    /// the nodes on which that would stall the scheduler.
    pub fn for_placement(
        request: &Request,
        class: Option<&Spec>,
        fleet: Option<&Fleet>,
    ) -> Result<Self> {
        let wiring = match request.count {
            1 => Wiring::None,
            _ => request.wiring.unwrap_or(Wiring::Either),
        };
        Self::unchecked(request, class, wiring)?.checked(class, fleet)
    }

    fn unchecked(request: &Request, class: Option<&Spec>, wiring: Wiring) -> Result<Self> {
        Ok(Self {
            request: request.clone(),
            version: ApiVersion::V1,
            wiring,
            is_whole_node: false,
            host: host::requests(request, class)?,
            obstacle: None,
            warnings: Vec::new(),
        })
    }

    fn checked(mut self, class: Option<&Spec>, fleet: Option<&Fleet>) -> Result<Self> {
        for (name, value) in self.request.limits.attributes().filter(|_| fleet.is_none()) {
            let is_odd = name != "stack" && (!value.is_ascii() || value != value.to_lowercase());
            if is_odd || (name == "runtime" && !RUNTIMES.contains(&value)) {
                self.warnings.push(format!("no built-in family has the {name} {value:?}"));
            }
        }
        if let Some(class) = class {
            self.check_stage(class)?;
            self.check_parts(class)?;
            if let Some(fleet) = fleet {
                self.check_fleet(class, fleet);
            }
        }
        Ok(self)
    }

    /// Refuses an implementation that is unknown or retired, and warns of a canary.
    fn check_stage(&mut self, class: &Spec) -> Result<()> {
        let Some(name) = &self.request.limits.implementation else { return Ok(()) };
        let Some(implementation) = class.implementation(name) else {
            let names: Vec<_> = class.implementations.iter().map(|known| &*known.name).collect();
            bail!("the class has no implementation {name}; it has [{}]", names.join(", "));
        };
        ensure!(implementation.stage != Stage::Retired, "the implementation {name} is retired");
        if implementation.stage == Stage::Canary {
            let namespaces = implementation.namespaces.join(", ");
            self.warnings.push(format!("{name} is a canary, for the namespaces [{namespaces}]"));
        }
        Ok(())
    }

    /// Refuses a request for a share or a partition of a class that has none.
    fn check_parts(&self, class: &Spec) -> Result<()> {
        let (asked, allowed) = (&self.request.capabilities, &class.capabilities);
        ensure!(
            !asked.require_shared || allowed.allow_shared || allowed.require_shared,
            "the class has no shared devices, because it lacks allowShared"
        );
        let asks_partition = asked.require_partition || self.request.limits.partition.is_some();
        ensure!(
            !asks_partition || allowed.allow_partitions || allowed.require_partition,
            "the class has no partitions, because it lacks allowPartitions"
        );
        Ok(())
    }

    /// Looks for a node that could meet the claim. Unless the request names a wiring, this changes
    /// to groups if nothing else can work.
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

fn stall_warning(count: u32) -> String {
    format!(
        "before Kubernetes 1.36, a node with nine or more, but fewer than {count}, free devices \
         stalls the scheduler for seconds on each attempt"
    )
}
