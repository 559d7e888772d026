# Small cards, and partitions of large ones. Devices with a fast link are left for training.
apiVersion: polydra.dev/v1beta1
kind: AcceleratorClass
metadata:
  name: cost-optimized-inference
spec:
  capabilities: {precision: [fp16], interconnect: [pcie], allowPartitions: true}
  implementations:
    - {name: t4, model: t4, stage: validated}
    - {name: a10, model: a10, stage: validated}
    - {name: a10g, model: a10g, stage: validated}
    - {name: l4, model: l4, stage: validated}
    - {name: l40s, model: l40s, stage: validated}
    - {name: a100-small, model: a100, maxMemoryGiB: 20, stage: validated}
    - {name: h100-small, model: h100, maxMemoryGiB: 20, stage: validated}
    - {name: rx7900xtx, model: rx7900xtx, stage: validated}
    - {name: b60, model: b60, stage: validated}
