//! Replays of the sysfs trees of real machines, which are not in this repository.

use super::*;
use crate::harness::captures::unpack;

#[test]
#[ignore = "needs the captures of real machines in POLYDRA_CAPTURES"]
fn real_machines_discover_the_same_after_a_replay() {
    for name in [
        "amd-mi210-two-hives",
        "amd-mi25-old-kernel",
        "amd-mi300x-cpx",
        "amd-mi308x-cpx",
        "amd-radeon-780m-apu",
        "amd-rx6900xt",
        "amd-strix-point-apu",
        "amd-vega56",
        "intel-a380-i915",
        "intel-a380-xe",
        "intel-b580-xe",
        "intel-tigerlake-xe",
    ] {
        let dir = unpack(name);
        println!("{name}");
        round_trip(&dir.path().join(name), &[]);
    }
}
