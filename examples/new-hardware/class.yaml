# The class that docs/new-hardware.md starts from.
apiVersion: polydra.dev/v1beta1
kind: AcceleratorClass
metadata:
  name: training
spec:
  capabilities: {minMemoryGiB: 80, highSpeedCollective: true, precision: [bf16]}
  acceptance:
    figures:
      tokens_per_second: {minPercent: 90}
      final_loss: {maxPercent: 105}
  implementations:
    - {name: h100, model: h100, stage: validated}
