use std::path::Path;

use polydra_config::{ConfigFile, NodeConfig};
use polydra_model::{Device, Host, Labels, Problem, Reason, Severity, Vitals};

use super::*;

const DELAY: Duration = Duration::from_secs(30);
const GPU: &str = "test-0000-01-00-0";

struct Bench {
    tracker: Tracker,
    config: NodeConfig,
    now: Instant,
}

impl Bench {
    fn new() -> Self {
        Self { tracker: Tracker::new(DELAY), config: NodeConfig::default(), now: Instant::now() }
    }

    fn configure(&mut self, health: &str) {
        let text = format!("apiVersion: polydra.dev/v1beta1\nkind: NodeConfig\nhealth: {health}");
        self.config = ConfigFile::from_bytes(Path::new(""), text.as_bytes())
            .unwrap()
            .for_node(&Labels::new());
    }

    /// Discovers these devices after so many seconds, and returns the unhealthy ones.
    fn after(&mut self, seconds: u64, devices: &[Device]) -> Vec<String> {
        self.now += Duration::from_secs(seconds);
        self.judge(&Discovery { devices: devices.to_vec(), ..Discovery::default() })
    }

    fn judge(&mut self, found: &Discovery) -> Vec<String> {
        self.tracker.on_discovery(found, &self.config, self.now);
        self.tracker.verdicts().into_keys().collect()
    }

    fn event(&mut self, device: &str, code: &str, severity: Severity) {
        self.tracker.on_event(device, signal(code, severity), &self.config, self.now);
    }

    /// How many seconds these devices take to be all healthy.
    fn recovery(&mut self, devices: &[Device]) -> Option<u64> {
        self.after(0, devices);
        (1..=3600).find(|_| self.after(1, devices).is_empty())
    }

    fn events(&mut self) -> Vec<String> {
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

fn well() -> [Device; 1] {
    gpu(Vitals { since_reset: Some(100), ..Vitals::default() })
}

fn showing(code: &str, severity: Severity) -> [Device; 1] {
    gpu(Vitals { signals: vec![signal(code, severity)], ..Vitals::default() })
}

#[test]
fn a_device_returns_after_the_delay_which_doubles_while_it_relapses() {
    let mut bench = Bench::new();
    for expected in [30, 60, 120, 240, 480, 960, 960] {
        assert_eq!(bench.after(1, &showing("wedged", Severity::Fatal)), [GPU]);
        assert_eq!(bench.recovery(&well()), Some(expected));
    }
    bench.after(600, &showing("wedged", Severity::Fatal));
    assert_eq!(bench.recovery(&well()), Some(30));
}

#[test]
fn a_signal_that_comes_and_goes_is_one_fault() {
    let mut bench = Bench::new();
    for _ in 0..10 {
        assert_eq!(bench.after(20, &showing("wedged", Severity::Fatal)), [GPU]);
        assert_eq!(bench.after(20, &well()), [GPU]);
    }
    assert_eq!(bench.events(), [format!("{GPU}: bad (wedged)")]);
}

#[test]
fn an_unreadable_source_neither_raises_nor_clears() {
    let (mut bench, unreadable) =
        (Bench::new(), gpu(Vitals { partial: true, ..Vitals::default() }));
    assert!(bench.after(0, &unreadable).is_empty());
    bench.after(1, &showing("wedged", Severity::Fatal));
    assert_eq!(bench.recovery(&unreadable), None);
    bench.tracker.on_discovery(&Discovery::hung(), &bench.config, bench.now);
    assert_eq!(bench.tracker.verdicts()[GPU].message, "bad (wedged)");
}

#[test]
fn a_reset_is_a_fault_only_if_it_lasts() {
    let (mut bench, resetting) = (Bench::new(), showing("reset-0", Severity::Passing));
    for (seconds, devices) in
        [(0, &resetting), (179, &resetting), (1, &well()), (1, &resetting), (179, &resetting)]
    {
        assert!(bench.after(seconds, devices).is_empty());
    }
    assert!(bench.events().is_empty());
    assert_eq!(bench.after(1, &resetting), [GPU]);
}

#[test]
fn an_event_ends_only_with_a_reset_the_drivers_word_or_new_hardware() {
    let [card] = well();
    for (evidence, seconds) in [
        (gpu(Vitals { since_reset: Some(99), ..Vitals::default() }), 30),
        (gpu(Vitals { vouched_for: true, ..Vitals::default() }), 30),
        ([Device { id: "other".into(), ..card.clone() }], 1),
    ] {
        let mut bench = Bench::new();
        bench.after(0, &well());
        bench.event(GPU, "xid-48", Severity::Fatal);
        bench.event(GPU, "xid-13", Severity::Harmless);
        assert_eq!(bench.recovery(&well()), None);
        assert_eq!(bench.recovery(&[Device { id: "0000:01:00.0".into(), ..card.clone() }]), None);
        assert_eq!(bench.recovery(&evidence), Some(seconds));
    }
}

#[test]
fn a_harmless_event_is_told_once_and_takes_nothing_out() {
    let mut bench = Bench::new();
    (0..100).for_each(|_| bench.event(GPU, "xid-13", Severity::Harmless));
    assert!(bench.after(1, &well()).is_empty());
    assert_eq!(bench.events(), [format!("{GPU} stays in service: bad (xid-13)")]);
}

#[test]
fn a_fault_of_a_whole_device_covers_its_partitions_and_one_of_a_partition_outlasts_it() {
    let [whole] = well();
    let parts = ["0", "1"].map(|place| whole.part("half", place));
    let names = parts.clone().map(|part| part.name);
    let mut bench = Bench::new();
    bench.after(0, &parts);
    bench.event(&names[1], "xid-94", Severity::Fatal);
    assert_eq!(bench.after(1, &parts), names[1..]);
    assert_eq!(bench.after(1, &well()), [GPU]);
    assert_eq!(bench.after(1, &parts), names);
}

#[test]
fn a_device_that_vanishes_is_lost_until_it_has_been_back_a_while() {
    let mut bench = Bench::new();
    bench.after(0, &well());
    assert_eq!(bench.recovery(&[]), None);
    assert_eq!(bench.tracker.verdicts()[GPU].reason, Some(Reason::Lost));
    assert_eq!(bench.recovery(&gpu(Vitals { partial: true, ..Vitals::default() })), Some(30));
}

#[test]
fn an_only_device_is_lost_too_unless_its_family_is_out_of_reach() {
    let mut bench = Bench::new();
    bench.after(0, &well());
    assert!(bench.judge(&Discovery::failed("the library did not start")).is_empty());
    let problems = vec![Problem::of_family("cannot open device 0")];
    assert_eq!(bench.judge(&Discovery { problems, ..Discovery::default() }), [GPU]);
    assert_eq!(bench.recovery(&well()), Some(30));
}

#[test]
fn a_change_between_a_whole_device_and_its_parts_is_no_fault() {
    let (mut bench, [whole]) = (Bench::new(), well());
    let parts = ["0of2", "1of2"].map(|place| whole.part("core", place));
    for devices in [&well()[..], &parts, &well()] {
        assert!(bench.after(1, devices).is_empty());
    }
    assert!(bench.events().is_empty());
}

#[test]
fn a_declared_device_has_faults_only_while_its_declaration_is_in_force() {
    let [card] = well().map(|card| Device { declaration: Some("key".into()), ..card });
    let absent = Discovery { declarations: ["key".into()].into(), ..Discovery::default() };
    let with = |device: Device| Discovery { devices: vec![device], ..absent.clone() };
    let (sound, broken) =
        (with(card.clone()), with(Device { fault: Some("no node".into()), ..card.clone() }));
    let mut overruled = absent.clone();
    overruled.withhold(&card, "its node belongs to another device");

    for dropped in [Discovery::default(), overruled] {
        for (last, faults) in [(&sound, 0), (&broken, 1), (&absent, 1)] {
            let mut bench = Bench::new();
            bench.judge(&sound);
            assert_eq!(bench.judge(last).len(), faults);
            let stored = serde_json::to_vec(bench.tracker.records()).unwrap();
            assert!(bench.judge(&dropped).is_empty() && bench.tracker.vanished().is_empty());

            let mut restarted = Bench::new();
            restarted.tracker.inherit(serde_json::from_slice(&stored).unwrap());
            assert_eq!(restarted.judge(&absent).len(), faults);
            assert!(restarted.judge(&dropped).is_empty());
        }
    }
}

#[test]
fn after_a_restart_only_its_serial_picks_out_a_vanished_device() {
    let mut bench = Bench::new();
    bench.after(0, &well().map(|card| Device { model: "big".into(), ..card }));
    bench.after(1, &[]);
    let mut restarted = Bench::new();
    restarted.tracker.inherit(bench.tracker.records().clone());
    for (devices, left) in [("{model: big}", 1), ("{id: serial}", 0)] {
        restarted.configure(&format!("[{{devices: {devices}, ignore: [vanished]}}]"));
        assert_eq!(restarted.after(1, &[]).len(), left);
    }
}

#[test]
fn the_first_override_that_names_the_device_and_the_code_wins() {
    let mut bench = Bench::new();
    bench.configure(
        "[{devices: {id: other}, ignore: [xid-13]}, {fatal: [xid-13]}, {ignore: [xid-13, wedged]}]",
    );
    assert!(bench.after(0, &showing("wedged", Severity::Fatal)).is_empty());
    bench.event(GPU, "xid-13", Severity::Harmless);
    assert_eq!(bench.recovery(&well()), None);
    bench.configure("[{ignore: [xid-13]}]");
    assert!(bench.after(0, &well()).is_empty());
}

fn store(dir: &Path, boot_id: &str) -> Store {
    std::fs::create_dir_all(dir.join("proc/sys/kernel/random")).unwrap();
    std::fs::create_dir_all(dir.join("health")).unwrap();
    std::fs::write(dir.join("proc/sys/kernel/random/boot_id"), boot_id).unwrap();
    Store::new(dir, "test", Host::new(dir))
}

#[test]
fn format_1_outlasts_a_restart_but_not_a_reboot() {
    const STORED: &str = r#"{"version":1,"bootId":"first","devices":{"test-0000-01-00-0":{"id":"serial","relapses":0,"faults":{"xid-48":{"reason":"memory","detail":"bad","awaitsReset":true,"sinceReset":100}}}}}"#;
    let (dir, mut bench) = (tempfile::tempdir().unwrap(), Bench::new());
    bench.after(0, &well());
    bench.event(GPU, "xid-48", Severity::Fatal);
    store(dir.path(), "first").save(bench.tracker.records()).unwrap();
    assert_eq!(std::fs::read_to_string(dir.path().join("health/test.json")).unwrap(), STORED);

    for (boot_id, recovery) in [("first", None), ("second", Some(1))] {
        let mut restarted = Bench::new();
        restarted.tracker.inherit(store(dir.path(), boot_id).load().unwrap());
        assert_eq!(restarted.recovery(&well()), recovery);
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
