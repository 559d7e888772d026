# Whole devices with 80 GiB, bf16 and a fast link to their neighbours.
apiVersion: polydra.dev/v1beta1
kind: AcceleratorClass
metadata:
  name: high-memory-training
spec:
  capabilities: {minMemoryGiB: 80, highSpeedCollective: true, precision: [bf16]}
  implementations:
    - {name: a100, model: a100, stage: validated}
    - {name: h100, model: h100, stage: validated}
    - {name: h200, model: h200, stage: validated}
    - {name: b200, model: b200, stage: validated}
    - {name: mi300x, model: mi300x, stage: validated}
    - {name: mi325x, model: mi325x, stage: validated}
    - {name: gaudi3, model: gaudi3, stage: validated}
    - {name: trainium2, model: trainium2, stage: validated}
    - {name: tpu-7x, model: 7x, stage: validated}
