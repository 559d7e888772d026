hostRoot: /var/lib/polydra-sim
env:
  POLYDRA_DISCOVERY_INTERVAL: 1
  POLYDRA_DISCOVERY_TIMEOUT: 5
  POLYDRA_RECOVERY_DELAY: 0
  POLYDRA_TPU_METADATA_ADDRESS: none
  LD_PRELOAD: /host/var/lib/polydra-sim/.polydra-sim/ioctl.so
# Each rollout would wait this long for each node. The test that needs it sets it.
minReadySeconds: 0
# Most tests that take hardware away are swapping it for other.
nodeConfig:
  - health: [{ignore: [vanished]}]
# Lets a test take the agent off one node.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: no-agent, operator: DoesNotExist}]
