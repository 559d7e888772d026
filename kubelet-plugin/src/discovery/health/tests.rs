use std::path::Path;
use std::time::{Duration, Instant};

use polydra_config::{ConfigFile, NodeConfig};
use polydra_model::{Device, Discovery, Host, Labels, Problem, Reason, Severity, Signal, Vitals};

use super::faults::Records;
use super::store::Store;
use super::tracker::Tracker;

const DELAY: Duration = Duration::from_secs(30);
const GPU: &str = "test-0000-01-00-0";

struct Fixture {
    tracker: Tracker,
    config: NodeConfig,
    now: Instant,
}

impl Fixture {
    fn new() -> Self {
        Self { tracker: Tracker::new(DELAY), config: NodeConfig::default(), now: Instant::now() }
    }

    fn configure(&mut self, health: &str) {
        let text = format!("apiVersion: polydra.dev/v1beta1\nkind: NodeConfig\nhealth: {health}");
        self.config = ConfigFile::from_bytes(Path::new(""), text.as_bytes())
            .unwrap()
            .for_node(&Labels::new());
    }

    /// Lets this many seconds pass, discovers these devices, and returns the unhealthy ones.
    fn after(&mut self, seconds: u64, devices: &[Device]) -> Vec<String> {
        self.now += Duration::from_secs(seconds);
        self.discover(&Discovery { devices: devices.to_vec(), ..Discovery::default() })
    }

    fn discover(&mut self, found: &Discovery) -> Vec<String> {
        self.tracker.on_discovery(found, &self.config, self.now);
        self.tracker.unhealthy().into_keys().collect()
    }

    fn event(&mut self, device: &str, code: &str, severity: Severity) {
        self.tracker.on_event(device, signal(code, severity), &self.config, self.now);
    }

    /// Returns how many seconds pass until all are healthy, or `None` if an hour is not enough.
    fn recovery(&mut self, devices: &[Device]) -> Option<u64> {
        self.after(0, devices);
        (1..=3600).find(|_| self.after(1, devices).is_empty())
    }

    fn event_messages(&mut self) -> Vec<String> {
        self.tracker.take_events().into_iter().map(|event| event.message).collect()
    }
}

fn signal(code: &str, severity: Severity) -> Signal {
    Signal::fatal(Reason::Memory, code, "bad").of_severity(severity)
}

fn gpu(vitals: Vitals) -> [Device; 1] {
    [Device {
        id: "serial".into(),
        vitals,
        ..Device::on_pci("test", "0000:01:00.0".parse().unwrap())
    }]
}

fn healthy() -> [Device; 1] {
    gpu(Vitals { since_reset: Some(100), ..Vitals::default() })
}

fn showing(code: &str, severity: Severity) -> [Device; 1] {
    gpu(Vitals { signals: vec![signal(code, severity)], ..Vitals::default() })
}

#[test]
fn a_device_returns_after_the_delay_which_doubles_while_it_relapses() {
    let mut fixture = Fixture::new();
    for expected in [30, 60, 120, 240, 480, 960, 960] {
        assert_eq!(fixture.after(1, &showing("wedged", Severity::Fatal)), [GPU]);
        assert_eq!(fixture.recovery(&healthy()), Some(expected));
    }
    fixture.after(600, &showing("wedged", Severity::Fatal));
    assert_eq!(fixture.recovery(&healthy()), Some(30));
}

#[test]
fn a_signal_that_comes_and_goes_is_one_fault() {
    let mut fixture = Fixture::new();
    for _ in 0..10 {
        assert_eq!(fixture.after(20, &showing("wedged", Severity::Fatal)), [GPU]);
        assert_eq!(fixture.after(20, &healthy()), [GPU]);
    }
    assert_eq!(fixture.event_messages(), [format!("{GPU}: bad (wedged)")]);
}

#[test]
fn an_unreadable_source_neither_raises_nor_clears() {
    let (mut fixture, unreadable) =
        (Fixture::new(), gpu(Vitals { partial: true, ..Vitals::default() }));
    assert!(fixture.after(0, &unreadable).is_empty());
    fixture.after(1, &showing("wedged", Severity::Fatal));
    assert_eq!(fixture.recovery(&unreadable), None);
    fixture.tracker.on_discovery(&Discovery::hung(), &fixture.config, fixture.now);
    assert_eq!(fixture.tracker.unhealthy()[GPU].message, "bad (wedged)");
}

#[test]
fn a_reset_is_a_fault_only_if_it_lasts() {
    let (mut fixture, resetting) = (Fixture::new(), showing("reset-0", Severity::Passing));
    for (seconds, devices) in
        [(0, &resetting), (179, &resetting), (1, &healthy()), (1, &resetting), (179, &resetting)]
    {
        assert!(fixture.after(seconds, devices).is_empty());
    }
    assert!(fixture.event_messages().is_empty());
    assert_eq!(fixture.after(1, &resetting), [GPU]);
}

#[test]
fn an_event_ends_only_with_a_reset_the_drivers_assurance_or_new_hardware() {
    let [card] = healthy();
    for (evidence, seconds) in [
        (gpu(Vitals { since_reset: Some(99), ..Vitals::default() }), 30),
        (gpu(Vitals { vouched_for: true, ..Vitals::default() }), 30),
        ([Device { id: "other".into(), ..card.clone() }], 1),
    ] {
        let mut fixture = Fixture::new();
        fixture.after(0, &healthy());
        fixture.event(GPU, "xid-48", Severity::Fatal);
        fixture.event(GPU, "xid-13", Severity::Harmless);
        assert_eq!(fixture.recovery(&healthy()), None);
        assert_eq!(fixture.recovery(&[Device { id: "0000:01:00.0".into(), ..card.clone() }]), None);
        assert_eq!(fixture.recovery(&evidence), Some(seconds));
    }
}

#[test]
fn a_harmless_event_is_reported_once_and_leaves_the_device_healthy() {
    let mut fixture = Fixture::new();
    (0..100).for_each(|_| fixture.event(GPU, "xid-13", Severity::Harmless));
    assert!(fixture.after(1, &healthy()).is_empty());
    assert_eq!(fixture.event_messages(), [format!("{GPU} stays in service: bad (xid-13)")]);
}

#[test]
fn a_fault_of_a_whole_device_covers_its_partitions_and_one_of_a_partition_outlasts_it() {
    let [whole] = healthy();
    let parts = ["0", "1"].map(|place| whole.part("half", place));
    let names = parts.clone().map(|part| part.name);
    let mut fixture = Fixture::new();
    fixture.after(0, &parts);
    fixture.event(&names[1], "xid-94", Severity::Fatal);
    assert_eq!(fixture.after(1, &parts), names[1..]);
    assert_eq!(fixture.after(1, &healthy()), [GPU]);
    assert_eq!(fixture.after(1, &parts), names);
}

#[test]
fn a_device_that_vanishes_is_lost_until_it_has_been_back_a_while() {
    let mut fixture = Fixture::new();
    fixture.after(0, &healthy());
    assert_eq!(fixture.recovery(&[]), None);
    assert_eq!(fixture.tracker.unhealthy()[GPU].reason, Some(Reason::Lost));
    assert_eq!(fixture.recovery(&gpu(Vitals { partial: true, ..Vitals::default() })), Some(30));
}

#[test]
fn an_only_device_is_lost_too_unless_its_family_is_out_of_reach() {
    let mut fixture = Fixture::new();
    fixture.after(0, &healthy());
    assert!(fixture.discover(&Discovery::failed("the library did not start")).is_empty());
    let problems = vec![Problem::of_family("cannot open device 0")];
    assert_eq!(fixture.discover(&Discovery { problems, ..Discovery::default() }), [GPU]);
    assert_eq!(fixture.recovery(&healthy()), Some(30));
}

#[test]
fn a_change_between_a_whole_device_and_its_parts_is_no_fault() {
    let (mut fixture, [whole]) = (Fixture::new(), healthy());
    let parts = ["0of2", "1of2"].map(|place| whole.part("core", place));
    for devices in [&healthy()[..], &parts, &healthy()] {
        assert!(fixture.after(1, devices).is_empty());
    }
    assert!(fixture.event_messages().is_empty());
}

#[test]
fn a_declared_device_has_faults_only_while_its_declaration_is_in_force() {
    let [card] = healthy().map(|card| Device { declaration: Some("key".into()), ..card });
    let absent = Discovery { declarations: ["key".into()].into(), ..Discovery::default() };
    let with = |device: Device| Discovery { devices: vec![device], ..absent.clone() };
    let (working, broken) =
        (with(card.clone()), with(Device { fault: Some("no node".into()), ..card.clone() }));
    let mut overruled = absent.clone();
    overruled.withhold(&card, "its node belongs to another device");

    for dropped in [Discovery::default(), overruled] {
        for (last, faults) in [(&working, 0), (&broken, 1), (&absent, 1)] {
            let mut fixture = Fixture::new();
            fixture.discover(&working);
            assert_eq!(fixture.discover(last).len(), faults);
            let stored = serde_json::to_vec(fixture.tracker.records()).unwrap();
            assert!(fixture.discover(&dropped).is_empty() && fixture.tracker.vanished().is_empty());

            let mut restarted = Fixture::new();
            restarted.tracker.inherit(serde_json::from_slice(&stored).unwrap());
            assert_eq!(restarted.discover(&absent).len(), faults);
            assert!(restarted.discover(&dropped).is_empty());
        }
    }
}

#[test]
fn after_a_restart_only_its_serial_picks_out_a_vanished_device() {
    let mut fixture = Fixture::new();
    fixture.after(0, &healthy().map(|card| Device { model: "big".into(), ..card }));
    fixture.after(1, &[]);
    let mut restarted = Fixture::new();
    restarted.tracker.inherit(fixture.tracker.records().clone());
    for (devices, left) in [("{model: big}", 1), ("{id: serial}", 0)] {
        restarted.configure(&format!("[{{devices: {devices}, ignore: [vanished]}}]"));
        assert_eq!(restarted.after(1, &[]).len(), left);
    }
}

#[test]
fn the_first_override_that_names_the_device_and_the_code_wins() {
    let mut fixture = Fixture::new();
    fixture.configure(
        "[{devices: {id: other}, ignore: [xid-13]}, {fatal: [xid-13]}, {ignore: [xid-13, wedged]}]",
    );
    assert!(fixture.after(0, &showing("wedged", Severity::Fatal)).is_empty());
    fixture.event(GPU, "xid-13", Severity::Harmless);
    assert_eq!(fixture.recovery(&healthy()), None);
    fixture.configure("[{ignore: [xid-13]}]");
    assert!(fixture.after(0, &healthy()).is_empty());
}

fn store(dir: &Path, boot_id: &str) -> Store {
    std::fs::create_dir_all(dir.join("proc/sys/kernel/random")).unwrap();
    std::fs::create_dir_all(dir.join("health")).unwrap();
    std::fs::write(dir.join("proc/sys/kernel/random/boot_id"), boot_id).unwrap();
    Store::new(dir, "test", Host::new(dir))
}

#[test]
fn format_1_outlasts_a_restart_but_not_a_reboot() {
    const STORED: &str = concat!(
        r#"{"version":1,"bootId":"first","devices":{"test-0000-01-00-0":{"id":"serial","#,
        r#""relapses":0,"faults":{"xid-48":{"reason":"memory","detail":"bad","#,
        r#""awaitsReset":true,"sinceReset":100}}}}}"#,
    );
    let (dir, mut fixture) = (tempfile::tempdir().unwrap(), Fixture::new());
    fixture.after(0, &healthy());
    fixture.event(GPU, "xid-48", Severity::Fatal);
    store(dir.path(), "first").save(fixture.tracker.records()).unwrap();
    assert_eq!(std::fs::read_to_string(dir.path().join("health/test.json")).unwrap(), STORED);

    for (boot_id, recovery) in [("first", None), ("second", Some(1))] {
        let mut restarted = Fixture::new();
        restarted.tracker.inherit(store(dir.path(), boot_id).load().unwrap());
        assert_eq!(restarted.recovery(&healthy()), recovery);
    }
}

#[test]
fn a_damaged_file_is_set_aside_and_a_newer_one_is_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    let (store, file) = (store(dir.path(), "boot"), dir.path().join("health/test.json"));
    std::fs::write(&file, "{").unwrap();
    assert!(store.load().unwrap_err().to_string().contains("test.damaged is damaged"));
    assert!(store.load().unwrap().is_empty() && file.with_extension("damaged").exists());

    std::fs::write(&file, r#"{"version":2}"#).unwrap();
    assert!(store.load().unwrap_err().to_string().contains("from a newer Polydra"));
    assert!(store.save(&Records::new()).is_err() && file.exists());
}
