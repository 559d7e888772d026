//! The limits of docs/limits.md on what a host shows.

use std::fs::File;
use std::path::Path;

use polydra_sim::Tree;

use crate::agent::Agent;
use crate::damage::SimulatedHost;
use crate::properties::BOARD_LIST;

fn problems(subject: &SimulatedHost, fields: &str) -> String {
    let found = Agent::new(&subject.root, fields).discover();
    found.problems.iter().map(ToString::to_string).collect()
}

/// Makes a sparse file so large that reading it whole would take more memory than there is.
fn make_endless(path: &Path) {
    File::options().append(true).open(path).unwrap().set_len(1 << 40).unwrap();
}

/// Adds a directory in which each `*` of a pattern multiplies its matches by 30.
fn add_maze(subject: &SimulatedHost) {
    (0..30).for_each(|name| {
        Tree::open(&subject.root).symlink(format!("dev/maze/{name}"), ".").unwrap()
    });
}

pub fn board_lists() {
    let subject = SimulatedHost::new("jetson");
    let write = |text: String| Tree::open(&subject.root).write(BOARD_LIST, text).unwrap();
    write("lib, /usr/lib/absent.so\n".repeat(16_000));
    assert!(!problems(&subject, "").contains("jetson"));
    write("lib, /usr/lib/absent.so\n".repeat(16_385));
    assert!(problems(&subject, "").contains("drivers.csv: more than 16384 entries"));
    make_endless(&subject.root.join(BOARD_LIST));
    assert!(problems(&subject, "").contains("drivers.csv: it is larger than 4 MiB"));
    for path in ["/usr/../etc", "/usr/a\0b", "/", &"/a".repeat(2100)] {
        write(format!("dir, {path}"));
        assert!(problems(&subject, "").contains("drivers.csv, line 1: expected"), "{path}");
    }

    add_maze(&subject);
    write("dir, /dev/maze/*/*/*/*/*/*/*/*".into());
    let agent = Agent::new(&subject.root, "");
    let refusal = agent.prepare(&agent.discover().devices).remove("jetson-soc").unwrap();
    assert!(refusal.unwrap_err().to_string().contains("matches more than 4096 paths"));
}

pub fn patterns() {
    let subject = SimulatedHost::new("edge");
    add_maze(&subject);
    let (maze, attributes) = ("/dev/maze/*/*/*/*/*/*/*/*", "{vendor: a, kind: fpga, model: b}");
    for fields in [
        format!("      sharedNodes: ['{maze}']"),
        format!("    - {{match: {{node: '{maze}'}}, attributes: {attributes}}}"),
    ] {
        let problems = problems(&subject, &fields);
        assert!(problems.contains(&format!("{maze} matches more than 4096 paths")), "{problems}");
    }
}

pub fn facts() {
    let subject = SimulatedHost::new("gaudi3x8");
    let card = subject.root.join("sys/class/accel/accel0/device");
    for name in ["status", "device_type", "cpucp_ver", "driver_ver"] {
        std::fs::write(card.join(name), "x".repeat(100_000)).unwrap();
        make_endless(&card.join(name));
    }
    let found = Agent::new(&subject.root, "").discover();
    let cut = found.devices.iter().find(|device| device.product.starts_with("xxx")).unwrap();
    assert!(cut.vitals.signals[0].code.starts_with("status-xxx"));
    assert_eq!(found.devices.iter().filter(|device| device.vendor == "intel").count(), 8);
}
