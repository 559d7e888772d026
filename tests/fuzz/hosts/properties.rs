//! What must hold of discovery and prepare, however a host's files are damaged.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use polydra_fuzz::{Rng, check, mutate, pick};
use polydra_model::{Device, Discovery, Edits, HostError, Severity, physical_name};
use polydra_sim::{PROFILES, Tree};

use crate::agent::Agent;
use crate::damage::SimulatedHost;

pub const BOARD_LIST: &str = "etc/nvidia-container-runtime/host-files-for-container.d/drivers.csv";
const RULES: [&str; 3] = ["", "partitions: [{onDemand: true}]", "sharing: [{by: memory}]"];

/// A host, and what it gives while it is whole.
struct Sound {
    subject: SimulatedHost,
    found: Discovery,
    edits: BTreeMap<String, Result<Edits, HostError>>,
}

impl Sound {
    fn new(profile: &'static str) -> Self {
        let subject = SimulatedHost::new(profile);
        let agent = Agent::new(&subject.root, "");
        let found = agent.discover();
        assert!(found.devices.iter().any(is_usable), "{profile}: {:?}", found.problems);
        Self { edits: agent.prepare(&found.devices), subject, found }
    }
}

fn on_any_host(cases: u64, property: impl Fn(&mut Rng, &Sound)) {
    let hosts = Vec::from_iter(PROFILES.iter().map(|profile| (profile.name, OnceCell::new())));
    check(cases, |rng| {
        let (profile, host) = pick(rng, &hosts);
        property(rng, host.get_or_init(|| Sound::new(profile)));
    });
}

fn is_usable(device: &Device) -> bool {
    device.fault.is_none()
        && device.vitals.signals.iter().all(|signal| signal.severity != Severity::Fatal)
}

/// Whether the path belongs to one device. The kernel numbers whatever each device has one of.
fn is_of_one_device(path: &Path) -> bool {
    let is_numbered = |name: &str| {
        name.ends_with(|character: char| character.is_ascii_digit())
            && !name.starts_with("pci")
            && name != "soc0"
    };
    ["sys", "dev", "proc"].iter().any(|tree| path.starts_with(tree))
        && path.iter().any(|name| is_numbered(name.to_str().unwrap()))
}

pub fn a_damaged_device_costs_no_other() {
    on_any_host(64, |rng, Sound { subject, found, edits }| {
        let mut paths = std::iter::repeat_with(|| subject.any_path(rng)).take(100);
        let Some(path) = paths.find(|path| is_of_one_device(path)) else { return };
        let _damage = subject.break_file(rng, path);
        let agent = Agent::new(&subject.root, "");
        let (now, edits_now) = (agent.discover(), agent.prepare(&found.devices));
        let is_harmed = |old: &&Device| {
            let facts = |device: &Device| (device.id.clone(), device.model.clone(), device.memory);
            let new = now.devices.iter().find(|new| new.name == old.name);
            !new.is_some_and(|new| is_usable(new) && facts(new) == facts(old))
                || edits_now.get(&old.name) != edits.get(&old.name)
        };
        let harmed = found.devices.iter().filter(|old| is_usable(old)).filter(is_harmed);
        let harmed = BTreeSet::from_iter(harmed.map(|device| physical_name(&device.name)));
        assert!(harmed.len() <= 1, "{}: {harmed:?}: {:?}", subject.profile, now.problems);

        let mut nodes = BTreeSet::new();
        for device in now.devices.iter().filter(|device| is_usable(device)) {
            for node in
                edits_now.get(&device.name).into_iter().flatten().flat_map(|edits| &edits.nodes)
            {
                // Instances of one GPU do share its node.
                let is_new = nodes.insert(&node.container_path);
                assert!(is_new || subject.profile == "a100-mig", "two devices have {node:?}");
            }
        }
    });
}

/// The checks are those of [`crate::valid`], which [`Agent`] applies to all that it gets.
pub fn any_host_gives_valid_devices() {
    on_any_host(48, |rng, Sound { subject, found, .. }| {
        let agent = Agent::new(&subject.root, pick::<&str>(rng, &RULES));
        if rng.bool() {
            agent.discover();
        }
        let mut paths = Vec::<&Path>::new();
        for _ in 0..rng.u8(1..12) {
            let path = subject.any_path(rng);
            if !paths.iter().any(|other| other.starts_with(path) || path.starts_with(other)) {
                paths.push(path);
            }
        }
        let _damage = Vec::from_iter(paths.iter().map(|path| subject.corrupt(rng, path)));
        agent.prepare(&agent.discover().devices);
        agent.prepare(&found.devices[..1]);
    });
}

/// A Jetson's list gives the same edits however it was saved, and however it is damaged only files
/// that the host has.
pub fn board_lists() {
    let Sound { subject, found, edits } = Sound::new("jetson");
    let list = std::fs::read_to_string(subject.root.join(BOARD_LIST)).unwrap();
    let agent = Agent::new(&subject.root, "");
    check(100, |rng| {
        let mut lines = Vec::from_iter(list.lines().chain(["", "# note", "lib, /absent"]));
        rng.shuffle(&mut lines);
        let text = lines.join(pick::<&str>(rng, &["\n", "\r\n", " \n\n"]));
        let text = pick(rng, &["", "\u{feff}"]).to_string()
            + &text.replace(", ", pick::<&str>(rng, &[",", " ,\t"]));
        let mut damage = subject.remove(Path::new(BOARD_LIST));
        damage.write(text.as_bytes());
        assert_eq!(agent.prepare(&found.devices), edits);

        damage.write(&mutate::bytes(rng, text.as_bytes()));
        let now = agent.discover();
        let fault = now.devices.iter().find_map(|device| device.fault.as_ref());
        assert!(fault.is_none_or(|fault| fault.contains("drivers.csv")), "{fault:?}");
        let sources = |edits: polydra_model::Edits| {
            let libraries = edits.libraries.into_iter().flat_map(|all| all.files.into_values());
            edits.files.mounts.into_values().chain(libraries.map(|library| library.host))
        };
        for source in agent.prepare(&found.devices).into_values().flatten().flat_map(sources) {
            let source = subject.root.join(source.strip_prefix("/").unwrap());
            assert!(
                source.canonicalize().unwrap().starts_with(subject.root.canonicalize().unwrap())
            );
        }
    });
}

/// Damages a library's header, its tables and the name that it states.
pub fn libraries() {
    let Sound { subject, found, .. } = Sound::new("jetson");
    let (agent, tree) = (Agent::new(&subject.root, ""), Tree::open(&subject.root));
    tree.write(BOARD_LIST, "lib, /opt/libown.so.1.2").unwrap();
    let names_of = |library: &[u8]| {
        tree.write("opt/libown.so.1.2", library).unwrap();
        let edits = agent.prepare(&found.devices).into_values().flatten();
        let libraries = edits.flat_map(|edits| edits.libraries).flat_map(|all| all.files);
        Vec::from_iter(libraries.flat_map(|(_, library)| library.names))
    };
    let sound = polydra_sim::nvidia::libcuda();
    assert!(names_of(sound).contains(&"libcuda.so.1".into()));
    let mut with_path = sound.to_vec();
    with_path[sound.windows(12).position(|bytes| bytes == b"libcuda.so.1").unwrap() + 3] = b'/';
    assert!(names_of(&with_path).contains(&"libown.so.1.2".into()));
    check(100, |rng| {
        let mut library = sound.to_vec();
        for _ in 0..rng.u8(1..20) {
            let (near, last) = (rng.usize(..2048), library.len() - 1);
            library[*pick(rng, &[near % 64, near, last - near])] = rng.u8(..);
        }
        names_of(&library);
    });
}
