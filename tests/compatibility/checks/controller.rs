//! The real controller beside a fake API server: its metrics, and the classes that it makes.

use std::net::TcpListener;
use std::process::Stdio;

use polydra_compatibility::files;
use polydra_test_support::ApiServer;
use serde_json::json;

use crate::programs::{Running, metrics, program};
use crate::promises::{assert_comes_to_keep, documents};

#[test]
fn it_makes_the_same_classes_and_metrics() {
    let api = ApiServer::new();
    let listener = api.listen("default");
    for mut class in files("classes").iter().flat_map(|path| documents(path)) {
        class["metadata"]["uid"] = class["metadata"]["name"].clone();
        class["status"] = json!({"devices": {"matching": 0, "free": 0}});
        api.insert("acceleratorclasses", class);
    }
    let selectors = json!([{"cel": {"expression": "device.driver == 'polydra.dev'"}}]);
    api.insert(
        "deviceclasses",
        json!({"metadata": {"name": "admins-class"}, "spec": {"selectors": selectors}}),
    );
    let start = || {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut controller = program("polydra-controller");
        controller.env("KUBECONFIG", listener.kubeconfig()).stderr(Stdio::null());
        controller.args(["--identity=one", &format!("--http-port={}", address.port())]);
        (Running(controller.spawn().unwrap()), address.to_string())
    };
    let (mut controller, mut address) = start();
    assert_comes_to_keep("controller", || {
        // Another test may have taken the port first.
        if controller.0.try_wait().unwrap().is_some() {
            (controller, address) = start();
        }
        let mut lines = metrics(&address);
        for plural in ["deviceclasses", "acceleratorclasses"] {
            let objects = api.list(plural);
            let names = objects.iter().filter_map(|object| object["metadata"]["name"].as_str());
            lines.extend(
                names.filter(|name| *name != "admins-class").map(|name| format!("{plural} {name}")),
            );
        }
        lines
    });
}
