image: {registry: registry.example, repository: own/polydra, tag: "1", pullPolicy: Always}
imagePullSecrets: [{name: pull}]
nodeSelector: {accelerators: "true"}
mode: device-plugin
kubeletDir: /var/lib/other/kubelet
hostRoot: /host
nodeConfig:
  - nodeSelector: {pool: training}
    exclude: [{kind: igpu}]
    families: {cpu: true}
    health: [{ignore: [xid-94]}]
    sharing: [{devices: {model: l4}, by: shares, shares: 4}]
    partitions: [{devices: {model: a100}, layout: [3g.40gb]}, {onDemand: true}]
    stacks: [{name: one, kernel: 6.8.*}]
    settings: {amd: {naming: mixed}}
env: {POLYDRA_LOG_LEVEL: debug}
podLabels: {team: platform}
podAnnotations: {note: text}
controller: {replicas: 2, shippedClasses: false, logLevel: debug}
usage: {usefulUtilization: 0.2, usefulWindowSeconds: 600}
metrics:
  token: existing
  podMonitor: {enabled: true, interval: 15s, labels: {release: own}}
  rules: {enabled: true, labels: {release: own}}
  dashboard: {enabled: true}
deviceClasses: {moreResources: [nvidia.com/mig-1g.18gb]}
