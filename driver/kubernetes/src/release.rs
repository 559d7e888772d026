//! A release of Kubernetes, and how its scheduler's allocator behaves.

use std::fmt;

/// A release of Kubernetes 1. Releases compare by minor version and then by patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    /// The 34 of 1.34.3.
    pub minor: u32,
    /// The 3 of 1.34.3.
    pub patch: u32,
}

/// A way in which some releases' allocators depart from the API's rules. A number is that of the
/// kubernetes/kubernetes pull request with the fix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// With consumable capacity on, a request's nth device crashes the scheduler if its slice has
    /// fewer than n devices, as that of a shared device does (#133706).
    CrashesOnSharedCount,
    /// Once a shared device is full, the later devices of its slice are passed over (#133706).
    SkipsAfterFullSharedDevice,
    /// `allocationMode: All` on a device that consumes counters crashes the scheduler (#138885).
    CrashesOnAllWithCounters,
    /// For a count that cannot be met, every order of the devices is tried.
    TriesEveryOrder,
    /// A pool's slices are tried in no fixed order (#136641).
    TakesSlicesInAnyOrder,
    /// A device that is passed over for a taint or a constraint keeps its counters (#140431).
    LeaksCounters,
    /// A shared device that also consumes counters is miscounted (#139040).
    MiscountsSharedCounters,
    /// `distinctAttribute` only requires that the devices have the attribute.
    IgnoresDistinctValues,
    /// `distinctAttribute` remembers only the last value of each request (#140600).
    ForgetsDistinctValues,
    /// Each slice of counters is examined for every node, which slows all scheduling (#138917).
    ReadsEveryNodesCounters,
    /// A DeviceTaintRule without a selector matches every device (#141648).
    TaintsAllWithoutSelector,
    /// A `NoExecute` rule spares pods that have their device as an extended resource (#142492).
    SparesExtendedResourcePods,
    /// A device can be allocated twice after a failed bind (#143450).
    AllocatesTwiceAfterFailedBind,
    /// The scheduler can crash if a slice's device count changes under a DeviceTaintRule
    /// (#143378).
    CrashesOnResizeUnderTaintRule,
}

impl Release {
    /// Kubernetes 1.`minor`.`patch`.
    pub const fn new(minor: u32, patch: u32) -> Self {
        Self { minor, patch }
    }

    /// Reads a version as servers and kubelets report it, such as `v1.34.3-eks-4f2d` or
    /// `v1.35.0+k3s1`. `None` if its major version is not 1.
    pub fn parse(version: &str) -> Option<Self> {
        let version = polydra_model::lenient_version(version);
        let release = Self::new(version.minor.try_into().ok()?, version.patch.try_into().ok()?);
        (version.major == 1).then_some(release)
    }

    /// Whether this release's scheduler has the fault.
    pub fn has(self, fault: Fault) -> bool {
        let before = |minor, patch| self < Self::new(minor, patch);
        match fault {
            Fault::CrashesOnSharedCount
            | Fault::SkipsAfterFullSharedDevice
            | Fault::IgnoresDistinctValues => self.minor == 34,
            Fault::CrashesOnAllWithCounters => {
                matches!((self.minor, self.patch), (35, ..6) | (36, ..2))
            }
            Fault::TriesEveryOrder | Fault::TakesSlicesInAnyOrder => before(36, 0),
            Fault::LeaksCounters => before(36, 3),
            Fault::MiscountsSharedCounters => before(36, 2),
            Fault::ForgetsDistinctValues | Fault::ReadsEveryNodesCounters => {
                matches!(self.minor, 35 | 36)
            }
            Fault::TaintsAllWithoutSelector => before(37, 1),
            Fault::SparesExtendedResourcePods => before(37, 2),
            Fault::AllocatesTwiceAfterFailedBind => self.minor == 37,
            Fault::CrashesOnResizeUnderTaintRule => before(38, 0),
        }
    }

    /// Whether `allocationMode: All` fails if a shared device is full. Before 1.37 it passes over
    /// that device (#140769).
    pub fn fails_all_on_a_full_shared_device(self) -> bool {
        self.minor >= 37
    }

    /// Whether the scheduler, by default, sets a pod's `status.nominatedNodeName` before it waits
    /// for the pod's devices. Its gate `NominatedNodeNameForExpectation` is on from 1.35.
    pub fn nominates_before_binding(self) -> bool {
        self.minor >= 35
    }

    /// Whether a capacity's short name and its name with the driver's domain are one (#142202).
    pub fn qualifies_capacity_names(self) -> bool {
        self.minor >= 38
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}.{}", self.minor, self.patch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distributions_suffix_is_ignored_and_nonsense_is_no_release() {
        assert_eq!(Release::parse("v1.34.3-eks-4f2d"), Some(Release::new(34, 3)));
        assert_eq!(Release::parse("v1.35.10+k3s1"), Some(Release::new(35, 10)));
        assert_eq!(Release::parse("v0.0.0-master+$Format:%H$"), None);
        assert_eq!(Release::parse(""), None);
    }

    #[test]
    fn a_fix_reaches_each_minor_version_in_its_own_patch() {
        let crashes =
            |minor, patch| Release::new(minor, patch).has(Fault::CrashesOnAllWithCounters);
        assert!(crashes(35, 0) && crashes(35, 5) && crashes(36, 0) && crashes(36, 1));
        assert!(!crashes(34, 3) && !crashes(35, 6) && !crashes(36, 2) && !crashes(37, 0));
    }
}
