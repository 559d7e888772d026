hostRoot: /var/lib/polydra-sim
env:
  POLYDRA_DISCOVERY_INTERVAL: 1
  POLYDRA_DISCOVERY_TIMEOUT: 5
# Lets a test take the agent off one node.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: no-agent, operator: DoesNotExist}]
