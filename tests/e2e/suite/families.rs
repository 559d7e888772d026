//! What a container gets of each family: exactly these nodes and these variables, as root or not.

use polydra_sim::{neuron, tpu};

use crate::harness::*;

/// Prints a container's device nodes and then its variables, leaving out those that every container
/// has. A node that cannot be opened is marked.
const REPORT: &str = r#"shopt -s globstar
for node in /dev/**; do
  [[ -c $node && ! -L $node ]] || continue
  [[ ! $node =~ ^/dev/(null|zero|full|u?random|tty|pts/|fd/) ]] || continue
  [[ $( (: <>$node) 2>&1) == *"No such device or address" ]] &&
    echo -n "${node#/dev/} " || echo -n "DENIED:$node "
done
echo
env | grep -vE '^(KUBERNETES_|POLYDRA_DEVICE_|(PATH|HOME|HOSTNAME|PWD|SHLVL|_)=)' |
  grep -vx NVIDIA_VISIBLE_DEVICES=void | LC_ALL=C sort"#;

/// Leaves the pod `pod` running, with the containers `main` and `user`.
#[track_caller]
fn assert_gets(case: &Case, devices: Value, nodes: &str, env: &[&str]) {
    case.end("pod");
    case.claim("pod", devices);
    let mut pod = pod("pod", &["pod"]);
    let mut user = container("user", IDLE, json!([{"name": "pod"}]));
    user["securityContext"] = json!({
        "runAsUser": 1000, "runAsGroup": 1000, "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"]},
    });
    pod["spec"]["containers"].as_array_mut().unwrap().push(user);
    case.apply(&pod);
    case.await_running("pod");
    case.kubectl(&["wait", "--for=condition=Ready", "pod/pod", "--timeout=3m"]);
    let mut env = env.to_vec();
    env.sort();
    for container in ["main", "user"] {
        let report = case.kubectl(&[
            "exec",
            "pod",
            "-c",
            container,
            "--",
            "bash",
            "-c",
            &format!("echo :; {REPORT}; echo :"),
        ]);
        let lines: Vec<_> = report.lines().map(str::trim_end).collect();
        assert_eq!(lines, [&[":", nodes], &env[..], &[":"]].concat(), "{container}");
    }
}

fn as_user(case: &Case, script: &str) -> String {
    case.kubectl(&["exec", "pod", "-c=user", "--", "bash", "-c", script])
}

#[test]
fn the_api_server_accepts_every_profile() {
    let case = Case::new();
    let counts = [8, 4, 11, 8, 64, 4, 5, 8, 4, 8, 4, 16, 12, 1, 2, 3];
    assert_eq!(counts.len(), polydra_sim::PROFILES.len());
    for (profile, count) in polydra_sim::PROFILES.iter().zip(counts) {
        case.simulate(AMD, profile.name, count);
        let is_whole =
            |status: &Value| status["summary"]["free"] == count && status["problems"] == json!([]);
        wait_for(profile.name, || AMD.status(), is_whole);
        await_contains(|| AMD.ask_agent("metrics").unwrap(), "{check=\"slices\"} 1");
    }
}

#[test]
fn gpus_get_their_drm_nodes_and_where_their_driver_reads_them_real_links() {
    let case = Case::new();
    let links = "ls -l /dev/dri/by-path | grep -o 'pci-.*'";
    case.simulate(AMD, "mixed", 3);
    assert_gets(&case, some(1, "a.model == 'rx7900xtx'"), "dri/card3 dri/renderD130 kfd", &[]);
    assert_gets(
        &case,
        some(1, "a.model == 'l4'"),
        "dri/card2 dri/renderD129 nvidia-modeset nvidia-uvm nvidia-uvm-tools nvidia0 nvidiactl",
        &[],
    );
    assert_contains(&as_user(&case, links), "pci-0000:11:00.0-render -> ../renderD129");
    case.end("pod");

    case.simulate(AMD, "intel-arc", 5);
    assert_gets(
        &case,
        some(2, "a.id in ['0000:03:00.0', '0000:25:00.2']"),
        "dri/card2 dri/card6 dri/renderD129 dri/renderD133",
        &[],
    );
    assert_eq!(
        Vec::from_iter(as_user(&case, links).lines()),
        [
            "pci-0000:03:00.0-card -> ../card2",
            "pci-0000:03:00.0-render -> ../renderD129",
            "pci-0000:25:00.2-card -> ../card6",
            "pci-0000:25:00.2-render -> ../renderD133"
        ]
    );
    let facts = || {
        let status = AMD.device_status("intel-gpu-0000-03-00-0");
        json!([status["firmwareVersion"], status["attributes"]["memoryGiB"]])
    };
    await_eq(facts, json!(["203.0.0.1519", 16]));
}

#[test]
fn a_pods_own_dev_dri_is_left_as_it_is() {
    let case = Case::new();
    case.simulate(AMD, "intel-arc", 5);
    case.claim("pod", some(1, "a.model == 'a770'"));
    let mut pod = pod("pod", &["pod"]);
    pod["spec"]["volumes"] = json!([{"name": "own", "emptyDir": {}}]);
    pod["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "own", "mountPath": "/dev/dri/by-path"}]);
    case.apply(&pod);
    case.await_running("pod");
    assert_eq!(case.sh("pod", "ls -A /dev/dri/by-path"), "");
}

#[test]
fn gaudi_cards_come_with_module_ids_and_their_scale_out_ports() {
    let case = Case::new();
    let tree = case.simulate(AMD, "gaudi3x8", 8);
    tree.write("etc/habanalabs/gaudinet.json", "{\"NIC_NET_CONFIG\": []}").unwrap();
    // Of module 6's ports one is routed, one is down and one is absent. The last is module 0's.
    case.finally(|| {
        drop(AMD.sh("for port in 25s0d8 25s0d22 59s0d8; do ip link delete enp$port; done"))
    });
    AMD.sh("for port in 25s0d8 25s0d22 59s0d8; do ip link add enp$port type veth peer name \
            far$port; ip link set far$port up; done
        ip link set enp25s0d8 address b0:fd:0b:d0:19:08 up; ip link set enp59s0d8 up
        ip address add 10.208.0.1/30 dev enp25s0d8; ip route add 10.208.0.0/16 via 10.208.0.2");

    // The second pod finds the ports free again.
    for _ in 0..2 {
        assert_gets(
            &case,
            some(2, "a.?group2.orValue('') == 'gaudi-6-7'"),
            "accel/accel1 accel/accel4 accel/accel_controlD1 accel/accel_controlD4 \
             infiniband/uverbs3 infiniband/uverbs6",
            &[
                "HABANA_VISIBLE_DEVICES=1,4",
                "HABANA_VISIBLE_MODULES=6,7",
                "HL_VISIBLE_DEVICES=/dev/accel/accel1,/dev/accel/accel4",
            ],
        );
        assert_eq!(
            as_user(&case, "cd /sys/class/net; echo * $(cat enp*/address enp*/operstate)"),
            "enp25s0d8 eth0 lo b0:fd:0b:d0:19:08 up"
        );
        assert_contains(&as_user(&case, "cat /proc/net/route"), "enp25s0d8\t0000D00A\t0200D00A");
    }
    assert_contains(&as_user(&case, "cat /etc/habanalabs/gaudinet.json"), "NIC_NET_CONFIG");
    let addresses: Value =
        serde_json::from_str(&as_user(&case, "cat /etc/habanalabs/macAddrInfo.json")).unwrap();
    let card = &addresses["MAC_ADDR_INFO"][0];
    assert_eq!(
        [&card["PCI_ID"], &card["MAC_ADDR_LIST"][0], &card["MAC_ADDR_LIST"][23]],
        ["0000:19:00.0", "ff:ff:ff:ff:ff:ff", "b0:fd:0b:d0:19:17"]
    );
}

/// The variables that a TPU container gets. Each of the bounds goes by two names.
fn tpu_env(
    topology: &str,
    kind: &str,
    [chips, hosts, wrap]: [&str; 3],
    ports: usize,
    more: &[&str],
) -> Vec<String> {
    let ports: Vec<_> = (8431..).take(ports).map(|port| port.to_string()).collect();
    let env = format!(
        "TPU_SKIP_MDS_QUERY=true TPU_TOPOLOGY={topology} TPU_ACCELERATOR_TYPE={kind} \
         TPU_RUNTIME_METRICS_PORTS={} TPU_CHIPS_PER_HOST_BOUNDS={chips} \
         CHIPS_PER_HOST_BOUNDS={chips} TPU_HOST_BOUNDS={hosts} HOST_BOUNDS={hosts} \
         TPU_TOPOLOGY_WRAP={wrap} WRAP={wrap} TPU_TOPOLOGY_ALT=false ALT=false \
         VBAR_CONTROL_SERVICE_URL=10.99.0.2:8353",
        ports.join(",")
    );
    env.split(' ').chain(more.iter().copied()).map(str::to_owned).collect()
}

#[track_caller]
fn assert_tpus_get(case: &Case, devices: Value, nodes: &str, env: Vec<String>) {
    assert_gets(case, devices, nodes, &Vec::from_iter(env.iter().map(String::as_str)));
}

#[test]
fn a_tpu_host_goes_whole_and_a_part_of_it_is_refused_with_the_reason() {
    const FLAT: &str = "false,false,false";
    let (case, alone) = (Case::new(), ["TPU_WORKER_ID=0", "TPU_WORKER_HOSTNAMES=localhost"]);
    let tpus = |count| some(count, "a.kind == 'tpu'");
    let tree = case.simulate(AMD, "tpu-v4", 4);
    AMD.await_labels(json!({"count.tpu": "4", "topology": "2x2x1"}));
    case.start_with("part", tpus(2));
    case.await_event(
        "part",
        "libtpu needs all 4 chips of a v4 host, not 2; ask for them all, in a claim with \
         allocationMode: All",
    );
    case.end("part");
    let mut overriding = tpus(4);
    overriding["config"] = json!([env_config(&[], json!({"TPU_TOPOLOGY": "1x1"}))]);
    case.start_with("overriding", overriding);
    case.await_event("overriding", "env.TPU_TOPOLOGY: the driver sets this variable itself");
    case.end("overriding");
    assert_tpus_get(
        &case,
        tpus(4),
        "accel0 accel1 accel2 accel3",
        tpu_env("2x2x1", "v4-8", ["2,2,1", "1,1,1", FLAT], 4, &alone),
    );

    tpu::describe_slice(&tree, "v4-256", "4x4x8", "2,2,1").unwrap();
    AMD.await_labels(json!({"count.tpu": "4", "topology": "4x4x8"}));
    let cube = tpu_env(
        "4x4x8",
        "v4-256",
        ["2,2,1", "2,2,8", "true,true,true"],
        4,
        &["ENABLE_ICI_RESILIENCY=true"],
    );
    assert_tpus_get(&case, tpus(4), "accel0 accel1 accel2 accel3", cube);
    case.end("pod");

    case.simulate(AMD, "tpu-v6e", 8).write("tmp/tpu_logs/earlier", "").unwrap();
    AMD.await_labels(json!({"count.tpu": "8", "topology": "2x4"}));
    let nodes = "vfio/0 vfio/1 vfio/2 vfio/3 vfio/4 vfio/5 vfio/6 vfio/7 vfio/vfio";
    assert_tpus_get(
        &case,
        tpus(8),
        nodes,
        tpu_env("2x4", "v6e-8", ["2,4,1", "1,1,1", FLAT], 8, &alone),
    );
    assert_eq!(case.sh("pod", "cd /tmp/tpu_logs; : >new; echo *"), "earlier new");
    case.end("pod");

    case.simulate(AMD, "tpu-7x", 4);
    case.start_with("part", some(2, "a.id in ['0000:11:00.0', '0000:92:00.0']"));
    case.await_event("part", "libtpu takes one chip, two on one NUMA node, or all 4, not these 2");
    case.end("part");
    let pair = tpu_env(
        "2x2x1",
        "tpu7x-8",
        ["1,2,1", "2,1,1", FLAT],
        8,
        &["WORKLOAD_NIC_PREFERRED_NUMA=1"],
    );
    assert_tpus_get(
        &case,
        some(2, "a.?group2.orValue('') == 'tpu-numa-1'"),
        "vfio/0 vfio/1 vfio/2 vfio/3 vfio/vfio",
        pair,
    );
}

#[test]
fn neuron_chips_need_only_their_nodes_until_they_are_part_of_an_ultraserver() {
    let case = Case::new();
    case.simulate(AMD, "inf2x12", 12);
    AMD.await_labels(json!({"count.neuron": "12", "topology": "ring"}));
    assert_gets(
        &case,
        some(2, "a.?group2.orValue('') == 'neuron-10-11'"),
        "neuron10 neuron11",
        &[],
    );
    case.end("pod");

    neuron::join_ultraserver(&case.simulate(AMD, "trn2x16", 16), 0xab00, 3).unwrap();
    case.configure("settings: {neuron: {ultraServerNodes: 2}}");
    AMD.await_labels(json!({
        "count.neuron": "16", "topology": "torus", "fabric": "ultraserver-000000000000ab02",
    }));
    let mut nodes: Vec<_> = (0..16).map(|chip| format!("neuron{chip}")).collect();
    nodes.sort();
    let env = [
        "NEURON_RT_ULTRASERVER_MODE=2",
        "NEURON_RT_ULTRASERVER_SERVER_ID=000000000000ab02",
        "NEURON_RT_ULTRASERVER_NODE_ID=1",
    ];
    assert_gets(&case, some(16, "a.vendor == 'aws'"), &nodes.join(" "), &env);
}

#[test]
fn a_jetson_gets_what_its_csv_files_list() {
    let case = Case::new();
    case.simulate(AMD, "jetson", 1);
    assert_gets(
        &case,
        some(1, "a.model == 'orin'"),
        "dri/renderD128 nvgpu/igpu0/as nvgpu/igpu0/ctrl nvidia0 nvidiactl nvmap",
        &[],
    );
    let script = "ls -L /usr/lib/aarch64-linux-gnu/libcuda.so /dev/dri/by-path/* \
                  /lib/firmware/tegra23x/* /etc/nv_tegra_release | grep -c .
        LD_PRELOAD=libcuda.so.1 grep -m1 -o '/usr.*libcuda.*' /proc/self/maps";
    assert_eq!(as_user(&case, script), "4\n/usr/lib/aarch64-linux-gnu/nvidia/libcuda.so.1.1");
}

#[test]
fn npus_a_declared_fpga_and_the_processor() {
    let case = Case::new();
    case.simulate(AMD, "edge", 2);
    assert_gets(&case, some(1, "a.runtime == 'openvino'"), "accel/accel1", &[]);
    assert_gets(&case, some(1, "a.runtime == 'xrt'"), "accel/accel0", &[]);

    let example = std::fs::read_to_string(repo().join("examples/custom-fpga.yaml")).unwrap();
    case.configure_file(&(example + "families: {cpu: true}\n"));
    AMD.await_labels(json!({"count.npu": "2", "count.custom": "2", "count.cpu": "1"}));
    assert_gets(&case, some(1, "a.architecture == 'amx'"), "", &[]);
    assert_gets(&case, some(1, "a.kind == 'fpga'"), "dfl-port.1", &["BITSTREAM_DIR=/bitstreams"]);
    assert_eq!(as_user(&case, "cat /bitstreams/*"), "simulated bitstream");

    // The config now declares the cards by their nodes. The held one must not become a second
    // device.
    case.configure(
        "settings: {custom: [{match: {node: /dev/dfl-port.*}, attributes: {vendor: a, kind: fpga, \
         model: b}}]}",
    );
    let published = || {
        AMD.published().into_iter().filter(|name| name.starts_with("custom-")).collect::<Vec<_>>()
    };
    wait_for("the free card's new name", published, |names| {
        names == &["custom-0000-3b-00-0", "custom-dfl-port-0"]
    });
    case.restart_container("pod");
    AMD.kill_agent();
    wait_for("both to be withheld", published, Vec::is_empty);
    case.end("pod");
    wait_for("both new names", published, |names| {
        names == &["custom-dfl-port-0", "custom-dfl-port-1"]
    });
}
