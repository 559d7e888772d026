//! What the agent shows and stores, and a new agent on what an old one stored.

use std::fs;
use std::path::{Path, PathBuf};

use polydra_compatibility::{
    Lines, assert_kept, assert_whole, entries, fields, files, json, of_each_release, record,
};
use polydra_model::{Files, HookCall};
use polydra_sim::{Load, nvidia};
use polydra_test_support::{Wait, wait_for, wait_until};
use serde_json::{Value, json};

use crate::node::{FAULTY_BUS, Node, PLUGIN, claims, gpu};
use crate::programs::{get, metrics};
use crate::promises::assert_comes_to_keep;

/// The files that outlast an agent, each relative to `root`. Sockets, locks and the hook do not.
fn lasting(root: &Path, dir: &Path) -> Vec<PathBuf> {
    let is_state = |path: &Path| {
        let name = path.file_name().unwrap().to_str().unwrap();
        name == "format" || [".json", ".yaml"].iter().any(|end| name.ends_with(end))
    };
    let within = |path: PathBuf| match path.is_dir() {
        true => lasting(root, &path),
        false => Vec::from_iter(is_state(&path).then(|| path.strip_prefix(root).unwrap().into())),
    };
    entries(dir).into_iter().flat_map(within).collect()
}

fn prepare_all(node: &Node) -> Lines {
    let prepare = |uid| Wait::DEFAULT.for_ok(|| node.prepare(uid)).unwrap();
    let names = claims().into_iter().flat_map(|(uid, _)| prepare(uid));
    names.collect()
}

/// What a container, a scrape and the cluster get to see.
fn shown(node: &Node) -> Lines {
    let mut lines = metrics(&node.http);
    let telemetry = serde_json::from_str(&get(&node.http, "/telemetry")).unwrap_or_default();
    lines.extend(fields("/telemetry ", &telemetry));
    for (plural, pointer) in [
        ("acceleratornodes", "/status"),
        ("nodes", "/metadata/labels"),
        ("resourceclaims", "/status/devices"),
    ] {
        let objects = node.api.list(plural);
        let parts = objects.iter().filter_map(|object| object.pointer(pointer));
        lines.extend(parts.flat_map(|part| fields(&format!("{plural}{pointer} "), part)));
    }
    for path in entries(&node.path("cdi")) {
        let bytes = fs::read(&path).unwrap_or_default();
        // The file of device facts has a document for each version.
        let file = Value::from_iter(
            serde_json::Deserializer::from_slice(&bytes).into_iter::<Value>().map_while(Result::ok),
        );
        if path.extension().is_some_and(|end| end == "metadata") {
            lines.extend(fields("device facts ", &file));
        }
        for (pointer, value) in polydra_compatibility::leaves(&file) {
            let text = value.as_str().unwrap_or_default();
            let variable = text.split_once('=').filter(|_| pointer.contains("/env/"));
            lines.extend(variable.map(|(name, _)| format!("container variable {name}")));
            let mut mounts =
                Vec::from_iter(pointer.ends_with("/containerPath").then(|| text.into()));
            if let Some(call) =
                pointer.strip_suffix("/args/1").filter(|_| text == HookCall::CREATE_FILES)
            {
                let argument = file.pointer(&format!("{call}/args/2")).unwrap().as_str().unwrap();
                // A long argument is the path of a file that holds it.
                let argument = fs::read_to_string(argument).unwrap_or_else(|_| argument.into());
                let files: Files = serde_json::from_str(&argument).unwrap_or_default();
                mounts.extend(files.mounts.into_keys().chain(files.run_mounts.into_keys()));
            }
            lines.extend(mounts.iter().map(|path| format!("container mount {}", path.display())));
        }
    }
    lines
}

#[test]
#[ignore = "needs root, to make device nodes; hack/test runs it"]
fn the_agent_shows_all_that_it_did() {
    let mut node = Node::new();
    let load = Load { utilization: 0.8, memory_bytes: 5 << 30, processes: 1, ..Load::default() };
    polydra_sim::set_load(&node.tree, &gpu(1), &load).unwrap();
    node.start();
    assert_kept("cdi-names", &prepare_all(&node));
    node.allocate("second", json!({"device": gpu(1)}));
    node.prepare("second").unwrap_err();
    wait_until("the fault to be stored", || {
        nvidia::raise_xid(&node.tree, FAULTY_BUS, 79, None).unwrap();
        node.path(PLUGIN).join("health/nvidia.json").exists()
    });
    let laid_out = format!("{}--3g-40gb-at4", gpu(5));
    wait_until("the fixed layout to be published", || {
        json!(node.api.list("resourceslices")).to_string().contains(&laid_out)
    });
    assert_comes_to_keep("agent", || shown(&node));

    for (folder, dir) in [("plugin", node.path(PLUGIN)), ("cdi", node.path("cdi"))] {
        for name in lasting(&dir, &dir) {
            let Ok(text) = fs::read_to_string(dir.join(&name)) else { continue };
            record(
                Path::new(folder).join(name),
                text.replace(node.dir.path().to_str().unwrap(), ""),
            );
        }
    }
}

#[test]
#[ignore = "needs root, to make device nodes; hack/test runs it"]
fn a_new_agent_carries_on_from_what_each_release_stored() {
    for stored in of_each_release("plugin") {
        let mut node = Node::new();
        let (names, dir) = (lasting(&stored, &stored), node.path(PLUGIN));
        for name in &names {
            fs::create_dir_all(dir.join(name).parent().unwrap()).unwrap();
            fs::copy(stored.join(name), dir.join(name)).unwrap();
        }
        // Only the stored copy can now say how the devices are shared and split.
        fs::write(node.path("config.yaml"), "kind: Mistake").unwrap();
        node.start();

        let holders = claims().into_iter().filter(|(uid, _)| *uid != "admin");
        let faulty = json!({"device": gpu(FAULTY_BUS)});
        for (result, cause) in holders.map(|(_, held)| (held, "")).chain([(faulty, "xid-79")]) {
            node.allocate("second", result.clone());
            let causes = if cause.is_empty() { &["still held", "no room"][..] } else { &[cause] };
            let refusal = || node.prepare("second").expect_err(&result.to_string());
            wait_for("the refusal's cause", refusal, |refusal| {
                causes.iter().any(|cause| refusal.contains(cause))
            });
        }
        assert_kept("cdi-names", &prepare_all(&node));
        // The journal of MIG instances rightly changes, since this host's driver was loaded anew.
        let is_json = |name: &&PathBuf| name.extension().is_none_or(|end| end == "json");
        for name in names.iter().filter(is_json).filter(|name| !name.starts_with("hardware")) {
            assert_whole(&stored.join(name), &json(&dir.join(name)));
        }
        assert!(!dir.join("ledger/damaged").exists() && !dir.join("serving.json.damaged").exists());
    }
}

/// The old agent's specs stay in use until the new one has rewritten them, and again after a
/// rollback.
#[test]
#[ignore = "needs root, to make device nodes; hack/test runs it"]
fn a_new_agent_leaves_the_hook_that_earlier_specs_name() {
    let mut node = Node::new();
    let specs = Value::from_iter(files("cdi").iter().map(|path| json(path)));
    let hooks = polydra_compatibility::leaves(&specs).into_iter();
    let hooks =
        hooks.filter(|(pointer, _)| pointer.contains("/hooks/") && pointer.ends_with("/path"));
    let hooks = Vec::from_iter(hooks.map(|(_, path)| node.path(&path.as_str().unwrap()[1..])));
    assert!(!hooks.is_empty());
    for hook in &hooks {
        fs::create_dir_all(hook.parent().unwrap()).unwrap();
        fs::write(hook, "the earlier hook").unwrap();
    }
    node.start();
    prepare_all(&node);
    for hook in &hooks {
        assert_eq!(fs::read_to_string(hook).unwrap(), "the earlier hook");
    }
}
