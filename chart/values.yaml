image:
  # The registry's host, with any path, from which the image is pulled. If empty, the repository is used as it
  # is.
  registry: ""
  repository: polydra
  # If empty, the tag is the chart's appVersion.
  tag: ""
  # A digest, such as sha256:0123…, pins the image.
  digest: ""
  pullPolicy: IfNotPresent
# These have the same form as in a pod: [{name: my-secret}].
imagePullSecrets: []

# These choose the nodes that run the agent. A pod with devices cannot finish terminating on a node that the
# agent has left.
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
# With a surge, the old agent stops only once the new one is ready, so no node is left without an agent.
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxSurge: 10%
    maxUnavailable: 0
# How long a new agent must stay ready before it replaces the old one. Up to Kubernetes 1.34, a failing agent
# counts as ready for a moment when its kubelet restarts.
minReadySeconds: 10

# The API through which nodes offer devices: auto, dra or device-plugin. The node label polydra.dev/mode
# overrides this.
mode: auto
# The key of a taint that you give new nodes. The agent removes the taint once it serves the node's devices.
startupTaint: startup-taint.cluster-autoscaler.kubernetes.io/polydra

# The kubelet's --root-dir.
kubeletDir: /var/lib/kubelet
# The directory in which device plugins register. It does not move with the kubelet's --root-dir.
devicePluginDir: /var/lib/kubelet/device-plugins
# Where the container runtime reads CDI specs.
cdiDir: /var/run/cdi
# The directory of the node that holds its sysfs, device nodes and drivers.
hostRoot: /

# Whether the cluster is OpenShift: auto, true or false. With auto, the chart looks for the API of security
# context constraints.
openShift: auto

# What happens to pods with Polydra's claims when a vendor's operator replaces the kernel driver.
driverUpgrade:
  # The agent evicts those pods, as the operator evicts the pods that use the vendor's plugin.
  evict: true
  # Give these two the values of the GPU Operator's driver.upgradePolicy.gpuPodDeletion.
  force: false
  deleteEmptyDir: false

# A list of NodeConfig documents, without apiVersion and kind. A node uses the first one whose nodeSelector
# matches. A change reaches the agents within two minutes, and does not restart them.
nodeConfig: []

# The agent's other flags, as POLYDRA_* variables.
env: {}
resources:
  requests:
    cpu: 10m
    memory: 64Mi
podLabels: {}
podAnnotations: {}

# The controller serves AcceleratorClasses if the cluster has DRA. If you turn it off, the classes remain, but
# edits to them have no effect.
controller:
  enabled: true
  # One replica is the leader, and the others stand by.
  replicas: 1
  logLevel: info
  nodeSelector:
    kubernetes.io/os: linux
  affinity: {}
  priorityClassName: ""
  # The controller tolerates the vendors' taints, because a cluster may have only accelerator nodes.
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    - {key: amd.com/gpu, operator: Exists, effect: NoSchedule}
    - {key: google.com/tpu, operator: Exists, effect: NoSchedule}
    - {key: aws.amazon.com/neuron, operator: Exists, effect: NoSchedule}
    - {key: habana.ai/gaudi, operator: Exists, effect: NoSchedule}
  resources:
    requests:
      cpu: 10m
      memory: 64Mi

# A device counts as useful while its mean utilization over the window is above usefulUtilization, which is
# from 0 to 1.
usage:
  usefulUtilization: 0.1
  usefulWindowSeconds: 300

metrics:
  # Reading telemetry and tenants' names needs the token in the Secret polydra-telemetry. With `generated`,
  # the controller creates the token. With `existing`, you provide it. With `none`, any pod can read them.
  token: generated
  # podMonitor and rules need the Prometheus Operator. Give them the labels that your Prometheus selects.
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  rules:
    enabled: false
    labels: {}
  # This installs the dashboard as a ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

deviceClasses:
  install: true
  # This installs DeviceClasses that let extended-resource requests, such as nvidia.com/gpu, run through DRA
  # if the cluster has the DRAExtendedResource gate.
  extendedResources: true
  # More extended resources to install such a class for, such as nvidia.com/mig-1g.18gb.
  moreResources: []
