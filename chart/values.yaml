image:
  # The host, and any path, that the image is pulled from. Empty leaves the name as it is.
  registry: ""
  repository: polydra
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
# As in a pod: [{name: my-secret}].
imagePullSecrets: []

# Where the agent runs. It tolerates every taint.
nodeSelector:
  kubernetes.io/os: linux
affinity: {}

# The kubelet's --root-dir.
kubeletDir: /var/lib/kubelet
# Where the container runtime reads CDI specs.
cdiDir: /var/run/cdi
# The directory of the node that holds its sysfs, device nodes and drivers.
hostRoot: /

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

deviceClasses:
  install: true
