//! A real RDMA device, which is the kernel's soft RoCE. The agent sees the machine's own sysfs.

use super::*;

#[test]
#[ignore = "needs the virtual machine of hack/test --vm"]
fn the_real_verbs_library_opens_the_nic_near_the_device_and_no_other() {
    // The first device runs on the machine's PCI network card, and the second on no card at all.
    VM.sh("modprobe --all dummy ib_uverbs rdma_rxe rdma_ucm && ip link add far up type dummy && \
           rdma link add near type rxe netdev eth0 && rdma link add far type rxe netdev far");
    // The machine's virtio serial controller stands for an accelerator.
    let declaration = json!({
        "match": {"pciId": "1af4:1003"}, "nodes": ["/dev/vport*"],
        "attributes": {"vendor": "qemu", "kind": "asic", "model": "serial"},
    });
    let config = json!([{"serveRdma": true, "settings": {"custom": [declaration]}}]);
    // The other node's `/` is that of the machine which runs the tests, so it gets no agent.
    AMD.stop_agent();
    install(&["--set=hostRoot=/", &format!("--set-json=nodeConfig={config}")]);
    let case = Case::on_own_install();

    let mut devices = some(1, "a.?rdma.orValue(false)");
    let parameters =
        json!({"apiVersion": "polydra.dev/v1beta1", "kind": "DeviceConfig", "rdma": true});
    devices["config"] = json!([{"opaque": {"driver": "polydra.dev", "parameters": parameters}}]);
    case.claim("tenant", devices);
    let mut tenant = pod_on_vm("tenant", "polydra-shell:local");
    let programs = std::env::var("POLYDRA_VERBS").unwrap();
    tenant["spec"]["volumes"] = json!([{"name": "verbs", "hostPath": {"path": programs}}]);
    tenant["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "verbs", "mountPath": "/verbs"}]);
    case.apply(&tenant);
    case.await_running("tenant");

    assert_eq!(case.sh("tenant", "ls /dev/infiniband"), "rdma_cm\nuverbs0");
    let libraries = "/verbs/usr/lib/x86_64-linux-gnu";
    let describe = format!(
        "RDMAV_DRIVERS=rxe /verbs/usr/lib64/ld-linux-x86-64.so.2 \
         --library-path {libraries}:{libraries}/libibverbs /verbs/usr/bin/ibv_devinfo"
    );
    let seen = attempt(&case, "tenant", &describe);
    println!("{seen}");
    assert_contains(&seen, "hca_id:\tnear");
    assert_contains(&seen, "PORT_ACTIVE");
    assert!(!seen.contains("hca_id:\tfar"), "{seen}");
    let number = VM.sh("tr : ' ' </sys/class/infiniband_verbs/uverbs1/dev");
    let open_other = format!("mknod /dev/far c {number} && : <>/dev/far");
    assert_contains(&attempt(&case, "tenant", &open_other), "Operation not permitted");
}
