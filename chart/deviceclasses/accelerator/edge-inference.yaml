# Accelerators that are built into small machines. Devices with a fast link are left for training.
apiVersion: polydra.dev/v1beta1
kind: AcceleratorClass
metadata:
  name: edge-inference
spec:
  capabilities: {interconnect: [none, pcie]}
  implementations:
    - {name: igpu, kind: igpu, stage: validated}
    - {name: npu, kind: npu, stage: validated}
