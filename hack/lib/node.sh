# shellcheck shell=bash
# A node: containerd and a kubelet in namespaces of their own, with a private /run, /var/lib and
# /var/log. The last two are $STATE/NODE/lib and $STATE/NODE/log, and outlast a reboot.

SHELL_IMAGE=polydra-shell:local

node_init_pid() { pgrep -P "$(cat "$STATE/$1.pid")"; }

in_node() { # NODE COMMAND...
  [[ -f $STATE/$1.pid ]] || die "there is no node $1"
  nsenter -t "$(node_init_pid "$1")" -m -n -p -u -C "${@:2}"
}

configure_node() { # NUMBER
  local dir=$STATE/node$1 cgroups_and_disks="cgroupsPerQOS: false"
  # Only a virtual machine is sure to have every controller that the kubelet needs for the pods' cgroups. Its
  # kubelet's directory is on virtiofs, which the kubelet cannot measure.
  [[ node$1 != "$VM_NODE" ]] || cgroups_and_disks=$'cgroupsPerQOS: true\nlocalStorageCapacityIsolation: false'
  mkdir -p "$dir"/{lib,log,cni}
  cat >"$dir/cni/10-local.conflist" <<JSON
{"cniVersion": "1.0.0", "name": "local", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "dataDir": "/run/cni", "subnet": "10.100.$1.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
JSON
  cat >"$dir/containerd.toml" <<TOML
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  enable_cdi = true
  sandbox_image = "$SHELL_IMAGE"
  restrict_oom_score_adj = true # works without CAP_SYS_RESOURCE
  disable_apparmor = true
  cni = { bin_dir = "$(dirname "$(find "$SUPPORT_DIR" -name host-local | sed -n 1p)")", conf_dir = "$dir/cni" }
TOML
  cat >"$dir/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {x509: {clientCAFile: "$STATE/kubelet-client.crt"}, anonymous: {enabled: false}, webhook: {enabled: true}}
authorization: {mode: Webhook}
$cgroups_and_disks
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
resolvConf: ""
makeIPTablesUtilChains: false
volumePluginDir: /var/lib/flex-volumes
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 50Mi}
# A short sync period makes the kubelet retry a failed prepare soon.
syncFrequency: 5s
${KUBELET_CONFIG:-}
YAML
  choose_kubelet "node$1"
  [[ -z $SMALL_DISKS ]] || mkfs.ext4 -q -m 0 -N 4096 "$dir/disk" 16M >/dev/null
}

# Records which kubelet the node starts next. A kubelet of another version has that version's default gates.
choose_kubelet() { # NODE [--version VERSION] [--gates GATES]
  local node=$1 kubelet=kubelet minor=$K8S_MINOR gates=$GATES,$KUBELET_GATES more=
  shift
  while (($#)); do
    if [[ $1 == --version && ${2:-} =~ ^1\.([0-9]+)\.[0-9]+$ ]]; then
      kubelet=$CACHE/kubernetes-$2/bin/kubelet minor=${BASH_REMATCH[1]} gates=
      {
        flock 9
        fetch_once "$CACHE/kubernetes-$2" fetch_kubernetes "Kubernetes $2"
      } 9>"$CACHE/lock"
    elif [[ $1 == --gates && $# -ge 2 ]]; then
      more=$2
    else
      die "usage: hack/cluster kubelet NODE [--version $PACKAGED_K8S] [--gates GATE=true,...]"
    fi
    shift 2
  done
  local command=("$kubelet" "--feature-gates=$gates,$more")
  # From 1.35 a kubelet refuses a machine with cgroup v1 unless it is told not to.
  ((minor < 35)) || command+=(--fail-cgroupv1=false)
  printf '%s\n' "${command[@]}" >"$STATE/$node/kubelet.command"
}

# Prints the commands of `ip` that put a node on the cluster's network.
node_addresses() { # NUMBER
  cat <<IP
link set lo up
addr add 10.99.0.$1/24 dev eth0
link set eth0 up
route add default via 10.99.0.254
IP
}

boot_node() { # NUMBER
  local node=node$1 network=$CLUSTER-node$1
  ip netns add "$network"
  ip -n "$CLUSTER" -batch - <<IP
link add v$1 type veth peer name eth0 address 02:00:00:00:00:$(printf %02x "$1") netns $network
link set v$1 master br0 up
route replace 10.100.$1.0/24 via 10.99.0.$1
IP
  node_addresses "$1" | ip -n "$network" -batch -
  daemon "$node" "$network" unshare --mount --pid --uts --fork --kill-child --mount-proc "$REPO/hack/cluster" _enter "$node"
}

# Kills only a process that still lives in the given network, since a stale ID may have been reused.
kill_daemon() { # PID_FILE NETWORK
  [[ -f $1 && $(ip netns identify "$(cat "$1")" 2>/dev/null) == "$2" ]] || return 0
  kill -9 "$(cat "$1")" || true
}

is_empty() { [[ -z $(ip netns pids "$1") ]]; }

remove_network() { # NAME
  [[ -e /run/netns/$1 ]] || return 0
  await "the processes in $1 to end" is_empty "$1"
  ip netns delete "$1"
}

# Halts a node as a power cut would: when its process 1 dies, the kernel kills all of its other processes.
halt_node() { # NUMBER
  kill_daemon "$STATE/node$1.pid" "$CLUSTER-node$1"
  remove_network "$CLUSTER-node$1"
  ip -n "$CLUSTER" link delete "v$1" 2>/dev/null || true
  await "the cgroups of node$1 to empty" remove_cgroups "$CLUSTER-node$1"
}

# Restarts a service that dies, as systemd would, except while it is stopped.
supervise() { # NODE SERVICE ARGUMENT...
  local command=("$2")
  while :; do
    while [[ -e /run/$2.stopped ]]; do sleep 0.2; done
    [[ ! -f $STATE/$1/$2.command ]] || mapfile -t command <"$STATE/$1/$2.command"
    "${command[@]}" "${@:3}" &
    echo $! >"/run/$2.pid"
    wait $! || sleep 0.5
  done >>"$STATE/$1/$2.log" 2>&1
}

# Puts the agent's state on its own disk, which outlasts a reboot, and the CDI specs on one that does not.
mount_small_disks() { # IMAGE
  mkdir -p "$KUBELET_DIR/plugins/polydra.dev" /run/cdi
  await "the node's disk" mount -o loop "$1" "$KUBELET_DIR/plugins/polydra.dev"
  mount -t tmpfs -o size=8m tmpfs /run/cdi
}

# Gives the node a copy of the machine's /dev, so that a device node created there does not reach the machine.
mount_node_dev() {
  local name
  mkdir /run/dev
  mount -t tmpfs -o mode=755 tmpfs /run/dev
  cp -ax /dev/. /run/dev
  for name in pts shm; do mount --rbind "/dev/$name" "/run/dev/$name"; done
  mount --move /run/dev /dev
}

# Runs as process 1 of a node.
node_init() { # NODE
  local dir=$STATE/$1 setting mask
  echo "$1" >/proc/sys/kernel/hostname
  mount -t tmpfs tmpfs /run
  mount --bind "$dir/lib" /var/lib
  mount --bind "$dir/log" /var/log
  [[ -z ${SMALL_DISKS:-} ]] || mount_small_disks "$dir/disk"
  mount_node_dev
  mount_node_sys
  mount_simulated_cgroups
  # A pod with a user namespace may mount proc and sysfs only if its node has a mount of each with nothing mounted over
  # it.
  mkdir -p /run/uncovered/{proc,sys}
  mount -t proc proc /run/uncovered/proc
  mount -t sysfs sysfs /run/uncovered/sys
  # The kubelet writes these machine-wide settings unless they already have the values that it wants.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    mask=/run/${setting//[\/=]/_}
    echo "${setting#*=}" >"$mask"
    mount --bind "$mask" "/proc/sys/${setting%=*}"
  done
  cat /proc/sys/kernel/random/uuid >/run/boot_id
  mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
  run_services "$1"
}

run_services() { # NODE
  local dir=$STATE/$1
  mount --make-rshared /
  echo 1 >/proc/sys/net/ipv4/ip_forward
  supervise "$1" containerd --config "$dir/containerd.toml" &
  await containerd ctr -n k8s.io images import "$STATE/shell.tar"
  # Without --node-ip, the kubelet looks up its own name, and waits for a DNS server that does not exist.
  supervise "$1" kubelet --node-ip "10.99.0.${1#node}" --config "$dir/kubelet.yaml" --kubeconfig "$STATE/$1.conf" --root-dir "$KUBELET_DIR" \
    --cert-dir "$KUBELET_DIR/pki" -v 2 &
  wait
}
