use polydra_api::node_status::{Activity, DeviceStatus, Holder, ShareTelemetry};
use polydra_model::{Device, Reading, Share};

use super::page::Page;
use super::pods::ClaimName;
use super::rows::{self, Row};
use super::{devices, shares, usage};

fn gpu(name: &str, gib: u32) -> Device {
    let mut device = Device::new("t", name);
    (device.model, device.memory.sold_gib) = ("m".into(), gib);
    device
}

fn part(whole: &Device, place: &str, gib: u32) -> Device {
    let mut part = whole.part("p", place);
    part.memory.sold_gib = gib;
    part
}

fn claim(namespace: &str, name: &str) -> Holder {
    Holder { namespace: namespace.into(), claim: name.into(), ..Holder::default() }
}

fn status(device: &Device, holders: &[Holder]) -> DeviceStatus {
    let (name, attributes) = (device.name.clone(), device.attributes().into());
    DeviceStatus { name, attributes, holders: holders.into(), ..DeviceStatus::default() }
}

/// Returns the rows of a shared device, one with an on-demand partition, one in a fixed layout, and
/// one that is held only with admin access.
fn node() -> Vec<Row> {
    let [shared, on_demand, split, watched] = ["a", "b", "c", "d"].map(|name| gpu(name, 80));
    let [made, small, large] =
        [part(&on_demand, "0", 10), part(&split, "0", 20), part(&split, "1", 40)];
    let quarter = |holder| Holder { share: Some(Share::of_replica(0, 4)), ..holder };
    let statuses = vec![
        status(&shared, &[quarter(claim("x", "pair")), quarter(claim("y", "one"))]),
        status(&on_demand, &[Holder { part: made.name.clone(), ..claim("y", "one") }]),
        status(&split, &[]),
        status(&small, &[claim("x", "pair")]),
        status(&large, &[Holder { pod: "old".into(), ..claim("x", "") }]),
        status(&watched, &[Holder { admin_access: true, ..claim("z", "admin") }]),
    ];
    let mut rows = rows::from_statuses("n", statuses, &[&on_demand, &made]);
    let users = |namespace: &str, claim: &str, pods: &[&str]| {
        let claim = ClaimName { namespace: namespace.into(), name: claim.into() };
        (claim, pods.iter().map(|pod| pod.to_string()).collect())
    };
    let pods = [users("x", "pair", &["p1", "p2"]), users("y", "one", &["p3"])];
    rows::split_among_pods(&mut rows, &pods.into());
    rows
}

#[test]
fn each_pod_has_its_fraction_of_the_physical_device() {
    let mut page = Page::default();
    devices::add_facts(&mut page, &node(), |_| false);
    assert_eq!(
        page.show("polydra_device_held_ratio", &["device", "pod"]),
        [
            "t-a,p1 0.125",
            "t-a,p2 0.125",
            "t-a,p3 0.25",
            "t-b,p3 0.125",
            "t-c,p1 0.125",
            "t-c,p2 0.125",
            "t-c,old 0.5"
        ]
    );
    let crowded = status(&gpu("a", 0), &[claim("x", "1"), claim("y", "2")]);
    assert_eq!(rows::from_statuses("n", vec![crowded], &[])[0].holdings[1].fraction, 0.5);
}

#[test]
fn a_measurement_is_counted_once_and_names_only_the_tenant_that_all_holders_share() {
    let reading =
        Reading { power_watts: Some(9.0), memory_used_bytes: Some(2), ..Reading::default() };
    let mut page = Page::default();
    devices::add_readings(&mut page, &node(), |_| Some(&reading));
    let show = |name| page.show(name, &["device", "namespace", "pod"]);
    assert_eq!(
        show("polydra_device_power_watts"),
        ["t-a,, 9", "t-b,y,p3 9", "t-c,x, 9", "t-d,, 9"]
    );
    assert_eq!(
        show("polydra_device_memory_used_bytes"),
        ["t-a,, 2", "t-b,y,p3 2", "t-c--p-0,x, 2", "t-c--p-1,x,old 2", "t-d,, 2"]
    );
    assert_eq!(show("polydra_device_utilization_ratio"), [""; 0]);
}

#[test]
fn only_a_share_that_was_measured_has_a_series_and_it_names_its_holder() {
    let holder = |uid: &str, holder| Holder { uid: uid.into(), ..holder };
    let holders = [
        holder("1", claim("x", "one")),
        holder("2", claim("x", "pair")),
        holder("3", Holder { pod: "old".into(), ..claim("y", "") }),
        holder("4", claim("y", "unlimited")),
    ];
    let rows = rows::from_statuses("n", vec![status(&gpu("a", 80), &holders)], &[]);
    let pods = [("one", vec!["p1".into()]), ("pair", vec!["p2".into(), "p3".into()])]
        .map(|(name, pods)| (ClaimName { namespace: "x".into(), name: name.into() }, pods));
    let read =
        [("1", Some(5)), ("2", None), ("3", Some(0)), ("ended", Some(7))].map(|(uid, used)| {
            ShareTelemetry { uid: uid.into(), memory_limit_bytes: Some(9), memory_used_bytes: used }
        });
    let mut page = Page::default();
    shares::add(&mut page, &rows, &pods.into(), |_| &read);
    let show = |name| page.show(name, &["namespace", "pod", "claim"]);
    assert_eq!(show("polydra_share_memory_used_bytes"), ["x,p1,one 5", "y,old, 0"]);
    assert_eq!(show("polydra_share_memory_limit_bytes"), ["x,,pair 9", "x,p1,one 9", "y,old, 9"]);
}

#[test]
fn a_state_that_no_device_can_tell_is_unknown_and_not_zero() {
    let (mut rows, mut page) = (node(), Page::default());
    rows[0].status.activity = Activity { active: Some(false), useful: None };
    usage::add_states(&mut page, &rows);
    assert_eq!(
        page.show("polydra_devices", &["state"]),
        ["active 0", "allocatable 0", "installed 5", "requested 4"]
    );
    assert_eq!(page.show("polydra_devices_unknown", &["state"]), ["active 4", "useful 5"]);
}
