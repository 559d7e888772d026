# shellcheck shell=bash
# etcd, the API server, the scheduler and the controller manager, in the cluster's own network.

# The `kubernetes` Service's address. Serving it directly saves running kube-proxy.
API_ADDRESS=10.96.0.1

daemon() { # NAME NETWORK COMMAND...
  setsid nsenter "--net=/run/netns/$2" "${@:3}" </dev/null >>"$STATE/$1.log" 2>&1 &
  echo $! >"$STATE/$1.pid"
  disown
}

add_user() { # NAME USER GROUP
  local token
  token=$(openssl rand -hex 16)
  echo "$token,$2,$2,$3" >>"$STATE/tokens.csv"
  cat >"$STATE/$1.conf" <<YAML
apiVersion: v1
kind: Config
current-context: local
contexts: [{name: local, context: {cluster: local, user: local}}]
clusters: [{name: local, cluster: {server: "https://$API_ADDRESS", certificate-authority: "$STATE/pki/apiserver.crt"}}]
users: [{name: local, user: {token: "$token"}}]
YAML
  chmod 600 "$STATE/$1.conf"
}

# The bridge gets a fixed MAC address. Otherwise it would take that of a port, and one node's reboot would cut off the
# others.
start_control_plane() {
  ip netns add "$CLUSTER"
  ip -n "$CLUSTER" -batch - <<IP
link set lo up
link add br0 address 02:00:00:00:00:fe type bridge
addr add $API_ADDRESS/32 dev br0
addr add 10.99.0.254/24 dev br0
link set br0 up
IP
  in_cluster sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
  openssl genrsa -out "$STATE/service-accounts.key" 2048 2>/dev/null
  # This certificate is self-signed, and is the only one that the kubelets trust.
  openssl req -x509 -newkey rsa:2048 -nodes -days 365 -subj /O=system:masters/CN=kube-apiserver \
    -keyout "$STATE/kubelet-client.key" -out "$STATE/kubelet-client.crt" 2>/dev/null
  daemon etcd "$CLUSTER" etcd --data-dir "$STATE/etcd" --unsafe-no-fsync
  start_components "$GATES"
}

stop_components() {
  local name
  for name in kube-controller-manager kube-scheduler kube-apiserver; do kill_daemon "$STATE/$name.pid" "$CLUSTER"; done
  # A killed process keeps its port until the kernel has freed its memory.
  await "the API server to end" is_api_port_free
}

is_api_port_free() { [[ -z $(in_cluster ss -Hltn 'sport = :443') ]]; }

# On failure this prints the end of the API server's log, because the logs are removed with the cluster.
await_api_server() {
  (await "the API server" in_cluster kubectl get --raw /readyz) && return
  tail -n 15 "$STATE/kube-apiserver.log" >&2
  exit 1
}

start_components() { # GATES
  local apis=$RUNTIME_CONFIG
  # With these gates the scheduler waits for DeviceTaintRules, whose API is off by default.
  if ((K8S_MINOR < 36)); then
    [[ $1 != *DRADeviceTaints=true* ]] || apis+=${apis:+,}resource.k8s.io/v1alpha3=true
    # This gate does nothing without the policies' beta API, which is off by default.
    [[ $1 != *MutatingAdmissionPolicy=true* ]] || apis+=${apis:+,}admissionregistration.k8s.io/v1beta1=true
  else
    [[ $1 != *DRADeviceTaintRules=true* ]] || apis+=${apis:+,}resource.k8s.io/v1beta2=true
  fi
  daemon kube-apiserver "$CLUSTER" kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir "$STATE/pki" \
    --secure-port 443 --advertise-address 10.99.0.254 --service-cluster-ip-range 10.96.0.0/24 \
    --token-auth-file "$STATE/tokens.csv" --authorization-mode Node,RBAC --allow-privileged \
    --service-account-key-file "$STATE/service-accounts.key" --service-account-signing-key-file "$STATE/service-accounts.key" \
    --service-account-issuer https://kubernetes.default.svc --kubelet-preferred-address-types InternalIP \
    --kubelet-client-certificate "$STATE/kubelet-client.crt" --kubelet-client-key "$STATE/kubelet-client.key" \
    --feature-gates="$1" --runtime-config="$apis"
  await_api_server
  local common=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 --feature-gates="$1")
  daemon kube-scheduler "$CLUSTER" kube-scheduler "${common[@]}"
  daemon kube-controller-manager "$CLUSTER" kube-controller-manager "${common[@]}" \
    --service-account-private-key-file "$STATE/service-accounts.key" --root-ca-file "$STATE/pki/apiserver.crt" \
    --flex-volume-plugin-dir "$STATE/flex-volumes"
}
