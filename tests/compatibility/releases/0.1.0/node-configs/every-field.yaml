apiVersion: polydra.dev/v1beta1
kind: NodeConfig
nodeSelector: {pool: training}
exclude:
  - {kind: igpu}
  - {vendor: amd, memoryGiB: 24, ecc: false, driverVersion: "6.12"}
families: {cpu: true, npu: false}
health:
  - {devices: {model: h100}, fatal: [xid-109]}
  - {ignore: [xid-94, vanished, ras-umc-ue]}
partitions:
  - {devices: {id: 0000-00}, onDemand: false}
  - {devices: {model: a100}, layout: [3g.40gb, 2g.20gb]}
  - {devices: {model: trainium2}, onDemand: true}
sharing:
  - {devices: {model: h100}, by: memory}
  - {devices: {model: mi300x}, by: shares, shares: 4}
stacks:
  - name: training-1
    devices: {model: h100}
    os: Ubuntu 22.04*
    kernel: 6.8.0-*-generic
    driver: "550.163.01"
    firmware: "96.00.99.00.01"
    containerRuntime: containerd://1.7.*
  - {name: training-1, devices: {model: mi300x}, kernel: 6.8.0-*-generic}
settings:
  amd: {naming: mixed}
  neuron: {resource: neuroncore, ultraServerNodes: 4}
  tpu: {topology: 4x4, slice: one, iciResiliency: false}
  nvidia:
    migStrategy: mixed
    devicePluginConfig:
      version: v1
      flags: {migStrategy: single, plugin: {sharedDevicesAllocationPolicy: packed}}
      sharing:
        timeSlicing:
          renameByDefault: true
          failRequestsGreaterThanOne: true
          resources: [{name: nvidia.com/gpu, replicas: 4}]
  custom:
    - match: {pciId: "8086:0b2b", driver: dfl-pci}
      attributes:
        vendor: intel
        kind: fpga
        model: d5005
        architecture: stratix10
        runtime: opae
        memoryGiB: 32
        precisions: [int8]
        interconnect: pcie
        ecc: true
        island: cards
        fabric: rack-1
      nodes: [/dev/dfl-port.*]
      mounts: [{hostPath: /usr/share/bitstreams, containerPath: /bitstreams, writable: true}]
      env: {BITSTREAM_DIR: /bitstreams}
    - match: {node: /dev/apex_*}
      attributes: {vendor: google, kind: asic, model: coral}
      sharedNodes: [/dev/apex-control]
