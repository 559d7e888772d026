image:
  # The host, and any path, that the image is pulled from. Empty leaves the name as it is.
  registry: ""
  repository: polydra
  # Empty means the chart's appVersion.
  tag: ""
  # Such as sha256:0123…, to pin the image.
  digest: ""
  pullPolicy: IfNotPresent
# As in a pod: [{name: my-secret}].
imagePullSecrets: []

# Where the agent runs. Pods with devices cannot end on a node that it has left.
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
# With a surge, the old agent leaves only once the new one is ready, so no node is without a driver.
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxSurge: 10%
    maxUnavailable: 0
# How long a new agent must stay ready. Up to Kubernetes 1.34, a failing one is ready for a moment when its kubelet restarts.
minReadySeconds: 10

# auto, dra or device-plugin. The node label polydra.dev/mode comes first.
mode: auto
# The key of a taint that you give new nodes. The agent removes it once its node is served.
startupTaint: startup-taint.cluster-autoscaler.kubernetes.io/polydra

# The kubelet's --root-dir.
kubeletDir: /var/lib/kubelet
# Where device plugins register, which does not follow --root-dir.
devicePluginDir: /var/lib/kubelet/device-plugins
# Where the container runtime reads CDI specs.
cdiDir: /var/run/cdi
# The directory of the node that holds its sysfs, device nodes and drivers.
hostRoot: /

# auto, true or false. With auto, it is OpenShift if the cluster has security context constraints.
openShift: auto

# What happens to the pods with our claims when a vendor's operator replaces the kernel driver.
driverUpgrade:
  # Evict them, as the operator evicts the pods of its own plugin.
  evict: true
  # Give these two the values of the GPU Operator's driver.upgradePolicy.gpuPodDeletion.
  force: false
  deleteEmptyDir: false

# NodeConfig documents, without apiVersion and kind. A node takes the first whose nodeSelector matches.
# A change reaches the agents within two minutes, and restarts none.
nodeConfig: []

# The agent's other flags, as POLYDRA_* variables.
env: {}
resources:
  requests:
    cpu: 10m
    memory: 64Mi
podLabels: {}
podAnnotations: {}

# Serves AcceleratorClasses, where the cluster has DRA. Turned off, they stay, and edits to them have no effect.
controller:
  enabled: true
  # One leads, and the others stand by.
  replicas: 1
  # Creates each shipped AcceleratorClass once. From then on it is yours to edit or delete.
  shippedClasses: true
  logLevel: info
  nodeSelector:
    kubernetes.io/os: linux
  affinity: {}
  priorityClassName: ""
  # The accelerator nodes may be all there is.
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

# A device is useful while its mean utilization over the window is above this, from 0 to 1.
usage:
  usefulUtilization: 0.1
  usefulWindowSeconds: 300

metrics:
  # What reading telemetry and tenants' names takes: the token in the Secret polydra-telemetry, which
  # the controller generates, or is an existing one of yours. With none, any pod can read them.
  token: generated
  # These two need the Prometheus Operator. Give them the labels that your Prometheus selects.
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  rules:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

deviceClasses:
  install: true
  # Classes that let unchanged manifests run through DRA, where the cluster has DRAExtendedResource.
  extendedResources: true
  # Resources that need such a class beyond the shipped ones, such as nvidia.com/mig-1g.18gb.
  moreResources: []
