//! TPU chips, and the sources of facts about their slice.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

use polydra_sim::tpu;
use serde_json::json;

use crate::*;

/// A metadata server of our own. Returns its flag, and the keys that it is asked for.
fn mock_metadata(attributes: &'static [(&str, &str)]) -> (String, Receiver<String>) {
    let (listener, (asked, keys)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let flag = format!("--tpu-metadata-address={}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let key = head[0]
                .split(' ')
                .nth(1)
                .unwrap()
                .replace("/computeMetadata/v1/instance/attributes/", "");
            let (status, body) = match attributes.iter().find(|(name, _)| *name == key) {
                _ if !head
                    .iter()
                    .any(|line| line.eq_ignore_ascii_case("Metadata-Flavor: Google")) =>
                {
                    (403, "")
                }
                Some((_, "fail")) => (500, ""),
                Some((_, value)) => (200, *value),
                None => (404, ""),
            };
            drop(asked.send(key));
            write!(
                stream,
                "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            )
            .unwrap();
        }
    });
    (flag, keys)
}

fn host_without_slice_facts(device_id: u16) -> (TempDir, Tree) {
    let (dir, tree) = empty_host();
    tpu::install(&tree, device_id, 4).unwrap();
    (dir, tree)
}

#[test]
fn every_generation_is_one_device_to_a_chip() {
    for (device_id, model, gib, group2) in [
        (tpu::V4, "v4", 32, None),
        (tpu::V5E, "v5e", 16, None),
        (tpu::V5P, "v5p", 95, None),
        (tpu::V6E, "v6e", 32, None),
        (tpu::V7X, "7x", 192, Some("tpu-numa-1")),
    ] {
        let (_dir, tree) = host_without_slice_facts(device_id);
        let found = Found::on(&tree);
        found.assert_no_problems();
        assert_eq!(
            found.names(),
            ["10", "11", "92", "93"].map(|bus| format!("tpu-0000-{bus}-00-0"))
        );
        found.assert_attributes(
            3,
            json!({
                "vendor": "google", "kind": "tpu", "model": model, "runtime": "xla",
                "memoryGiB": gib, "interconnect": "ici", "group2": group2, "group4": "tpu-0-3",
                "group8": null, "fabric": null,
            }),
        );
    }
}

#[test]
fn slice_facts_come_from_config_then_file_then_labels_then_metadata() {
    let (_dir, tree) = host_without_slice_facts(tpu::V6E);
    let (metadata, asked) = mock_metadata(&[(
        "kube-labels",
        "a=b,cloud.google.com/gke-tpu-topology=4x4,cloud.google.com/gke-nodepool=told",
    )]);
    let labels = "--node-labels=cloud.google.com/gke-tpu-topology=4x8,cloud.google.com/\
                  gke-nodepool=pool,cloud.google.com/gke-tpu-slice-2x4-id=small";
    let fabric = |flags: &[&str]| {
        Found::at(tree.root(), &[&[metadata.as_str()], flags].concat()).column("fabric")[0].clone()
    };
    assert_eq!(fabric(&[]), "tpu-told");
    assert_eq!(Vec::from_iter(asked.try_iter()), ["kube-labels", "tpu-env"]);
    assert_eq!(fabric(&[labels]), "tpu-pool");
    tree.write("etc/tpu/tpu-env", "\u{feff}TOPOLOGY: '2x4'\r\n").unwrap();
    assert_eq!(fabric(&[labels]), "tpu-small");
    assert_eq!(
        fabric(&[labels, &config(&tree, "settings: {tpu: {topology: 8x8, slice: 007}}")]),
        "tpu-007"
    );
    assert_eq!(fabric(&[labels, &config(&tree, "settings: {tpu: {topology: 2x2}}")]), Value::Null);
    assert_eq!(asked.try_iter().count(), 0);
}

#[test]
fn a_plain_vms_slice_is_known_by_its_workers() {
    let (_dir, tree) = host_without_slice_facts(tpu::V4);
    let (metadata, _) = mock_metadata(&[
        ("tpu-env", "TOPOLOGY: '2x2x2'"),
        ("worker-network-endpoints", "a:1:10.0.0.1,b:2:10.0.0.2"),
    ]);
    let found = Found::at(tree.root(), &[&metadata]);
    found.assert_no_problems();
    assert_eq!(found.column("fabric")[0].as_str().unwrap().len(), "tpu-".len() + 16);
}

#[test]
fn only_a_host_with_a_tpu_asks_and_a_failure_costs_its_chips_only_without_a_topology() {
    let (metadata, asked) = mock_metadata(&[("kube-labels", "fail")]);
    let (_dir, tree) = empty_host();
    tpu::install(&tree, tpu::V6E, 0).unwrap();
    assert_eq!(Found::at(tree.root(), &[&metadata]).0, json!({"devices": [], "problems": []}));
    assert_eq!(asked.try_iter().count(), 0);

    tpu::install(&tree, tpu::V6E, 4).unwrap();
    let found = Found::at(tree.root(), &[&metadata]);
    found.assert_problem("its topology is not known: cannot ask the metadata server at 127.0.0.1");
    assert_eq!(found.unhealthy(), [0, 1, 2, 3]);

    let topology = config(&tree, "settings: {tpu: {topology: 4x4}}");
    let found = Found::at(tree.root(), &[&metadata, &topology]);
    found.assert_problem("cannot ask the metadata server at 127.0.0.1");
    assert_eq!((found.devices().len(), found.unhealthy()), (4, vec![]));
}

#[test]
fn a_chip_that_lacks_a_function_or_a_node_is_unhealthy_and_a_wrong_topology_is_named() {
    let (_dir, tree) = simulate("tpu-7x");
    tree.remove("sys/bus/pci/devices/0000:10:00.1").unwrap();
    tree.remove("dev/vfio/0").unwrap();
    let found = Found::on(&tree);
    assert_eq!(found.unhealthy(), [0, 3]);
    found.assert_problem("it shows 1 of its 2 PCI functions");
    Found::configured(&tree, "settings: {tpu: {topology: 3x1x1}}")
        .assert_problem("a 3x1x1 slice cannot be made of hosts with 4 chips");
}

#[test]
fn chips_are_unusable_until_the_host_is_set_up_which_discovery_never_does() {
    let (_dir, tree) = simulate("tpu-v6e");
    let setting = || std::fs::read_to_string(tree.path(tpu::UNSAFE_INTERRUPTS)).unwrap();
    tree.write(tpu::UNSAFE_INTERRUPTS, "N\n").unwrap();
    let found = Found::on(&tree);
    assert_eq!((found.unhealthy().len(), setting().as_str()), (found.devices().len(), "N\n"));
    found.assert_problem("allow_unsafe_interrupts is Y");

    let served = crate::served::Served::on(&tree, "tpu");
    served.family.set_up_host(&served.host).unwrap();
    assert_eq!(setting(), "Y\n");
    Found::on(&tree).assert_no_problems();
}

#[test]
fn a_host_without_vfio_chips_keeps_its_setting() {
    for profile in ["tpu-v4", "mi300x-x8"] {
        let (_dir, tree) = simulate(profile);
        tree.write(tpu::UNSAFE_INTERRUPTS, "N\n").unwrap();
        let served = crate::served::Served::on(&tree, "tpu");
        served.family.set_up_host(&served.host).unwrap();
        assert_eq!(std::fs::read(tree.path(tpu::UNSAFE_INTERRUPTS)).unwrap(), b"N\n");
        Found::on(&tree).assert_no_problems();
    }
}
