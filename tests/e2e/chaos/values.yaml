hostRoot: /var/lib/polydra-sim
env:
  POLYDRA_DISCOVERY_INTERVAL: 2
  POLYDRA_DISCOVERY_TIMEOUT: 8
  POLYDRA_RECOVERY_DELAY: 0
  POLYDRA_TPU_METADATA_ADDRESS: none
  LD_PRELOAD: /host/var/lib/polydra-sim/.polydra-sim/ioctl.so
nodeConfig:
  - nodeSelector: {polydra.dev/mode: device-plugin}
    exclude: [{model: l40s}]
    sharing: &sharing
      - {devices: {model: l4}, by: shares, shares: 3}
      - {devices: {model: l40s}, by: shares, shares: 3, limitCompute: true}
    partitions: &partitions
      - {devices: {model: h100}, onDemand: true}
      - {devices: {model: mi325x}, onDemand: true}
      - {devices: {model: inferentia2}, onDemand: true}
      - {devices: {model: b60}, layout: [vf, vf]}
  - {sharing: *sharing, partitions: *partitions}
