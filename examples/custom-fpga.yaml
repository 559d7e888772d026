# A NodeConfig that offers FPGA cards on the kernel's DFL drivers. A container gets a card's port, which runs
# workloads. It does not get the card's management device node, which can flash the card.
apiVersion: polydra.dev/v1beta1
kind: NodeConfig
settings:
  custom:
    - match:
        pciId: "8086:0b2b"
        driver: dfl-pci
      attributes:
        vendor: intel
        kind: fpga
        model: d5005
        architecture: stratix10
        runtime: opae
        memoryGiB: 32
      nodes: [/dev/dfl-port.*]
      mounts:
        - hostPath: /usr/share/bitstreams
          containerPath: /bitstreams
      env:
        BITSTREAM_DIR: /bitstreams
