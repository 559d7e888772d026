//! A real PCI function behind an emulated IOMMU, which is QEMU's plain graphics card. The agent
//! sees the machine's own sysfs.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::*;

const ADDRESS: &str = "0000:00:10.0";
const DEVICE: &str = "custom-0000-00-10-0";
const GATE: &str = "/var/lib/kubelet/plugins/polydra.dev/gate";

fn compile(source: &str, flags: &[&str], output: &Path) {
    let mut compile = Command::new("cc");
    compile.arg(format!("tests/e2e/suite/vm/{source}")).args(flags).arg("-o").arg(output);
    assert!(compile.current_dir(repo()).status().unwrap().success());
}

/// The function's driver and its override.
fn binding() -> String {
    VM.sh(&format!(
        "cd /sys/bus/pci/devices/{ADDRESS} && echo $(basename $(readlink driver || echo none)) \
         $(cat driver_override)"
    ))
}

/// Kills the agent before its first write, and after each. `states` is what each kill must leave.
///
/// Until a release has ended, the ledger has the claim. So a new agent may first bind the function
/// to VFIO again, and the release then starts over.
fn kill_at_each_step(start: impl FnOnce(), states: [&str; 4]) {
    VM.sh(&format!("echo '{}' >{GATE}", states[0]));
    start();
    for (step, state) in states.into_iter().enumerate() {
        let is_reached = || VM.sh(&format!("test -e {GATE}.reached; echo $?")) == "0";
        wait_until(&format!("step {step}"), is_reached);
        assert_eq!(binding(), state);
        let next = states.get(step + 1).unwrap_or(&"");
        VM.sh(&format!("rm {GATE}.reached && echo '{next}' >{GATE}"));
        VM.kill_container(&VM.agents()[0]["status"]["containerStatuses"][0]);
        // A new pod is spared the kubelet's back-off.
        kubectl(&["-n=polydra", "delete", "pod", &text(&VM.agents()[0]["metadata"]["name"])]);
    }
}

#[track_caller]
fn assert_has_device(case: &Case, pod: &str) {
    let group = VM.sh(&format!("basename $(readlink /sys/bus/pci/devices/{ADDRESS}/iommu_group)"));
    assert_eq!(case.sh(pod, "ls /dev/vfio"), format!("{group}\nvfio"));
    assert_eq!(attempt(case, pod, &format!("open-group /dev/vfio/{group} {ADDRESS}")), "1234:1111");
}

#[test]
#[ignore = "needs the virtual machine of hack/test --vm"]
fn a_function_goes_to_vfio_and_back_through_kills_and_a_reboot() {
    let library = state_dir().join("step-gate.so");
    let (gate, address) = (format!("-DGATE={GATE:?}"), format!("-DADDRESS={ADDRESS:?}"));
    compile("step_gate.c", &["-shared", "-fPIC", &gate, &address], &library);
    let image = load_image("hypervisor", &[], |root| {
        compile("open_group.c", &[], &root.join("usr/bin/open-group"));
    });
    let declaration = json!({
        "match": {"pciId": "1234:1111"}, "nodes": ["/dev/dri/card*"],
        "attributes": {"vendor": "qemu", "kind": "gpu", "model": "bochs"},
    });
    let config = json!([{"passthrough": [{}], "settings": {"custom": [declaration]}}]);
    // The other node's `/` is that of the machine which runs the tests, so it gets no agent.
    AMD.stop_agent();
    let preload = format!("--set=env.LD_PRELOAD=/host{}", library.display());
    install(&["--set=hostRoot=/", &preload, &format!("--set-json=nodeConfig={config}")]);
    let case = Case::on_own_install();
    crate::passthrough::allow(&case);
    let start = |name: &str, class: &str| {
        case.claim(name, of_class(class, 1));
        case.apply(&pod_on_vm(name, &image));
    };
    assert_eq!(binding(), "bochs-drm (null)");
    assert_eq!(VM.sh("ls /sys/bus/pci/drivers | grep -c vfio || true"), "0");

    let states = ["bochs-drm (null)", "bochs-drm vfio-pci", "none vfio-pci", "vfio-pci vfio-pci"];
    kill_at_each_step(|| start("machine", "passthrough.polydra.dev"), states);
    case.await_running("machine");
    assert_has_device(&case, "machine");

    let boot = || get(&["node", VM.name])["status"]["nodeInfo"]["bootID"].clone();
    let last_boot = boot();
    VM.sh("sync");
    cluster(&["reboot", VM.name]);
    wait_until("the machine to boot", || boot() != last_boot);
    VM.await_agent();
    // A bug of this kubelet freezes the pod's status after a second prepare, so ask the container.
    let enter = || case.try_kubectl(&["exec", "machine", "--", "bash", "-c", ":"], "");
    wait_for("a new container", enter, Result::is_ok).unwrap();
    assert_has_device(&case, "machine");

    let states = ["vfio-pci vfio-pci", "none vfio-pci", "none (null)", "bochs-drm (null)"];
    kill_at_each_step(|| drop(case.kubectl(&["delete", "--wait=false", "pod/machine"])), states);
    case.end("machine");
    start("container", "gpu.polydra.dev");
    case.await_running("container");
    assert_eq!(case.allocated("container"), [DEVICE]);
    assert_eq!(attempt(&case, "container", "for card in /dev/dri/card*; do : <>$card; done"), "");
    assert_eq!(binding(), "bochs-drm (null)");
    assert_eq!(fs::read_dir(VM.plugin_path("hardware/vfio")).unwrap().count(), 0);
}
