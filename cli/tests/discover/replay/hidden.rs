//! What a capture must not hold.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use polydra_sim::tpu;

use super::*;

/// A metadata server of our own, and its flag.
fn serve(attributes: &'static [(&str, &str)]) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let flag = format!("--tpu-metadata-address={}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let asked = attributes.iter().find(|(key, _)| head[0].contains(key));
            let body = asked.map_or("", |(_, value)| value);
            let length = body.len();
            write!(
                stream,
                "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
            )
            .unwrap();
        }
    });
    flag
}

#[track_caller]
fn assert_lacks(capture: &str, originals: &[&str]) {
    for original in originals {
        let lines =
            capture.lines().filter(|line| line.to_lowercase().contains(&original.to_lowercase()));
        assert_eq!(lines.collect::<Vec<_>>(), [""; 0], "{original}");
    }
}

fn tpu_vm() -> (TempDir, Tree) {
    let (dir, tree) = empty_host();
    tpu::install(&tree, tpu::V4, 4).unwrap();
    (dir, tree)
}

#[test]
fn a_tpu_vm_keeps_its_slice_and_loses_its_project_and_workers() {
    let (_dir, tree) = tpu_vm();
    let server = serve(&[
        (
            "tpu-env",
            "CONSUMER_PROJECT_ID: 'acme-research'\nCONSUMER_PROJECT_NUMBER: \
             '481516234200'\nCONTROL_MESSAGE_SOURCE: \
             'pubsub://projects/b7f3-tp/subscriptions/q77'\nNODE_ID: 'juniper'\nTOPOLOGY: \
             '2x2x2'\nUID: '7310918202871650'\nWORKER_ID: '1'\n",
        ),
        (
            "worker-network-endpoints",
            "t1v-n-5e1d-w-0:9182736450:10.130.0.2,spruce:9182736451:10.130.0.3",
        ),
    ]);
    let file = round_trip(tree.root(), &[&server]);
    assert_lacks(&file, &["acme", "481516234200", "b7f3", "q77", "juniper", "7310918202871650"]);
    assert_lacks(&file, &["t1v-n", "spruce", "918273645", "10.130."]);
    assert!(Replayed::of(file).found().column("fabric")[0].is_string());
}

#[test]
fn a_replayed_gke_node_has_its_slice_and_no_reason_to_call_a_server() {
    let (_dir, tree) = tpu_vm();
    tree.facts("sys/class/dmi/id", &[("product_name", "Google Compute Engine")]).unwrap();
    let server = serve(&[(
        "kube-labels",
        "cloud.google.com/gke-tpu-topology=2x2x2,cloud.google.com/gke-nodepool=tpu",
    )]);
    let file = round_trip(tree.root(), &[&server]);
    assert_lacks(&file, &["nodepool=tpu"]);
    let replayed = Replayed::of(file);
    assert_eq!(replayed.found().column("fabric")[0], "tpu-hidden-0001");
    let machine = fs::read_to_string(replayed.tree.path("sys/class/dmi/id/product_name")).unwrap();
    assert!(!machine.contains("Google"), "{machine}");
}

#[test]
fn names_and_addresses_go_wherever_they_are_and_versions_stay() {
    let (_dir, tree) = simulate("mixed");
    let banner = fs::read_to_string(tree.path("proc/driver/nvidia/version")).unwrap();
    let banner = banner.replacen('\n', " (root@birch.example.net)\n", 1);
    tree.write("proc/driver/nvidia/version", banner).unwrap();
    tree.facts("sys/module/i915", &[("version", "1.23.10.72")]).unwrap();
    let dump = "GPU HANG: ecode 12:1:85dffffb, in payroll [4711]\nbatch: 7a7a7a\n";
    tree.write("sys/bus/pci/devices/0000:00:02.0/drm/card1/error", dump).unwrap();
    tree.write("etc/shadow", "root:unrelated").unwrap();
    let notes = "# rack7-node3 is 172.16.4.9, fd00:77::9 and B8:3F:D2:0A:11:C4, or \
                 b83fd20a11c4\nexclude: [{driverVersion: 1.23.10.72, kind: npu}, {id: \
                 GPU-0c5f1e9a-77aa-4bde-9c01-5e6f7a8b9c0d}]";
    let flags = [&config(&tree, notes), "--node-labels=ip=10.9.8.7,tier=gold"];
    round_trip(tree.root(), &flags);
    let file = capture(tree.root(), &[&flags[..], &["--node-name=rack7-node3"]].concat());
    assert_lacks(&file, &["birch", "payroll", "7a7a7a", "shadow", "rack7", "172.16", "fd00:77"]);
    assert_lacks(&file, &["b8:3f", "b83fd2", "0c5f1e9a", "10.9.8.7"]);
    for kept in ["driverVersion: 1.23.10.72", "GPU HANG", "gold"] {
        assert!(file.contains(kept), "{kept}");
    }
}

#[test]
fn an_ultraservers_id_goes_and_a_missing_one_stays_missing() {
    for (id, has_fabric) in [("9f3c5a7e1b2d4c68", true), ("0000000000000000", false)] {
        let (_dir, tree) = simulate("trn2x16");
        let facts = [("ultraserver_mode", "1"), ("server_id_4", id), ("node_id_4", "2")];
        tree.facts("sys/class/neuron_device", &facts).unwrap();
        let file = round_trip(tree.root(), &[]);
        assert_eq!(Replayed::of(file).found().column("fabric")[0].is_string(), has_fabric);
    }
}

#[test]
fn at_the_real_root_the_programs_own_files_stay_out() {
    let dir = tempfile::tempdir().unwrap();
    let tree = Tree::create(dir.path()).unwrap();
    let file = capture(Path::new("/"), &[&config(&tree, "families: {cpu: true}")]);
    assert!(entry(&file, "/proc/cpuinfo")["text"].is_string());
    assert_lacks(&file, &["libc.so", "ld.so", "/proc/self", dir.path().to_str().unwrap()]);
    assert_eq!(Replayed::of(file).found().names(), ["cpu-host"]);
}
