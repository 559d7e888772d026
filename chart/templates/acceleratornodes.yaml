# A template, since Helm never upgrades what is in crds/. The agents write these objects anew.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: acceleratornodes.polydra.dev
  labels: {{- include "polydra.labels" . | nindent 4 }}
spec:
  group: polydra.dev
  scope: Cluster
  names:
    kind: AcceleratorNode
    plural: acceleratornodes
    singular: acceleratornode
    shortNames: [accnode]
  versions:
    - name: v1beta1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Devices, type: string, jsonPath: .status.summary.models}
        - {name: Free, type: integer, jsonPath: .status.summary.free}
        - {name: Held, type: integer, jsonPath: .status.summary.held}
        - {name: Unhealthy, type: integer, jsonPath: .status.summary.unhealthy}
        - {name: Excluded, type: integer, jsonPath: .status.summary.excluded}
        - {name: Problems, type: integer, jsonPath: .status.summary.problems}
        - {name: Mode, type: string, jsonPath: .status.mode}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Driver, type: string, priority: 1, jsonPath: ".status.devices[0].driverVersion"}
        - {name: Kernel, type: string, priority: 1, jsonPath: .status.kernelVersion}
        - {name: First-Problem, type: string, priority: 1, jsonPath: ".status.problems[0].message"}
      schema:
        openAPIV3Schema:
          type: object
          description: The accelerators of one node, as its agent last saw them.
          properties:
            status:
              type: object
              properties:
                agentVersion: {type: string}
                osImage: {type: string}
                kernelVersion: {type: string}
                containerRuntimeVersion: {type: string}
                mode: {type: string, description: "dra or device-plugin: the API that its free devices are on, or are moving to."}
                migrating: {type: boolean, description: "Whether it has yet to act on its labels, or the scheduler's counts may be stale."}
                kubeletPreparesExtendedResources: {type: boolean, description: "Whether the kubelet is known to have the gate DRAExtendedResource."}
                families:
                  type: array
                  description: Who serves each family that the node has.
                  items:
                    type: object
                    properties:
                      name: {type: string}
                      state: {type: string, description: "Served, LeftToVendor, TakingOver, HandingBack or Fenced."}
                      message: {type: string, description: Why it is not simply served.}
                      takeover: {type: boolean, description: Whether the agent has seen its takeover label.}
                      rivalSeen: {type: boolean, description: Whether only that label makes the agent serve it.}
                      daemonSets: {type: array, items: {type: string}, description: The vendor's DaemonSets that select the node.}
                      draDrivers: {type: array, items: {type: string}, description: The vendor's DRA drivers with slices or claims here.}
                      refusals: {type: array, items: {type: string}, description: What of the vendor's set-up stops a takeover.}
                      resources: {type: array, items: {type: string}, description: The extended resources that its devices count as.}
                      unservedResources:
                        type: object
                        description: Why pods that ask for one of those cannot run here.
                        additionalProperties: {type: string}
                summary:
                  type: object
                  properties:
                    models: {type: string, description: How many devices there are of each model.}
                    installed: {type: integer}
                    free: {type: integer, description: "Offered, healthy and not held."}
                    held: {type: integer}
                    unhealthy: {type: integer}
                    excluded: {type: integer}
                    problems: {type: integer}
                usefulWhen:
                  type: object
                  description: A device is useful while its mean utilization over this time is above this.
                  properties:
                    utilization: {type: number, description: From 0 to 1.}
                    forSeconds: {type: integer}
                devices:
                  type: array
                  description: Every device, excluded and broken ones too.
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string}
                      family: {type: string}
                      product: {type: string}
                      firmwareVersion: {type: string}
                      driverVersion: {type: string, description: As the vendor writes it.}
                      attributes:
                        type: object
                        description: As in its ResourceSlice, with plain values. Empty if it could not be read.
                        x-kubernetes-preserve-unknown-fields: true
                      health:
                        type: object
                        properties:
                          state: {type: string, description: "Healthy, Unhealthy or Unknown."}
                          reason: {type: string, description: The value of its taint.}
                          message: {type: string, description: "The cause, with the vendor's code."}
                      excluded: {type: boolean, description: By the node config.}
                      servedBy: {type: string, description: "Who offers it: DRA, DevicePlugin, Vendor or None."}
                      activity:
                        type: object
                        description: Whether it is put to use. What is not known is absent.
                        properties:
                          active: {type: boolean, description: "A process, memory or work is on it."}
                          useful: {type: boolean, description: It works as usefulWhen asks.}
                      holders:
                        type: array
                        description: The claims that are prepared with it, and the pods that a device plugin admitted with it.
                        items:
                          type: object
                          properties:
                            namespace: {type: string}
                            claim: {type: string}
                            pod: {type: string}
                            uid: {type: string}
                            adminAccess: {type: boolean}
                            part: {type: string, description: "The part on demand that it has, if not the device itself."}
                            share:
                              type: object
                              description: What it has of a shared device.
                              properties:
                                unit: {type: string, description: "shares, or memory in bytes."}
                                amount: {type: integer}
                                total: {type: integer}
                                replica: {type: integer}
                nics:
                  type: array
                  description: The network cards on the PCI bus, without virtual functions.
                  items:
                    type: object
                    properties:
                      address: {type: string}
                      name: {type: string, description: "Of its RDMA device, or else of its interface."}
                      rdma: {type: boolean}
                      pcieRoot: {type: string}
                      numaNode: {type: integer}
                configDocument: {type: integer, description: "The number, from 1, of the node config's document that the node took."}
                unmatchedRules:
                  type: array
                  description: The rules of that document that match none of the node's devices.
                  items:
                    type: object
                    properties:
                      rule: {type: string, description: "Its path in the document, such as exclude[0]."}
                      devices: {type: string, description: What it asks of a device.}
                problems:
                  type: array
                  items:
                    type: object
                    properties:
                      family: {type: string}
                      device: {type: string}
                      message: {type: string}
