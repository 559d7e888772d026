# Generated from driver/api by: UPDATE_CRDS=1 cargo test --test crds
group: polydra.dev
names:
  kind: AcceleratorNode
  plural: acceleratornodes
  shortNames:
  - accnode
  singular: acceleratornode
scope: Cluster
versions:
- additionalPrinterColumns:
  - jsonPath: .status.summary.models
    name: Devices
    type: string
  - jsonPath: .status.summary.free
    name: Free
    type: integer
  - jsonPath: .status.summary.held
    name: Held
    type: integer
  - jsonPath: .status.summary.unhealthy
    name: Unhealthy
    type: integer
  - jsonPath: .status.summary.excluded
    name: Excluded
    type: integer
  - jsonPath: .status.summary.problems
    name: Problems
    type: integer
  - jsonPath: .status.mode
    name: Mode
    type: string
  - jsonPath: .metadata.creationTimestamp
    name: Age
    type: date
  - jsonPath: .status.devices[0].driverVersion
    name: Driver
    priority: 1
    type: string
  - jsonPath: .status.kernelVersion
    name: Kernel
    priority: 1
    type: string
  - jsonPath: .status.problems[0].message
    name: First-Problem
    priority: 1
    type: string
  name: v1beta1
  schema:
    openAPIV3Schema:
      description: The accelerators of one node, as its agent last saw them.
      properties:
        status:
          description: What the node's agent last reported.
          properties:
            agentVersion:
              description: The release of the agent that wrote this.
              type: string
            configDocument:
              description: >-
                The number, from 1, of the node config's document that applies to the node. It
                is absent if none does.
              type: integer
            containerRuntimeVersion:
              description: The container runtime, as the Node's own status names it.
              type: string
            devices:
              description: Every device, including those that are excluded or broken.
              items:
                description: One device of the node.
                properties:
                  activity:
                    description: Whether the device is put to use. What is not known is absent.
                    properties:
                      active:
                        description: Whether the device has a process, memory in use or work.
                        type: boolean
                      useful:
                        description: Whether the device is as busy as the node's usefulWhen asks.
                        type: boolean
                    type: object
                  attributes:
                    description: >-
                      The attributes of the device's ResourceSlice entry, with plain values. There
                      are none if the device could not be read.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  cordon:
                    description: Who has cordoned the device or its whole device, and why.
                    properties:
                      at:
                        description: When the device was cordoned, in RFC 3339. It is empty if that is not known.
                        type: string
                      by:
                        description: The admin's user name. It is empty if that is not known.
                        type: string
                      reason:
                        description: What the admin gave as the reason.
                        type: string
                    type: object
                  driverVersion:
                    description: The driver's version, as the vendor writes it.
                    type: string
                  excluded:
                    description: Whether the node config excludes the device.
                    type: boolean
                  family:
                    description: The family that found the device.
                    type: string
                  firmwareVersion:
                    description: The firmware's version, as the vendor writes it.
                    type: string
                  health:
                    description: Whether the device is in service.
                    properties:
                      message:
                        description: The cause, with the vendor's codes.
                        type: string
                      reason:
                        description: The value of the device's taint, if it is unhealthy.
                        type: string
                      state:
                        description: Healthy, Unhealthy or Unknown.
                        type: string
                    type: object
                  holders:
                    description: >-
                      The claims that are prepared with the device, and the pods that a device plugin
                      admitted with it.
                    items:
                      description: >-
                        A claim that is prepared with a device, or a pod that a device plugin admitted
                        with it.
                      properties:
                        adminAccess:
                          description: Whether the claim has admin access, which leaves the device free for others.
                          type: boolean
                        claim:
                          description: The claim's name. It is empty for a pod that a device plugin admitted.
                          type: string
                        deviceClass:
                          description: The DeviceClass through which a claim has the device, where the agent knows it.
                          type: string
                        namespace:
                          description: >-
                            The namespace of the claim or the pod. It is empty while the holder is not
                            known by name.
                          type: string
                        part:
                          description: >-
                            The on-demand partition that the holder has, if it does not have the device
                            itself.
                          type: string
                        pod:
                          description: The pod's name, where the agent knows it.
                          type: string
                        share:
                          description: How much the holder has of a shared device.
                          properties:
                            amount:
                              description: How much the holder has.
                              type: integer
                            limits:
                              description: What holds the share to its size. It is absent if nothing does.
                              properties:
                                compute:
                                  description: "The limit on compute: perProcess, advisory or none."
                                  type: string
                                memory:
                                  description: "The limit on memory: enforced or none."
                                  type: string
                              type: object
                            replica:
                              description: >-
                                The number of the replica, if the device is offered as replicas and not as
                                capacity.
                              type: integer
                            total:
                              description: How much the device had when the share was granted.
                              type: integer
                            unit:
                              description: "What the amounts count: shares, or memory in bytes."
                              type: string
                          type: object
                        uid:
                          description: The UID of the claim or the pod.
                          type: string
                      type: object
                    type: array
                  name:
                    description: The device's name, as in its ResourceSlice.
                    type: string
                  product:
                    description: The product's name, as the vendor writes it.
                    type: string
                  repair:
                    description: What the whole device needs in order to work again, and how its last reset went.
                    properties:
                      lastRequest:
                        description: The answer to the last request for a reset.
                        properties:
                          id:
                            description: The request's ID.
                            type: string
                          message:
                            description: Why it has failed or was refused.
                            type: string
                          state:
                            description: Underway, Succeeded, Failed or Refused.
                            type: string
                        type: object
                      message:
                        description: The vendor's evidence, and what a reset waits for or how it has failed.
                        type: string
                      needs:
                        description: reset, reboot or replacement. It is absent if the agent knows of no need.
                        type: string
                    type: object
                  servedBy:
                    description: "Who offers the device: DRA, DevicePlugin, Vendor or None."
                    type: string
                required:
                - name
                type: object
              type: array
            families:
              description: Who serves each family that the node has devices of.
              items:
                description: Who serves a family that the node has devices of.
                properties:
                  daemonSets:
                    description: The vendor's DaemonSets that select the node, as namespace/name.
                    items:
                      type: string
                    type: array
                  draDrivers:
                    description: The vendor's DRA drivers that have slices or allocated claims on the node.
                    items:
                      type: string
                    type: array
                  message:
                    description: Why the family is not simply served.
                    type: string
                  name:
                    description: The family's name.
                    type: string
                  refusals:
                    description: What in the vendor's set-up stops a takeover, and will not go away by itself.
                    items:
                      type: string
                    type: array
                  resources:
                    description: The extended resources that the family's devices count as.
                    items:
                      type: string
                    type: array
                  rivalSeen:
                    description: >-
                      Whether the agent has ever seen another driver for the family. If so, it serves
                      the family only while the node has the takeover label.
                    type: boolean
                  state:
                    description: Served, LeftToVendor, TakingOver, HandingBack or Fenced.
                    type: string
                  takeover:
                    description: Whether the agent has seen the family's takeover label on the node.
                    type: boolean
                  unservedResources:
                    additionalProperties:
                      type: string
                    description: For each of those resources that pods cannot get on this node, the reason.
                    type: object
                type: object
              type: array
            kernelVersion:
              description: The kernel, as the Node's own status names it.
              type: string
            kubeletPreparesExtendedResources:
              description: >-
                Whether the kubelet is known to have the feature gate DRAExtendedResource,
                which pods that ask for an extended resource need in DRA mode. The first release does
                not report it.
              type: boolean
            migrating:
              description: >-
                Whether the agent has yet to act on the node's labels, or the scheduler's
                counts may be stale.
              type: boolean
            mode:
              description: "The API that the node's free devices are on, or are moving to: dra or device-plugin."
              type: string
            nics:
              description: The network cards on the PCI bus, without virtual functions.
              items:
                description: A network card on the PCI bus.
                properties:
                  address:
                    description: The card's PCI address.
                    type: string
                  name:
                    description: The name of the card's RDMA device, or else of its network interface.
                    type: string
                  numaNode:
                    description: The card's NUMA node, if that is known.
                    type: integer
                  pcieRoot:
                    description: The PCIe root complex that the card is under, if that is known.
                    type: string
                  rdma:
                    description: Whether the card has an RDMA device.
                    type: boolean
                type: object
              type: array
            osImage:
              description: The operating system, as the Node's own status names it.
              type: string
            problems:
              description: What an admin should know about the node, its families or its devices.
              items:
                description: Something that an admin should know.
                properties:
                  device:
                    description: >-
                      The device that has the problem. It is empty for a problem of a family or of
                      the node.
                    type: string
                  family:
                    description: The family that has the problem. It is empty for a problem of the whole node.
                    type: string
                  message:
                    description: What is wrong.
                    type: string
                type: object
              type: array
            summary:
              description: The counts that kubectl get shows.
              properties:
                excluded:
                  description: How many devices the node config excludes.
                  type: integer
                free:
                  description: How many devices are offered, healthy, not cordoned and not held.
                  type: integer
                held:
                  description: How many devices a claim or a pod holds. Admin access does not count.
                  type: integer
                installed:
                  description: The number of devices.
                  type: integer
                models:
                  description: How many devices there are of each model, such as "8 h100, 1 l4".
                  type: string
                problems:
                  description: The number of problems.
                  type: integer
                unhealthy:
                  description: How many devices are out of service.
                  type: integer
              type: object
            unmatchedRules:
              description: >-
                The rules of that document that match none of the node's devices. The list is
                empty while the node may have devices that the agent cannot see.
              items:
                description: >-
                  A rule of the node config that matches none of the node's devices. That is a
                  mistake only if every node with the same document lists it.
                properties:
                  devices:
                    description: "What the rule asks of a device, as it was written, such as `model: L4`."
                    type: string
                  rule:
                    description: The rule's path in the document, such as `exclude[0]`.
                    type: string
                type: object
              type: array
            usefulWhen:
              description: >-
                A device is useful while its mean utilization over this time is above this
                threshold.
              properties:
                forSeconds:
                  description: The time over which the mean is taken.
                  type: integer
                utilization:
                  description: The threshold, from 0 to 1.
                  type: number
              type: object
          type: object
      type: object
  served: true
  storage: true
