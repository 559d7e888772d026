//! Which families' devices can be shared, and what holds a container to its share.

use polydra_model::{Labels, Share, Unit};

use crate::served::{Served, pairs};
use crate::*;

#[test]
fn hardware_that_admits_one_process_is_served_unshared_with_the_reason() {
    for (profile, reason) in [
        ("gaudi3x8", "a Gaudi card admits one process"),
        ("tpu-v6e", "a TPU chip admits one process"),
        ("inf2x12", "to offer single cores, use partitions with onDemand: true"),
    ] {
        let (_dir, tree) = simulate(profile);
        let found = Found::configured(&tree, "sharing: [{by: shares, shares: 4}]");
        found.assert_problem(reason);
        assert_eq!(found.devices(), Found::on(&tree).devices());
    }
}

#[test]
fn gpus_and_npus_can_be_shared() {
    for profile in ["mi300x-cpx", "intel-arc", "jetson", "edge"] {
        let found = Found::configured(&simulate(profile).1, "sharing: [{by: shares, shares: 4}]");
        found.assert_no_problems();
        assert_eq!(found.column("shared"), vec![Value::Bool(true); found.devices().len().max(1)]);
    }
}

#[test]
fn frameworks_are_told_a_fraction_that_is_never_more_than_the_share() {
    for (profile, family) in [("mi300x-x8", "amd"), ("jetson", "jetson")] {
        let served = Served::on(&simulate(profile).1, family);
        let env = |amount| {
            let share = Share::new(Unit::Shares, amount, 3);
            served.family.sharing().unwrap().share_env(&served.found.devices[0], &share)
        };
        let limits = "XLA_PYTHON_CLIENT_MEM_FRACTION=0.6666 XLA_PYTHON_CLIENT_PREALLOCATE=false \
                      TF_FORCE_GPU_ALLOW_GROWTH=true";
        assert_eq!((env(2), env(3)), (pairs(limits), Labels::new()));
    }
}
