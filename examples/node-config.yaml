# A config file for `polydra discover --config` and `polydra-node --config`. The chart's value nodeConfig is a
# list of these documents. A node uses the first one whose nodeSelector matches.
apiVersion: polydra.dev/v1beta1
kind: NodeConfig
nodeSelector:
  pool: inference
exclude:
  - kind: igpu
  - vendor: amd
    memoryGiB: 24
---
apiVersion: polydra.dev/v1beta1
kind: NodeConfig
exclude:
  - kind: igpu
