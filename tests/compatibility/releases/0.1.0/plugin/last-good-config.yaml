apiVersion: polydra.dev/v1beta1
kind: NodeConfig
sharing:
  - {devices: {resource.kubernetes.io/pciBusID: '0000:02:00.0'}, by: memory}
  - {devices: {resource.kubernetes.io/pciBusID: '0000:03:00.0'}, by: shares, shares: 4}
partitions:
  - {devices: {resource.kubernetes.io/pciBusID: '0000:04:00.0'}, onDemand: true}
  - {devices: {resource.kubernetes.io/pciBusID: '0000:05:00.0'}, layout: [3g.40gb]}
