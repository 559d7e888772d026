apiVersion: polydra.dev/v1beta1
kind: AcceleratorClass
metadata: {name: every-field}
spec:
  capabilities:
    minMemoryGiB: 40
    precision: [bf16, fp8]
    highSpeedCollective: true
    interconnect: [nvlink, xgmi]
    rdma: true
    ecc: true
    allowPartitions: true
    allowShared: true
    hostPerDevice: {cpu: "8", memory: 64Gi, storage: 100Gi}
  implementations:
    - name: next
      stage: canary
      namespaces: [lab]
      vendor: nvidia
      kind: gpu
      model: h100
      architecture: sm90
      runtime: cuda
      minMemoryGiB: 80
      maxMemoryGiB: 96
      interconnect: nvlink
      driverVersion: {min: "550.54", below: "600"}
      stack: training-1
    - {name: current, stage: validated, model: mi300x, runtime: rocm}
    - {name: former, stage: retired, model: a100}
---
apiVersion: polydra.dev/v1beta1
kind: AcceleratorClass
metadata: {name: anything}
spec: {anyImplementation: true}
