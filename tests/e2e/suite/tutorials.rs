//! The two tutorials, by their own commands. Each step must print what its page shows.
//!
//! The cluster cannot pull images, so stand-ins take the names of vLLM's and PyTorch's. Neither of
//! those programs is run.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use crate::harness::*;

const VLLM_FOR_CUDA: &str = "vllm/vllm-openai:v0.17.1";
const PYTORCH_FOR_ROCM: &str = "rocm/pytorch:rocm7.1.1_ubuntu24.04_py3.12_pytorch_release_2.9.1";
const AGENT_CONFIG: [&str; 2] = ["-n=polydra", "configmap/polydra-node"];

/// A page of the manual, and how far a reader has got in it.
struct Tutorial<'a> {
    page: &'static str,
    case: &'a Case,
    /// The text after each step's marker, for the steps that have not run yet.
    remaining: std::vec::IntoIter<String>,
}

impl<'a> Tutorial<'a> {
    fn open(page: &'static str, case: &'a Case) -> Self {
        let content = fs::read_to_string(repo().join("docs").join(page)).unwrap();
        let steps = Vec::from_iter(content.split("<!-- step: ").skip(1).map(String::from));
        assert_eq!(content.matches("```sh").count(), steps.len(), "a command is not a step");
        Self { page, case, remaining: steps.into_iter() }
    }

    /// Moves on to the next step, which must have this name. Returns the output that the page shows
    /// for it, which may be empty.
    #[track_caller]
    fn advance_to(&mut self, name: &str) -> String {
        let step = self.remaining.next().unwrap();
        assert_eq!(step.split(' ').next(), Some(name));
        let block = step.split_once("```text\n").and_then(|(_, rest)| rest.split_once("```"));
        block.map_or("", |(shown, _)| shown).into()
    }

    /// Runs a step. In its output, the test's namespace gets the name that the page uses.
    fn try_run(&self, name: &str) -> Result<String, String> {
        let namespace = &self.case.namespace;
        let output = try_step_of(self.page, name, &[&format!("TEAM={namespace}")])?;
        println!("{name}:\n{output}\n");
        Ok(output.replace(namespace, "team"))
    }

    /// Runs the next step once, and returns its output.
    #[track_caller]
    fn run(&mut self, name: &str) -> String {
        let shown = self.advance_to(name);
        let output = self.try_run(name).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert!(has_lines(&output, &shown), "{name}: expected\n{shown}\nin\n{output}");
        output
    }

    /// Repeats the next step until it prints what the page shows. The step must be safe to repeat.
    #[track_caller]
    fn watch(&mut self, name: &str) {
        let shown = self.advance_to(name);
        let is_as_shown = |result: &Result<String, String>| {
            result.as_ref().is_ok_and(|output| has_lines(output, &shown))
        };
        wait_for(&format!("{name} to print\n{shown}"), || self.try_run(name), is_as_shown).unwrap();
    }

    /// Runs the last step, and checks that it leaves no object of the tutorial in the namespace.
    #[track_caller]
    fn clean_up(mut self) {
        self.run("clean-up");
        assert_eq!(self.remaining.next(), None, "a step has not run");
        let kinds = "all,configmaps,resourceclaims,resourceclaimtemplates,quota,rolebindings";
        // OpenShift's controller manager gives every namespace a second certificate.
        let all_but_the_ca = "--field-selector=metadata.name!=kube-root-ca.crt,\
                              metadata.name!=openshift-service-ca.crt";
        await_eq(|| self.case.kubectl(&["get", kinds, all_but_the_ca, "-o=name"]), "");
    }
}

/// Whether the output has the lines that a page shows, in their order. The widths of columns do not
/// count, and `…` stands for any text.
fn has_lines(output: &str, shown: &str) -> bool {
    let squeeze = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    let mut printed = output.lines().map(squeeze);
    let mut patterns = shown.lines().map(squeeze).filter(|line| !["", "…"].contains(&&**line));
    patterns.all(|pattern| printed.any(|line| fits(&line, &pattern)))
}

fn fits(line: &str, pattern: &str) -> bool {
    let Some((start, pattern_after)) = pattern.split_once('…') else { return line == pattern };
    line.strip_prefix(start).is_some_and(|rest| {
        (0..=rest.len()).filter_map(|cut| rest.get(cut..)).any(|end| fits(end, pattern_after))
    })
}

/// The agents remember the faults of hardware that earlier tests simulated, and the commands would
/// count those devices. A reader of the tutorials has none.
fn forget_earlier_faults() {
    AMD.label("no-agent=true");
    for node in [NVIDIA, AMD] {
        node.stop_agent();
    }
    for node in [NVIDIA, AMD] {
        drop(fs::remove_dir_all(node.plugin_path("health")));
        node.label("no-agent-");
    }
    await_rollout();
    for node in [NVIDIA, AMD] {
        await_eq(|| node.status()["devices"].as_array().map(Vec::len), Some(8));
    }
}

fn install_script(root: &Path, name: &str, script: &str) {
    let path = root.join("usr/bin").join(name);
    fs::write(&path, format!("#!/usr/bin/bash\nset -e\n{script}\n")).unwrap();
    fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
}

/// Loads the two stand-ins. Each fails unless it has the device nodes of its runtime.
fn load_stand_ins() {
    load_image_as(VLLM_FOR_CUDA, &[], |root| {
        let mut compiler = Command::new("cc");
        compiler.arg(repo().join("tests/e2e/serve-http.c")).arg("-o");
        assert!(compiler.arg(root.join("usr/bin/serve-http")).status().unwrap().success());
        install_script(root, "vllm", "[[ -c /dev/nvidiactl ]]; trap exit TERM; serve-http & wait");
    });
    load_image_as(PYTORCH_FOR_ROCM, &[], |root| {
        let script = r#"[[ -c /dev/kfd && -f ${!#} ]]; gpus=(/dev/dri/renderD*)
            echo "Trained on ${#gpus[@]} devices""#;
        install_script(root, "torchrun", script);
    });
}

#[test]
fn a_tenant_serves_on_one_vendor_trains_on_another_and_learns_why_a_pod_waits() {
    let case = Case::new();
    forget_earlier_faults();
    load_stand_ins();
    let mut tutorial = Tutorial::open("tutorial-tenant.md", &case);
    // Either node suits both workloads. The cordons put each on the node that the page shows.
    case.finally(|| drop(kubectl(&["uncordon", NVIDIA.name, AMD.name])));
    kubectl(&["cordon", NVIDIA.name]);
    case.await_class_resource("high-memory-training");
    tutorial.run("train");
    tutorial.watch("placed");
    tutorial.run("claim");
    kubectl(&["uncordon", NVIDIA.name]);
    kubectl(&["cordon", AMD.name]);
    tutorial.run("serve");
    assert_contains(&tutorial.run("ask"), r#""choices""#);
    kubectl(&["uncordon", AMD.name]);

    tutorial.watch("devices");
    await_eq(|| AMD.held().len(), 0);
    tutorial.watch("records");
    tutorial.run("too-large");
    assert_contains(&tutorial.run("explain"), "cannot allocate all claims");
    tutorial.clean_up();
}

#[test]
fn the_readmes_example_gives_both_pods_two_devices_of_one_vendor() {
    let case = Case::new();
    case.await_class_resource("high-memory-training");
    case.apply_example("one-line.yaml");
    case.kubectl(&["wait", "job/one-line", "--for=condition=Complete", "--timeout=3m"]);
    let log = case.kubectl(&["logs", "-l=job-name=one-line"]);
    let count = |vendor| log.matches(&format!("POLYDRA_DEVICE_{vendor}_")).count();
    assert!(matches!(["NVIDIA", "AMD"].map(count), [4, 0] | [0, 4]), "{log}");
}

fn agent_config() -> String {
    text(&get(&AGENT_CONFIG)["data"]["config.yaml"])
}

/// Other tests edit the agents' config with kubectl, which then owns the field. Helm would report
/// that as a conflict, which a reader of the tutorial does not have.
fn leave_agent_config_to_helm() {
    let config = get(&[&AGENT_CONFIG[..], &["--show-managed-fields"]].concat());
    let mut managers = config["metadata"]["managedFields"].as_array().unwrap().clone();
    managers.retain(|entry| entry["manager"] == "helm");
    let patch = json!({"metadata": {"managedFields": managers}}).to_string();
    kubectl(&[&["patch", "--type=merge", "-p", &patch], &AGENT_CONFIG[..]].concat());
}

#[test]
fn an_admin_defines_a_class_sets_a_quota_configures_devices_and_sees_their_usage() {
    let case = Case::new();
    // This takes back the fields of the chart's objects that earlier tests changed with kubectl.
    helm_upgrade(&[]);
    forget_earlier_faults();
    let mut tutorial = Tutorial::open("tutorial-admin.md", &case);
    let (binding, usual_config) =
        (format!("clusterrolebinding/polydra-{}", case.namespace), agent_config());
    let config_to_restore = usual_config.clone();
    case.finally(move || {
        kubectl(&["delete", "--ignore-not-found", "acceleratorclass/large-gpu", &binding]);
        kubectl(&["delete", "acceptanceruns", "-l=polydra.dev/class=large-gpu"]);
        if agent_config() != config_to_restore {
            helm_upgrade(&[]);
        }
        set_config_file(&config_to_restore);
        for node in [NVIDIA, AMD] {
            node.await_published(8);
        }
    });
    leave_agent_config_to_helm();

    tutorial.watch("doctor");
    tutorial.watch("devices");
    tutorial.watch("class");
    tutorial.run("promote");
    tutorial.run("quota");

    let agents = || [NVIDIA, AMD].map(|node| node.await_agent()["metadata"]["uid"].clone());
    let agents_before = agents();
    tutorial.run("configure");
    // This changes nothing, but spares the test the kubelet's delay in updating the volume.
    set_config_file(&agent_config());
    tutorial.watch("configured");
    NVIDIA.await_published(7 + 4);
    assert_eq!(agents(), agents_before);

    tutorial.run("workload");
    tutorial.watch("usage");
    tutorial.watch("explain");
    tutorial.run("rollback");
    tutorial.clean_up();
    assert_eq!(agent_config(), usual_config);
}
