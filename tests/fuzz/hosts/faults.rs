//! What the properties have found, and the seeds of a plain run do not reach.

use std::path::Path;

use crate::agent::Agent;
use crate::damage::SimulatedHost;

pub fn virtual_function() {
    let subject = SimulatedHost::new("intel-arc");
    let devices = || Agent::new(&subject.root, "").discover().devices;
    let before = devices();
    let _damage = subject.remove(Path::new("sys/bus/pci/devices/0000:25:00.1/physfn"));
    assert_eq!(devices(), before);
}
