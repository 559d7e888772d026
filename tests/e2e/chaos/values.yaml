hostRoot: /var/lib/polydra-sim
env:
  POLYDRA_DISCOVERY_INTERVAL: 2
  POLYDRA_DISCOVERY_TIMEOUT: 8
  POLYDRA_RECOVERY_DELAY: 0
  POLYDRA_TPU_METADATA_ADDRESS: none
nodeConfig:
  - sharing: [{devices: {model: l4}, by: shares, shares: 3}]
    partitions: [{devices: {model: h100}, onDemand: true}]
