# Generated from driver/api by: UPDATE_CRDS=1 cargo test --test crds
group: polydra.dev
names:
  kind: AcceleratorClass
  plural: acceleratorclasses
  shortNames:
  - accclass
  singular: acceleratorclass
scope: Cluster
versions:
- additionalPrinterColumns:
  - jsonPath: .status.conditions[?(@.type=="Ready")].status
    name: Ready
    type: string
  - jsonPath: .status.matching
    name: Matching
    type: integer
  - jsonPath: .status.free
    name: Free
    type: integer
  - jsonPath: .metadata.creationTimestamp
    name: Age
    type: date
  - jsonPath: .status.conditions[?(@.status=="False")].message
    name: Message
    priority: 1
    type: string
  name: v1beta1
  schema:
    openAPIV3Schema:
      description: >-
        What a workload needs of an accelerator, and which hardware is trusted to give
        it.
      properties:
        metadata:
          properties:
            name:
              maxLength: 63
              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
              type: string
          type: object
        spec:
          description: The capabilities of the class, and the hardware that is trusted to give them.
          properties:
            acceptance:
              description: >-
                What a run of `polydra accept` must reach to pass. Without it, each figure must
                be within 10 percent of the baseline's.
              properties:
                figures:
                  additionalProperties:
                    description: The range of one figure. Each end is inclusive.
                    minProperties: 1
                    properties:
                      max:
                        description: The figure is at most this, whatever the baseline's.
                        type: number
                      maxPercent:
                        description: The figure is at most this percentage of the baseline's, such as 105 for a loss.
                        minimum: 0.0
                        type: number
                      min:
                        description: The figure is at least this, whatever the baseline's.
                        type: number
                      minPercent:
                        description: >-
                          The figure is at least this percentage of the baseline's, such as 90 for a
                          throughput.
                        minimum: 0.0
                        type: number
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .maxPercent
                      message: it is below minPercent
                      rule: "!has(self.minPercent) || !has(self.maxPercent) || self.minPercent <= self.maxPercent"
                    - fieldPath: .max
                      message: it is below min
                      rule: "!has(self.min) || !has(self.max) || self.min <= self.max"
                  description: >-
                    The bounds of each figure, by the name under which the Job reports it. A run
                    that lacks one of these figures does not pass.
                  maxProperties: 64
                  minProperties: 1
                  type: object
              required:
              - figures
              type: object
            anyImplementation:
              description: >-
                Every device with the capabilities counts as validated. A class cannot have
                both this and implementations.
              type: boolean
            capabilities:
              description: >-
                What every device of the class has. A value of false never demands that
                something is absent.
              properties:
                allowPartitions:
                  description: The device may be a partition of a larger one.
                  type: boolean
                allowShared:
                  description: Other claims may use the device at the same time.
                  type: boolean
                ecc:
                  description: The device's memory is error-corrected.
                  type: boolean
                enforced:
                  description: >-
                    If the device is shared, its driver holds every share to its part of these. A
                    device that is not shared always qualifies.
                  items:
                    enum:
                    - memory
                    maxLength: 16
                    type: string
                  maxItems: 1
                  type: array
                highSpeedCollective:
                  description: The device has an interconnect other than pcie or none.
                  type: boolean
                hostPerDevice:
                  description: What a pod that asks for the class requests of its node for each device.
                  properties:
                    cpu:
                      description: The request for cpu.
                      maxLength: 20
                      minimum: 0.0
                      pattern: ^[0-9]+([.][0-9]+)?([mkMGTP]|[KMGTP]i)?$
                      x-kubernetes-int-or-string: true
                    memory:
                      description: The request for memory.
                      maxLength: 20
                      minimum: 0.0
                      pattern: ^[0-9]+([.][0-9]+)?([mkMGTP]|[KMGTP]i)?$
                      x-kubernetes-int-or-string: true
                    storage:
                      description: The request for ephemeral-storage.
                      maxLength: 20
                      minimum: 0.0
                      pattern: ^[0-9]+([.][0-9]+)?([mkMGTP]|[KMGTP]i)?$
                      x-kubernetes-int-or-string: true
                  type: object
                interconnect:
                  description: The device has one of these interconnects.
                  items:
                    enum:
                    - nvlink
                    - xgmi
                    - xelink
                    - roce
                    - ici
                    - neuronlink
                    - pcie
                    - none
                    maxLength: 16
                    type: string
                  maxItems: 8
                  minItems: 1
                  type: array
                minMemoryGiB:
                  description: The device is sold with at least this much memory.
                  maximum: 1048576.0
                  minimum: 1.0
                  type: integer
                precision:
                  description: The device accelerates all of these number formats.
                  items:
                    enum:
                    - fp64
                    - tf32
                    - fp16
                    - bf16
                    - fp8
                    - fp8fnuz
                    - fp6
                    - fp4
                    - int8
                    - int4
                    type: string
                  maxItems: 10
                  type: array
                rdma:
                  description: An RDMA NIC is close to the device.
                  type: boolean
                requirePartition:
                  description: The device is a partition of a larger one.
                  type: boolean
                requireShared:
                  description: The device is one that several claims can use at the same time.
                  type: boolean
              type: object
              x-kubernetes-validations:
              - fieldPath: .interconnect
                message: highSpeedCollective needs a link other than pcie or none
                rule: "!self.?highSpeedCollective.orValue(false) || !has(self.interconnect) || self.interconnect.exists(link, !(link in ['pcie', 'none']))"
            evictOnFault:
              description: >-
                A pod is evicted when a device that it has through this class fails, so that
                its job can restart elsewhere.
              type: boolean
            implementations:
              description: >-
                The hardware that the class takes. A device belongs to the first implementation
                that matches it, whatever that one's stage.
              items:
                description: >-
                  One kind of hardware. A device matches if it is within every limit that is
                  given.
                properties:
                  architecture:
                    description: The device's architecture attribute.
                    maxLength: 64
                    pattern: ^[^A-Z\s]([^A-Z]*[^A-Z\s])?$
                    type: string
                  driverVersion:
                    description: >-
                      The range of the device's driver version, which includes min and excludes
                      below. Quote them.
                    minProperties: 1
                    properties:
                      below:
                        description: The lowest version above the range.
                        maxLength: 20
                        pattern: ^[0-9]{1,6}([.][0-9]{1,6}){0,2}$
                        type: string
                      min:
                        description: The lowest version in the range.
                        maxLength: 20
                        pattern: ^[0-9]{1,6}([.][0-9]{1,6}){0,2}$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .below
                      message: it is not above min
                      rule: "!has(self.min) || !has(self.below) || ((int((self.min + '.0.0').split('.', 4)[0]) * 1000000 + int((self.min + '.0.0').split('.', 4)[1])) * 1000000 + int((self.min + '.0.0').split('.', 4)[2])) < ((int((self.below + '.0.0').split('.', 4)[0]) * 1000000 + int((self.below + '.0.0').split('.', 4)[1])) * 1000000 + int((self.below + '.0.0').split('.', 4)[2]))"
                  env:
                    additionalProperties:
                      maxLength: 256
                      type: string
                    description: >-
                      Variables for the containers that are placed on this implementation, unless the
                      pod sets them itself.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        a name has only letters, digits and underscores, and starts with neither a
                        digit nor POLYDRA_
                      rule: >-
                        self.all(name, name.matches('^[A-Za-z_][A-Za-z0-9_]*$') &&
                        !name.startsWith('POLYDRA_'))
                  interconnect:
                    description: The device's interconnect attribute.
                    enum:
                    - nvlink
                    - xgmi
                    - xelink
                    - roce
                    - ici
                    - neuronlink
                    - pcie
                    - none
                    maxLength: 16
                    type: string
                  kind:
                    description: The device's kind attribute.
                    enum:
                    - gpu
                    - igpu
                    - tpu
                    - asic
                    - npu
                    - fpga
                    - cpu
                    maxLength: 16
                    type: string
                  maxMemoryGiB:
                    description: The device is sold with at most this much memory.
                    maximum: 1048576.0
                    minimum: 1.0
                    type: integer
                  minMemoryGiB:
                    description: The device is sold with at least this much memory.
                    maximum: 1048576.0
                    minimum: 1.0
                    type: integer
                  model:
                    description: The device's model attribute.
                    maxLength: 64
                    pattern: ^[^A-Z\s]([^A-Z]*[^A-Z\s])?$
                    type: string
                  name:
                    description: The name that ends the implementation's own DeviceClass, CLASS.impl.NAME.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  namespaces:
                    description: The only namespaces that may use the implementation while it is a canary.
                    items:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    maxItems: 64
                    type: array
                  pricePerHour:
                    description: >-
                      What one device costs for an hour, in a currency that the class's
                      implementations share.
                    minimum: 0.0
                    type: number
                  runtime:
                    description: The device's runtime attribute.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  stack:
                    description: >-
                      The name of the validated stack, from the node config, that the device must be
                      in.
                    maxLength: 64
                    minLength: 1
                    type: string
                  stage:
                    description: "Who gets its devices: claims that name it (canary), any claim (validated) or none (retired)."
                    enum:
                    - canary
                    - validated
                    - retired
                    type: string
                  tolerations:
                    description: What a pod that is placed on this implementation gets added to its tolerations.
                    items:
                      properties:
                        effect:
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          maxLength: 16
                          type: string
                        key:
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          enum:
                          - Equal
                          - Exists
                          maxLength: 16
                          type: string
                        value:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                          type: string
                      required:
                      - key
                      type: object
                      x-kubernetes-validations:
                      - message: the operator Exists takes no value
                        rule: self.?operator.orValue('') != 'Exists' || self.?value.orValue('') == ''
                    maxItems: 16
                    type: array
                  vendor:
                    description: The device's vendor attribute.
                    maxLength: 64
                    pattern: ^[^A-Z\s]([^A-Z]*[^A-Z\s])?$
                    type: string
                required:
                - name
                - stage
                type: object
                x-kubernetes-validations:
                - message: >-
                    it needs at least one of vendor, kind, model, architecture, runtime,
                    minMemoryGiB, maxMemoryGiB, interconnect, driverVersion, stack
                  rule: >-
                    has(self.vendor) || has(self.kind) || has(self.model) || has(self.architecture)
                    || has(self.runtime) || has(self.minMemoryGiB) || has(self.maxMemoryGiB) ||
                    has(self.interconnect) || has(self.driverVersion) || has(self.stack)
                - fieldPath: .maxMemoryGiB
                  message: it is below minMemoryGiB
                  rule: "!has(self.maxMemoryGiB) || self.maxMemoryGiB >= self.?minMemoryGiB.orValue(0)"
              maxItems: 16
              type: array
              x-kubernetes-validations:
              - message: implementations[1].name is a duplicate
                rule: size(self) <= 1 || ![0].exists(i, self[i].name == self[1].name)
              - message: >-
                  implementations[1] would never apply, since an earlier one matches all its
                  devices; put the narrower one first
                rule: >-
                  size(self) <= 1 || ![0].exists(i, (!has(self[i].vendor) || has(self[1].vendor)
                  && self[i].vendor == self[1].vendor) && (!has(self[i].kind) || has(self[1].kind)
                  && self[i].kind == self[1].kind) && (!has(self[i].model) || has(self[1].model) &&
                  self[i].model == self[1].model) && (!has(self[i].architecture) ||
                  has(self[1].architecture) && self[i].architecture == self[1].architecture) &&
                  (!has(self[i].runtime) || has(self[1].runtime) && self[i].runtime == self[1].runtime) &&
                  (!has(self[i].interconnect) || has(self[1].interconnect) && self[i].interconnect ==
                  self[1].interconnect) && (!has(self[i].stack) || has(self[1].stack) && self[i].stack ==
                  self[1].stack) && (!has(self[i].maxMemoryGiB) || has(self[1].maxMemoryGiB) &&
                  self[i].maxMemoryGiB >= self[1].maxMemoryGiB) && (!has(self[i].minMemoryGiB) ||
                  has(self[1].minMemoryGiB) && self[i].minMemoryGiB <= self[1].minMemoryGiB) &&
                  (!has(self[i].driverVersion) || has(self[1].driverVersion) &&
                  (!has(self[i].driverVersion.below) || has(self[1].driverVersion.below)
                  &&((int((self[i].driverVersion.below + '.0.0').split('.', 4)[0]) * 1000000 + int((self[i].driverVersion.below +
                  '.0.0').split('.', 4)[1])) * 1000000 + int((self[i].driverVersion.below +
                  '.0.0').split('.', 4)[2])) >= ((int((self[1].driverVersion.below + '.0.0').split('.', 4)[0])
                  * 1000000 + int((self[1].driverVersion.below + '.0.0').split('.', 4)[1])) *
                  1000000 + int((self[1].driverVersion.below + '.0.0').split('.', 4)[2]))) &&
                  (!has(self[i].driverVersion.min) || has(self[1].driverVersion.min)
                  &&((int((self[i].driverVersion.min + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[i].driverVersion.min + '.0.0').split('.', 4)[1])) * 1000000 + int((self[i].driverVersion.min +
                  '.0.0').split('.', 4)[2])) <= ((int((self[1].driverVersion.min + '.0.0').split('.',
                  4)[0]) * 1000000 + int((self[1].driverVersion.min + '.0.0').split('.', 4)[1])) *
                  1000000 + int((self[1].driverVersion.min + '.0.0').split('.', 4)[2])))))
              - message: implementations[2].name is a duplicate
                rule: size(self) <= 2 || ![0,1].exists(i, self[i].name == self[2].name)
              - message: >-
                  implementations[2] would never apply, since an earlier one matches all its
                  devices; put the narrower one first
                rule: >-
                  size(self) <= 2 || ![0,1].exists(i, (!has(self[i].vendor) ||
                  has(self[2].vendor) && self[i].vendor == self[2].vendor) && (!has(self[i].kind) ||
                  has(self[2].kind) && self[i].kind == self[2].kind) && (!has(self[i].model) || has(self[2].model)
                  && self[i].model == self[2].model) && (!has(self[i].architecture) ||
                  has(self[2].architecture) && self[i].architecture == self[2].architecture) &&
                  (!has(self[i].runtime) || has(self[2].runtime) && self[i].runtime == self[2].runtime) &&
                  (!has(self[i].interconnect) || has(self[2].interconnect) && self[i].interconnect ==
                  self[2].interconnect) && (!has(self[i].stack) || has(self[2].stack) && self[i].stack
                  == self[2].stack) && (!has(self[i].maxMemoryGiB) || has(self[2].maxMemoryGiB) &&
                  self[i].maxMemoryGiB >= self[2].maxMemoryGiB) && (!has(self[i].minMemoryGiB) ||
                  has(self[2].minMemoryGiB) && self[i].minMemoryGiB <= self[2].minMemoryGiB) &&
                  (!has(self[i].driverVersion) || has(self[2].driverVersion) &&
                  (!has(self[i].driverVersion.below) || has(self[2].driverVersion.below)
                  &&((int((self[i].driverVersion.below + '.0.0').split('.', 4)[0]) * 1000000 + int((self[i].driverVersion.below +
                  '.0.0').split('.', 4)[1])) * 1000000 + int((self[i].driverVersion.below +
                  '.0.0').split('.', 4)[2])) >= ((int((self[2].driverVersion.below + '.0.0').split('.',
                  4)[0]) * 1000000 + int((self[2].driverVersion.below + '.0.0').split('.', 4)[1])) *
                  1000000 + int((self[2].driverVersion.below + '.0.0').split('.', 4)[2]))) &&
                  (!has(self[i].driverVersion.min) || has(self[2].driverVersion.min)
                  &&((int((self[i].driverVersion.min + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[i].driverVersion.min + '.0.0').split('.', 4)[1])) * 1000000 + int((self[i].driverVersion.min +
                  '.0.0').split('.', 4)[2])) <= ((int((self[2].driverVersion.min + '.0.0').split('.',
                  4)[0]) * 1000000 + int((self[2].driverVersion.min + '.0.0').split('.', 4)[1])) *
                  1000000 + int((self[2].driverVersion.min + '.0.0').split('.', 4)[2])))))
              - message: implementations[3].name is a duplicate
                rule: size(self) <= 3 || ![0,1,2].exists(i, self[i].name == self[3].name)
              - message: >-
                  implementations[3] would never apply, since an earlier one matches all its
                  devices; put the narrower one first
                rule: >-
                  size(self) <= 3 || ![0,1,2].exists(i, (!has(self[i].vendor) ||
                  has(self[3].vendor) && self[i].vendor == self[3].vendor) && (!has(self[i].kind) ||
                  has(self[3].kind) && self[i].kind == self[3].kind) && (!has(self[i].model) ||
                  has(self[3].model) && self[i].model == self[3].model) && (!has(self[i].architecture) ||
                  has(self[3].architecture) && self[i].architecture == self[3].architecture) &&
                  (!has(self[i].runtime) || has(self[3].runtime) && self[i].runtime == self[3].runtime) &&
                  (!has(self[i].interconnect) || has(self[3].interconnect) && self[i].interconnect ==
                  self[3].interconnect) && (!has(self[i].stack) || has(self[3].stack) &&
                  self[i].stack == self[3].stack) && (!has(self[i].maxMemoryGiB) || has(self[3].maxMemoryGiB)
                  && self[i].maxMemoryGiB >= self[3].maxMemoryGiB) && (!has(self[i].minMemoryGiB) ||
                  has(self[3].minMemoryGiB) && self[i].minMemoryGiB <= self[3].minMemoryGiB) &&
                  (!has(self[i].driverVersion) || has(self[3].driverVersion) &&
                  (!has(self[i].driverVersion.below) || has(self[3].driverVersion.below)
                  &&((int((self[i].driverVersion.below + '.0.0').split('.', 4)[0]) * 1000000 + int((self[i].driverVersion.below +
                  '.0.0').split('.', 4)[1])) * 1000000 + int((self[i].driverVersion.below +
                  '.0.0').split('.', 4)[2])) >= ((int((self[3].driverVersion.below + '.0.0').split('.',
                  4)[0]) * 1000000 + int((self[3].driverVersion.below + '.0.0').split('.', 4)[1])) *
                  1000000 + int((self[3].driverVersion.below + '.0.0').split('.', 4)[2]))) &&
                  (!has(self[i].driverVersion.min) || has(self[3].driverVersion.min)
                  &&((int((self[i].driverVersion.min + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[i].driverVersion.min + '.0.0').split('.', 4)[1])) * 1000000 + int((self[i].driverVersion.min +
                  '.0.0').split('.', 4)[2])) <= ((int((self[3].driverVersion.min +
                  '.0.0').split('.', 4)[0]) * 1000000 + int((self[3].driverVersion.min + '.0.0').split('.', 4)[1]))
                  * 1000000 + int((self[3].driverVersion.min + '.0.0').split('.', 4)[2])))))
              - message: implementations[4].name is a duplicate
                rule: size(self) <= 4 || ![0,1,2,3].exists(i, self[i].name == self[4].name)
              - message: >-
                  implementations[4] would never apply, since an earlier one matches all its
                  devices; put the narrower one first
                rule: >-
                  size(self) <= 4 || ![0,1,2,3].exists(i, (!has(self[i].vendor) ||
                  has(self[4].vendor) && self[i].vendor == self[4].vendor) && (!has(self[i].kind) ||
                  has(self[4].kind) && self[i].kind == self[4].kind) && (!has(self[i].model) ||
                  has(self[4].model) && self[i].model == self[4].model) && (!has(self[i].architecture) ||
                  has(self[4].architecture) && self[i].architecture == self[4].architecture) &&
                  (!has(self[i].runtime) || has(self[4].runtime) && self[i].runtime == self[4].runtime) &&
                  (!has(self[i].interconnect) || has(self[4].interconnect) && self[i].interconnect ==
                  self[4].interconnect) && (!has(self[i].stack) || has(self[4].stack) &&
                  self[i].stack == self[4].stack) && (!has(self[i].maxMemoryGiB) || has(self[4].maxMemoryGiB)
                  && self[i].maxMemoryGiB >= self[4].maxMemoryGiB) && (!has(self[i].minMemoryGiB)
                  || has(self[4].minMemoryGiB) && self[i].minMemoryGiB <= self[4].minMemoryGiB) &&
                  (!has(self[i].driverVersion) || has(self[4].driverVersion) &&
                  (!has(self[i].driverVersion.below) || has(self[4].driverVersion.below)
                  &&((int((self[i].driverVersion.below + '.0.0').split('.', 4)[0]) * 1000000 + int((self[i].driverVersion.below
                  + '.0.0').split('.', 4)[1])) * 1000000 + int((self[i].driverVersion.below +
                  '.0.0').split('.', 4)[2])) >= ((int((self[4].driverVersion.below + '.0.0').split('.',
                  4)[0]) * 1000000 + int((self[4].driverVersion.below + '.0.0').split('.', 4)[1]))
                  * 1000000 + int((self[4].driverVersion.below + '.0.0').split('.', 4)[2]))) &&
                  (!has(self[i].driverVersion.min) || has(self[4].driverVersion.min)
                  &&((int((self[i].driverVersion.min + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[i].driverVersion.min + '.0.0').split('.', 4)[1])) * 1000000 + int((self[i].driverVersion.min +
                  '.0.0').split('.', 4)[2])) <= ((int((self[4].driverVersion.min +
                  '.0.0').split('.', 4)[0]) * 1000000 + int((self[4].driverVersion.min + '.0.0').split('.',
                  4)[1])) * 1000000 + int((self[4].driverVersion.min + '.0.0').split('.', 4)[2])))))
              - message: implementations[5].name is a duplicate
                rule: size(self) <= 5 || ![0,1,2,3,4].exists(i, self[i].name == self[5].name)
              - message: >-
                  implementations[5] would never apply, since an earlier one matches all its
                  devices; put the narrower one first
                rule: >-
                  size(self) <= 5 || ![0,1,2,3,4].exists(i, (!has(self[i].vendor) ||
                  has(self[5].vendor) && self[i].vendor == self[5].vendor) && (!has(self[i].kind) ||
                  has(self[5].kind) && self[i].kind == self[5].kind) && (!has(self[i].model) ||
                  has(self[5].model) && self[i].model == self[5].model) && (!has(self[i].architecture) ||
                  has(self[5].architecture) && self[i].architecture == self[5].architecture) &&
                  (!has(self[i].runtime) || has(self[5].runtime) && self[i].runtime == self[5].runtime) &&
                  (!has(self[i].interconnect) || has(self[5].interconnect) && self[i].interconnect
                  == self[5].interconnect) && (!has(self[i].stack) || has(self[5].stack) &&
                  self[i].stack == self[5].stack) && (!has(self[i].maxMemoryGiB) ||
                  has(self[5].maxMemoryGiB) && self[i].maxMemoryGiB >= self[5].maxMemoryGiB) &&
                  (!has(self[i].minMemoryGiB) || has(self[5].minMemoryGiB) && self[i].minMemoryGiB <= self[5].minMemoryGiB)
                  && (!has(self[i].driverVersion) || has(self[5].driverVersion) &&
                  (!has(self[i].driverVersion.below) || has(self[5].driverVersion.below)
                  &&((int((self[i].driverVersion.below + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[i].driverVersion.below + '.0.0').split('.', 4)[1])) * 1000000 + int((self[i].driverVersion.below +
                  '.0.0').split('.', 4)[2])) >= ((int((self[5].driverVersion.below +
                  '.0.0').split('.', 4)[0]) * 1000000 + int((self[5].driverVersion.below + '.0.0').split('.',
                  4)[1])) * 1000000 + int((self[5].driverVersion.below + '.0.0').split('.', 4)[2]))) &&
                  (!has(self[i].driverVersion.min) || has(self[5].driverVersion.min)
                  &&((int((self[i].driverVersion.min + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[i].driverVersion.min + '.0.0').split('.', 4)[1])) * 1000000 + int((self[i].driverVersion.min
                  + '.0.0').split('.', 4)[2])) <= ((int((self[5].driverVersion.min +
                  '.0.0').split('.', 4)[0]) * 1000000 + int((self[5].driverVersion.min + '.0.0').split('.',
                  4)[1])) * 1000000 + int((self[5].driverVersion.min + '.0.0').split('.', 4)[2])))))
              - message: implementations[6].name is a duplicate
                rule: size(self) <= 6 || ![0,1,2,3,4,5].exists(i, self[i].name == self[6].name)
              - message: >-
                  implementations[6] would never apply, since an earlier one matches all its
                  devices; put the narrower one first
                rule: >-
                  size(self) <= 6 || ![0,1,2,3,4,5].exists(i, (!has(self[i].vendor) ||
                  has(self[6].vendor) && self[i].vendor == self[6].vendor) && (!has(self[i].kind) ||
                  has(self[6].kind) && self[i].kind == self[6].kind) && (!has(self[i].model) ||
                  has(self[6].model) && self[i].model == self[6].model) && (!has(self[i].architecture) ||
                  has(self[6].architecture) && self[i].architecture == self[6].architecture) &&
                  (!has(self[i].runtime) || has(self[6].runtime) && self[i].runtime == self[6].runtime) &&
                  (!has(self[i].interconnect) || has(self[6].interconnect) && self[i].interconnect
                  == self[6].interconnect) && (!has(self[i].stack) || has(self[6].stack) &&
                  self[i].stack == self[6].stack) && (!has(self[i].maxMemoryGiB) ||
                  has(self[6].maxMemoryGiB) && self[i].maxMemoryGiB >= self[6].maxMemoryGiB) &&
                  (!has(self[i].minMemoryGiB) || has(self[6].minMemoryGiB) && self[i].minMemoryGiB <= self[6].minMemoryGiB)
                  && (!has(self[i].driverVersion) || has(self[6].driverVersion) &&
                  (!has(self[i].driverVersion.below) || has(self[6].driverVersion.below)
                  &&((int((self[i].driverVersion.below + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[i].driverVersion.below + '.0.0').split('.', 4)[1])) * 1000000 + int((self[i].driverVersion.below +
                  '.0.0').split('.', 4)[2])) >= ((int((self[6].driverVersion.below +
                  '.0.0').split('.', 4)[0]) * 1000000 + int((self[6].driverVersion.below + '.0.0').split('.',
                  4)[1])) * 1000000 + int((self[6].driverVersion.below + '.0.0').split('.', 4)[2]))) &&
                  (!has(self[i].driverVersion.min) || has(self[6].driverVersion.min)
                  &&((int((self[i].driverVersion.min + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[i].driverVersion.min + '.0.0').split('.', 4)[1])) * 1000000 +
                  int((self[i].driverVersion.min + '.0.0').split('.', 4)[2])) <= ((int((self[6].driverVersion.min +
                  '.0.0').split('.', 4)[0]) * 1000000 + int((self[6].driverVersion.min + '.0.0').split('.',
                  4)[1])) * 1000000 + int((self[6].driverVersion.min + '.0.0').split('.', 4)[2])))))
              - message: implementations[7].name is a duplicate
                rule: size(self) <= 7 || ![0,1,2,3,4,5,6].exists(i, self[i].name == self[7].name)
              - message: >-
                  implementations[7] would never apply, since an earlier one matches all its
                  devices; put the narrower one first
                rule: >-
                  size(self) <= 7 || ![0,1,2,3,4,5,6].exists(i, (!has(self[i].vendor) ||
                  has(self[7].vendor) && self[i].vendor == self[7].vendor) && (!has(self[i].kind) ||
                  has(self[7].kind) && self[i].kind == self[7].kind) && (!has(self[i].model) ||
                  has(self[7].model) && self[i].model == self[7].model) && (!has(self[i].architecture) ||
                  has(self[7].architecture) && self[i].architecture == self[7].architecture) &&
                  (!has(self[i].runtime) || has(self[7].runtime) && self[i].runtime == self[7].runtime)
                  && (!has(self[i].interconnect) || has(self[7].interconnect) &&
                  self[i].interconnect == self[7].interconnect) && (!has(self[i].stack) || has(self[7].stack) &&
                  self[i].stack == self[7].stack) && (!has(self[i].maxMemoryGiB) ||
                  has(self[7].maxMemoryGiB) && self[i].maxMemoryGiB >= self[7].maxMemoryGiB) &&
                  (!has(self[i].minMemoryGiB) || has(self[7].minMemoryGiB) && self[i].minMemoryGiB <=
                  self[7].minMemoryGiB) && (!has(self[i].driverVersion) || has(self[7].driverVersion) &&
                  (!has(self[i].driverVersion.below) || has(self[7].driverVersion.below)
                  &&((int((self[i].driverVersion.below + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[i].driverVersion.below + '.0.0').split('.', 4)[1])) * 1000000 + int((self[i].driverVersion.below +
                  '.0.0').split('.', 4)[2])) >= ((int((self[7].driverVersion.below +
                  '.0.0').split('.', 4)[0]) * 1000000 + int((self[7].driverVersion.below + '.0.0').split('.',
                  4)[1])) * 1000000 + int((self[7].driverVersion.below + '.0.0').split('.', 4)[2])))
                  && (!has(self[i].driverVersion.min) || has(self[7].driverVersion.min)
                  &&((int((self[i].driverVersion.min + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[i].driverVersion.min + '.0.0').split('.', 4)[1])) * 1000000 +
                  int((self[i].driverVersion.min + '.0.0').split('.', 4)[2])) <= ((int((self[7].driverVersion.min +
                  '.0.0').split('.', 4)[0]) * 1000000 + int((self[7].driverVersion.min + '.0.0').split('.',
                  4)[1])) * 1000000 + int((self[7].driverVersion.min + '.0.0').split('.', 4)[2])))))
              - message: implementations[8].name is a duplicate
                rule: size(self) <= 8 || ![0,1,2,3,4,5,6,7].exists(i, self[i].name == self[8].name)
              - message: >-
                  implementations[8] would never apply, since an earlier one matches all its
                  devices; put the narrower one first
                rule: >-
                  size(self) <= 8 || ![0,1,2,3,4,5,6,7].exists(i, (!has(self[i].vendor) ||
                  has(self[8].vendor) && self[i].vendor == self[8].vendor) && (!has(self[i].kind) ||
                  has(self[8].kind) && self[i].kind == self[8].kind) && (!has(self[i].model) ||
                  has(self[8].model) && self[i].model == self[8].model) && (!has(self[i].architecture) ||
                  has(self[8].architecture) && self[i].architecture == self[8].architecture) &&
                  (!has(self[i].runtime) || has(self[8].runtime) && self[i].runtime ==
                  self[8].runtime) && (!has(self[i].interconnect) || has(self[8].interconnect) &&
                  self[i].interconnect == self[8].interconnect) && (!has(self[i].stack) || has(self[8].stack) &&
                  self[i].stack == self[8].stack) && (!has(self[i].maxMemoryGiB) ||
                  has(self[8].maxMemoryGiB) && self[i].maxMemoryGiB >= self[8].maxMemoryGiB) &&
                  (!has(self[i].minMemoryGiB) || has(self[8].minMemoryGiB) && self[i].minMemoryGiB <=
                  self[8].minMemoryGiB) && (!has(self[i].driverVersion) || has(self[8].driverVersion) &&
                  (!has(self[i].driverVersion.below) || has(self[8].driverVersion.below)
                  &&((int((self[i].driverVersion.below + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[i].driverVersion.below + '.0.0').split('.', 4)[1])) * 1000000 + int((self[i].driverVersion.below
                  + '.0.0').split('.', 4)[2])) >= ((int((self[8].driverVersion.below +
                  '.0.0').split('.', 4)[0]) * 1000000 + int((self[8].driverVersion.below + '.0.0').split('.',
                  4)[1])) * 1000000 + int((self[8].driverVersion.below + '.0.0').split('.',
                  4)[2]))) && (!has(self[i].driverVersion.min) || has(self[8].driverVersion.min)
                  &&((int((self[i].driverVersion.min + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[i].driverVersion.min + '.0.0').split('.', 4)[1])) * 1000000 +
                  int((self[i].driverVersion.min + '.0.0').split('.', 4)[2])) <= ((int((self[8].driverVersion.min +
                  '.0.0').split('.', 4)[0]) * 1000000 + int((self[8].driverVersion.min +
                  '.0.0').split('.', 4)[1])) * 1000000 + int((self[8].driverVersion.min + '.0.0').split('.',
                  4)[2])))))
              - message: implementations[9].name is a duplicate
                rule: size(self) <= 9 || ![0,1,2,3,4,5,6,7,8].exists(i, self[i].name == self[9].name)
              - message: >-
                  implementations[9] would never apply, since an earlier one matches all its
                  devices; put the narrower one first
                rule: >-
                  size(self) <= 9 || ![0,1,2,3,4,5,6,7,8].exists(i, (!has(self[i].vendor) ||
                  has(self[9].vendor) && self[i].vendor == self[9].vendor) && (!has(self[i].kind) ||
                  has(self[9].kind) && self[i].kind == self[9].kind) && (!has(self[i].model) ||
                  has(self[9].model) && self[i].model == self[9].model) && (!has(self[i].architecture)
                  || has(self[9].architecture) && self[i].architecture == self[9].architecture) &&
                  (!has(self[i].runtime) || has(self[9].runtime) && self[i].runtime ==
                  self[9].runtime) && (!has(self[i].interconnect) || has(self[9].interconnect) &&
                  self[i].interconnect == self[9].interconnect) && (!has(self[i].stack) || has(self[9].stack) &&
                  self[i].stack == self[9].stack) && (!has(self[i].maxMemoryGiB) ||
                  has(self[9].maxMemoryGiB) && self[i].maxMemoryGiB >= self[9].maxMemoryGiB) &&
                  (!has(self[i].minMemoryGiB) || has(self[9].minMemoryGiB) && self[i].minMemoryGiB <=
                  self[9].minMemoryGiB) && (!has(self[i].driverVersion) || has(self[9].driverVersion) &&
                  (!has(self[i].driverVersion.below) || has(self[9].driverVersion.below)
                  &&((int((self[i].driverVersion.below + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[i].driverVersion.below + '.0.0').split('.', 4)[1])) * 1000000 +
                  int((self[i].driverVersion.below + '.0.0').split('.', 4)[2])) >= ((int((self[9].driverVersion.below +
                  '.0.0').split('.', 4)[0]) * 1000000 + int((self[9].driverVersion.below +
                  '.0.0').split('.', 4)[1])) * 1000000 + int((self[9].driverVersion.below + '.0.0').split('.',
                  4)[2]))) && (!has(self[i].driverVersion.min) || has(self[9].driverVersion.min)
                  &&((int((self[i].driverVersion.min + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[i].driverVersion.min + '.0.0').split('.', 4)[1])) * 1000000 +
                  int((self[i].driverVersion.min + '.0.0').split('.', 4)[2])) <= ((int((self[9].driverVersion.min +
                  '.0.0').split('.', 4)[0]) * 1000000 + int((self[9].driverVersion.min +
                  '.0.0').split('.', 4)[1])) * 1000000 + int((self[9].driverVersion.min + '.0.0').split('.',
                  4)[2])))))
              - message: implementations[10].name is a duplicate
                rule: >-
                  size(self) <= 10 || ![0,1,2,3,4,5,6,7,8,9].exists(i, self[i].name ==
                  self[10].name)
              - message: >-
                  implementations[10] would never apply, since an earlier one matches all its
                  devices; put the narrower one first
                rule: >-
                  size(self) <= 10 || ![0,1,2,3,4,5,6,7,8,9].exists(i, (!has(self[i].vendor) ||
                  has(self[10].vendor) && self[i].vendor == self[10].vendor) && (!has(self[i].kind)
                  || has(self[10].kind) && self[i].kind == self[10].kind) && (!has(self[i].model)
                  || has(self[10].model) && self[i].model == self[10].model) &&
                  (!has(self[i].architecture) || has(self[10].architecture) && self[i].architecture ==
                  self[10].architecture) && (!has(self[i].runtime) || has(self[10].runtime) && self[i].runtime ==
                  self[10].runtime) && (!has(self[i].interconnect) || has(self[10].interconnect) &&
                  self[i].interconnect == self[10].interconnect) && (!has(self[i].stack) ||
                  has(self[10].stack) && self[i].stack == self[10].stack) && (!has(self[i].maxMemoryGiB)
                  || has(self[10].maxMemoryGiB) && self[i].maxMemoryGiB >= self[10].maxMemoryGiB) &&
                  (!has(self[i].minMemoryGiB) || has(self[10].minMemoryGiB) &&
                  self[i].minMemoryGiB <= self[10].minMemoryGiB) && (!has(self[i].driverVersion) ||
                  has(self[10].driverVersion) && (!has(self[i].driverVersion.below) ||
                  has(self[10].driverVersion.below) &&((int((self[i].driverVersion.below + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[i].driverVersion.below + '.0.0').split('.', 4)[1])) * 1000000 +
                  int((self[i].driverVersion.below + '.0.0').split('.', 4)[2])) >=
                  ((int((self[10].driverVersion.below + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[10].driverVersion.below + '.0.0').split('.', 4)[1])) * 1000000 + int((self[10].driverVersion.below
                  + '.0.0').split('.', 4)[2]))) && (!has(self[i].driverVersion.min) ||
                  has(self[10].driverVersion.min) &&((int((self[i].driverVersion.min + '.0.0').split('.',
                  4)[0]) * 1000000 + int((self[i].driverVersion.min + '.0.0').split('.', 4)[1])) *
                  1000000 + int((self[i].driverVersion.min + '.0.0').split('.', 4)[2])) <=
                  ((int((self[10].driverVersion.min + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[10].driverVersion.min + '.0.0').split('.', 4)[1])) * 1000000 +
                  int((self[10].driverVersion.min + '.0.0').split('.', 4)[2])))))
              - message: implementations[11].name is a duplicate
                rule: >-
                  size(self) <= 11 || ![0,1,2,3,4,5,6,7,8,9,10].exists(i, self[i].name ==
                  self[11].name)
              - message: >-
                  implementations[11] would never apply, since an earlier one matches all its
                  devices; put the narrower one first
                rule: >-
                  size(self) <= 11 || ![0,1,2,3,4,5,6,7,8,9,10].exists(i, (!has(self[i].vendor)
                  || has(self[11].vendor) && self[i].vendor == self[11].vendor) &&
                  (!has(self[i].kind) || has(self[11].kind) && self[i].kind == self[11].kind) &&
                  (!has(self[i].model) || has(self[11].model) && self[i].model == self[11].model) &&
                  (!has(self[i].architecture) || has(self[11].architecture) && self[i].architecture ==
                  self[11].architecture) && (!has(self[i].runtime) || has(self[11].runtime) && self[i].runtime
                  == self[11].runtime) && (!has(self[i].interconnect) || has(self[11].interconnect)
                  && self[i].interconnect == self[11].interconnect) && (!has(self[i].stack) ||
                  has(self[11].stack) && self[i].stack == self[11].stack) &&
                  (!has(self[i].maxMemoryGiB) || has(self[11].maxMemoryGiB) && self[i].maxMemoryGiB >= self[11].maxMemoryGiB)
                  && (!has(self[i].minMemoryGiB) || has(self[11].minMemoryGiB) &&
                  self[i].minMemoryGiB <= self[11].minMemoryGiB) && (!has(self[i].driverVersion) ||
                  has(self[11].driverVersion) && (!has(self[i].driverVersion.below) ||
                  has(self[11].driverVersion.below) &&((int((self[i].driverVersion.below + '.0.0').split('.', 4)[0]) * 1000000
                  + int((self[i].driverVersion.below + '.0.0').split('.', 4)[1])) * 1000000 +
                  int((self[i].driverVersion.below + '.0.0').split('.', 4)[2])) >=
                  ((int((self[11].driverVersion.below + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[11].driverVersion.below + '.0.0').split('.', 4)[1])) * 1000000 +
                  int((self[11].driverVersion.below + '.0.0').split('.', 4)[2]))) && (!has(self[i].driverVersion.min) ||
                  has(self[11].driverVersion.min) &&((int((self[i].driverVersion.min + '.0.0').split('.',
                  4)[0]) * 1000000 + int((self[i].driverVersion.min + '.0.0').split('.', 4)[1])) *
                  1000000 + int((self[i].driverVersion.min + '.0.0').split('.', 4)[2])) <=
                  ((int((self[11].driverVersion.min + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[11].driverVersion.min + '.0.0').split('.', 4)[1])) * 1000000 +
                  int((self[11].driverVersion.min + '.0.0').split('.', 4)[2])))))
              - message: implementations[12].name is a duplicate
                rule: >-
                  size(self) <= 12 || ![0,1,2,3,4,5,6,7,8,9,10,11].exists(i, self[i].name ==
                  self[12].name)
              - message: >-
                  implementations[12] would never apply, since an earlier one matches all its
                  devices; put the narrower one first
                rule: >-
                  size(self) <= 12 || ![0,1,2,3,4,5,6,7,8,9,10,11].exists(i,
                  (!has(self[i].vendor) || has(self[12].vendor) && self[i].vendor == self[12].vendor) &&
                  (!has(self[i].kind) || has(self[12].kind) && self[i].kind == self[12].kind) &&
                  (!has(self[i].model) || has(self[12].model) && self[i].model == self[12].model) &&
                  (!has(self[i].architecture) || has(self[12].architecture) && self[i].architecture ==
                  self[12].architecture) && (!has(self[i].runtime) || has(self[12].runtime) &&
                  self[i].runtime == self[12].runtime) && (!has(self[i].interconnect) ||
                  has(self[12].interconnect) && self[i].interconnect == self[12].interconnect) && (!has(self[i].stack) ||
                  has(self[12].stack) && self[i].stack == self[12].stack) &&
                  (!has(self[i].maxMemoryGiB) || has(self[12].maxMemoryGiB) && self[i].maxMemoryGiB >=
                  self[12].maxMemoryGiB) && (!has(self[i].minMemoryGiB) || has(self[12].minMemoryGiB) &&
                  self[i].minMemoryGiB <= self[12].minMemoryGiB) && (!has(self[i].driverVersion) ||
                  has(self[12].driverVersion) && (!has(self[i].driverVersion.below) ||
                  has(self[12].driverVersion.below) &&((int((self[i].driverVersion.below + '.0.0').split('.', 4)[0]) *
                  1000000 + int((self[i].driverVersion.below + '.0.0').split('.', 4)[1])) * 1000000 +
                  int((self[i].driverVersion.below + '.0.0').split('.', 4)[2])) >=
                  ((int((self[12].driverVersion.below + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[12].driverVersion.below + '.0.0').split('.', 4)[1])) * 1000000 +
                  int((self[12].driverVersion.below + '.0.0').split('.', 4)[2]))) && (!has(self[i].driverVersion.min) ||
                  has(self[12].driverVersion.min) &&((int((self[i].driverVersion.min + '.0.0').split('.',
                  4)[0]) * 1000000 + int((self[i].driverVersion.min + '.0.0').split('.', 4)[1])) *
                  1000000 + int((self[i].driverVersion.min + '.0.0').split('.', 4)[2])) <=
                  ((int((self[12].driverVersion.min + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[12].driverVersion.min + '.0.0').split('.', 4)[1])) * 1000000 +
                  int((self[12].driverVersion.min + '.0.0').split('.', 4)[2])))))
              - message: implementations[13].name is a duplicate
                rule: >-
                  size(self) <= 13 || ![0,1,2,3,4,5,6,7,8,9,10,11,12].exists(i, self[i].name ==
                  self[13].name)
              - message: >-
                  implementations[13] would never apply, since an earlier one matches all its
                  devices; put the narrower one first
                rule: >-
                  size(self) <= 13 || ![0,1,2,3,4,5,6,7,8,9,10,11,12].exists(i,
                  (!has(self[i].vendor) || has(self[13].vendor) && self[i].vendor == self[13].vendor) &&
                  (!has(self[i].kind) || has(self[13].kind) && self[i].kind == self[13].kind) &&
                  (!has(self[i].model) || has(self[13].model) && self[i].model == self[13].model) &&
                  (!has(self[i].architecture) || has(self[13].architecture) && self[i].architecture ==
                  self[13].architecture) && (!has(self[i].runtime) || has(self[13].runtime) &&
                  self[i].runtime == self[13].runtime) && (!has(self[i].interconnect) ||
                  has(self[13].interconnect) && self[i].interconnect == self[13].interconnect) && (!has(self[i].stack)
                  || has(self[13].stack) && self[i].stack == self[13].stack) &&
                  (!has(self[i].maxMemoryGiB) || has(self[13].maxMemoryGiB) && self[i].maxMemoryGiB >=
                  self[13].maxMemoryGiB) && (!has(self[i].minMemoryGiB) || has(self[13].minMemoryGiB) &&
                  self[i].minMemoryGiB <= self[13].minMemoryGiB) && (!has(self[i].driverVersion) ||
                  has(self[13].driverVersion) && (!has(self[i].driverVersion.below) ||
                  has(self[13].driverVersion.below) &&((int((self[i].driverVersion.below + '.0.0').split('.', 4)[0]) *
                  1000000 + int((self[i].driverVersion.below + '.0.0').split('.', 4)[1])) * 1000000
                  + int((self[i].driverVersion.below + '.0.0').split('.', 4)[2])) >=
                  ((int((self[13].driverVersion.below + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[13].driverVersion.below + '.0.0').split('.', 4)[1])) * 1000000 +
                  int((self[13].driverVersion.below + '.0.0').split('.', 4)[2]))) && (!has(self[i].driverVersion.min) ||
                  has(self[13].driverVersion.min) &&((int((self[i].driverVersion.min +
                  '.0.0').split('.', 4)[0]) * 1000000 + int((self[i].driverVersion.min + '.0.0').split('.',
                  4)[1])) * 1000000 + int((self[i].driverVersion.min + '.0.0').split('.', 4)[2])) <=
                  ((int((self[13].driverVersion.min + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[13].driverVersion.min + '.0.0').split('.', 4)[1])) * 1000000 +
                  int((self[13].driverVersion.min + '.0.0').split('.', 4)[2])))))
              - message: implementations[14].name is a duplicate
                rule: >-
                  size(self) <= 14 || ![0,1,2,3,4,5,6,7,8,9,10,11,12,13].exists(i, self[i].name
                  == self[14].name)
              - message: >-
                  implementations[14] would never apply, since an earlier one matches all its
                  devices; put the narrower one first
                rule: >-
                  size(self) <= 14 || ![0,1,2,3,4,5,6,7,8,9,10,11,12,13].exists(i,
                  (!has(self[i].vendor) || has(self[14].vendor) && self[i].vendor == self[14].vendor) &&
                  (!has(self[i].kind) || has(self[14].kind) && self[i].kind == self[14].kind) &&
                  (!has(self[i].model) || has(self[14].model) && self[i].model == self[14].model) &&
                  (!has(self[i].architecture) || has(self[14].architecture) && self[i].architecture ==
                  self[14].architecture) && (!has(self[i].runtime) || has(self[14].runtime) &&
                  self[i].runtime == self[14].runtime) && (!has(self[i].interconnect) ||
                  has(self[14].interconnect) && self[i].interconnect == self[14].interconnect) &&
                  (!has(self[i].stack) || has(self[14].stack) && self[i].stack == self[14].stack) &&
                  (!has(self[i].maxMemoryGiB) || has(self[14].maxMemoryGiB) && self[i].maxMemoryGiB >=
                  self[14].maxMemoryGiB) && (!has(self[i].minMemoryGiB) || has(self[14].minMemoryGiB) &&
                  self[i].minMemoryGiB <= self[14].minMemoryGiB) && (!has(self[i].driverVersion) ||
                  has(self[14].driverVersion) && (!has(self[i].driverVersion.below) ||
                  has(self[14].driverVersion.below) &&((int((self[i].driverVersion.below + '.0.0').split('.', 4)[0])
                  * 1000000 + int((self[i].driverVersion.below + '.0.0').split('.', 4)[1])) *
                  1000000 + int((self[i].driverVersion.below + '.0.0').split('.', 4)[2])) >=
                  ((int((self[14].driverVersion.below + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[14].driverVersion.below + '.0.0').split('.', 4)[1])) * 1000000 +
                  int((self[14].driverVersion.below + '.0.0').split('.', 4)[2]))) && (!has(self[i].driverVersion.min) ||
                  has(self[14].driverVersion.min) &&((int((self[i].driverVersion.min +
                  '.0.0').split('.', 4)[0]) * 1000000 + int((self[i].driverVersion.min + '.0.0').split('.',
                  4)[1])) * 1000000 + int((self[i].driverVersion.min + '.0.0').split('.', 4)[2])) <=
                  ((int((self[14].driverVersion.min + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[14].driverVersion.min + '.0.0').split('.', 4)[1])) * 1000000 +
                  int((self[14].driverVersion.min + '.0.0').split('.', 4)[2])))))
              - message: implementations[15].name is a duplicate
                rule: >-
                  size(self) <= 15 || ![0,1,2,3,4,5,6,7,8,9,10,11,12,13,14].exists(i,
                  self[i].name == self[15].name)
              - message: >-
                  implementations[15] would never apply, since an earlier one matches all its
                  devices; put the narrower one first
                rule: >-
                  size(self) <= 15 || ![0,1,2,3,4,5,6,7,8,9,10,11,12,13,14].exists(i,
                  (!has(self[i].vendor) || has(self[15].vendor) && self[i].vendor == self[15].vendor) &&
                  (!has(self[i].kind) || has(self[15].kind) && self[i].kind == self[15].kind) &&
                  (!has(self[i].model) || has(self[15].model) && self[i].model == self[15].model) &&
                  (!has(self[i].architecture) || has(self[15].architecture) && self[i].architecture ==
                  self[15].architecture) && (!has(self[i].runtime) || has(self[15].runtime) &&
                  self[i].runtime == self[15].runtime) && (!has(self[i].interconnect) ||
                  has(self[15].interconnect) && self[i].interconnect == self[15].interconnect) &&
                  (!has(self[i].stack) || has(self[15].stack) && self[i].stack == self[15].stack) &&
                  (!has(self[i].maxMemoryGiB) || has(self[15].maxMemoryGiB) && self[i].maxMemoryGiB >=
                  self[15].maxMemoryGiB) && (!has(self[i].minMemoryGiB) || has(self[15].minMemoryGiB) &&
                  self[i].minMemoryGiB <= self[15].minMemoryGiB) && (!has(self[i].driverVersion) ||
                  has(self[15].driverVersion) && (!has(self[i].driverVersion.below) ||
                  has(self[15].driverVersion.below) &&((int((self[i].driverVersion.below + '.0.0').split('.',
                  4)[0]) * 1000000 + int((self[i].driverVersion.below + '.0.0').split('.', 4)[1])) *
                  1000000 + int((self[i].driverVersion.below + '.0.0').split('.', 4)[2])) >=
                  ((int((self[15].driverVersion.below + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[15].driverVersion.below + '.0.0').split('.', 4)[1])) * 1000000 +
                  int((self[15].driverVersion.below + '.0.0').split('.', 4)[2]))) && (!has(self[i].driverVersion.min)
                  || has(self[15].driverVersion.min) &&((int((self[i].driverVersion.min +
                  '.0.0').split('.', 4)[0]) * 1000000 + int((self[i].driverVersion.min + '.0.0').split('.',
                  4)[1])) * 1000000 + int((self[i].driverVersion.min + '.0.0').split('.', 4)[2]))
                  <= ((int((self[15].driverVersion.min + '.0.0').split('.', 4)[0]) * 1000000 +
                  int((self[15].driverVersion.min + '.0.0').split('.', 4)[1])) * 1000000 +
                  int((self[15].driverVersion.min + '.0.0').split('.', 4)[2])))))
            prefer:
              description: "Which implementation a job gets if several have room for it: the first that is listed (order, which is the default), or the one with the lowest pricePerHour (price)."
              enum:
              - order
              - price
              maxLength: 16
              type: string
          type: object
          x-kubernetes-validations:
          - fieldPath: .implementations
            message: "list implementations, or set anyImplementation: true"
            reason: FieldValueRequired
            rule: >-
              self.?anyImplementation.orValue(false) || has(self.implementations) &&
              size(self.implementations) > 0
          - fieldPath: .anyImplementation
            message: it would admit what implementations leaves out; remove one of them
            reason: FieldValueForbidden
            rule: "!self.?anyImplementation.orValue(false) || !has(self.implementations) || size(self.implementations) == 0"
          - fieldPath: .implementations
            message: implementations[0].maxMemoryGiB is below capabilities.minMemoryGiB
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 0 || !has(self.implementations[0].maxMemoryGiB) || self.implementations[0].maxMemoryGiB >= self.capabilities.?minMemoryGiB.orValue(0)"
          - fieldPath: .implementations
            message: >-
              implementations[0].interconnect is ruled out by capabilities.interconnect or
              highSpeedCollective
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 0 || !has(self.implementations[0].interconnect) || (!has(self.capabilities.interconnect) || self.implementations[0].interconnect in self.capabilities.interconnect) && !(self.capabilities.?highSpeedCollective.orValue(false) && self.implementations[0].interconnect in ['pcie', 'none'])"
          - fieldPath: .implementations
            message: implementations[1].maxMemoryGiB is below capabilities.minMemoryGiB
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 1 || !has(self.implementations[1].maxMemoryGiB) || self.implementations[1].maxMemoryGiB >= self.capabilities.?minMemoryGiB.orValue(0)"
          - fieldPath: .implementations
            message: >-
              implementations[1].interconnect is ruled out by capabilities.interconnect or
              highSpeedCollective
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 1 || !has(self.implementations[1].interconnect) || (!has(self.capabilities.interconnect) || self.implementations[1].interconnect in self.capabilities.interconnect) && !(self.capabilities.?highSpeedCollective.orValue(false) && self.implementations[1].interconnect in ['pcie', 'none'])"
          - fieldPath: .implementations
            message: implementations[2].maxMemoryGiB is below capabilities.minMemoryGiB
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 2 || !has(self.implementations[2].maxMemoryGiB) || self.implementations[2].maxMemoryGiB >= self.capabilities.?minMemoryGiB.orValue(0)"
          - fieldPath: .implementations
            message: >-
              implementations[2].interconnect is ruled out by capabilities.interconnect or
              highSpeedCollective
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 2 || !has(self.implementations[2].interconnect) || (!has(self.capabilities.interconnect) || self.implementations[2].interconnect in self.capabilities.interconnect) && !(self.capabilities.?highSpeedCollective.orValue(false) && self.implementations[2].interconnect in ['pcie', 'none'])"
          - fieldPath: .implementations
            message: implementations[3].maxMemoryGiB is below capabilities.minMemoryGiB
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 3 || !has(self.implementations[3].maxMemoryGiB) || self.implementations[3].maxMemoryGiB >= self.capabilities.?minMemoryGiB.orValue(0)"
          - fieldPath: .implementations
            message: >-
              implementations[3].interconnect is ruled out by capabilities.interconnect or
              highSpeedCollective
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 3 || !has(self.implementations[3].interconnect) || (!has(self.capabilities.interconnect) || self.implementations[3].interconnect in self.capabilities.interconnect) && !(self.capabilities.?highSpeedCollective.orValue(false) && self.implementations[3].interconnect in ['pcie', 'none'])"
          - fieldPath: .implementations
            message: implementations[4].maxMemoryGiB is below capabilities.minMemoryGiB
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 4 || !has(self.implementations[4].maxMemoryGiB) || self.implementations[4].maxMemoryGiB >= self.capabilities.?minMemoryGiB.orValue(0)"
          - fieldPath: .implementations
            message: >-
              implementations[4].interconnect is ruled out by capabilities.interconnect or
              highSpeedCollective
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 4 || !has(self.implementations[4].interconnect) || (!has(self.capabilities.interconnect) || self.implementations[4].interconnect in self.capabilities.interconnect) && !(self.capabilities.?highSpeedCollective.orValue(false) && self.implementations[4].interconnect in ['pcie', 'none'])"
          - fieldPath: .implementations
            message: implementations[5].maxMemoryGiB is below capabilities.minMemoryGiB
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 5 || !has(self.implementations[5].maxMemoryGiB) || self.implementations[5].maxMemoryGiB >= self.capabilities.?minMemoryGiB.orValue(0)"
          - fieldPath: .implementations
            message: >-
              implementations[5].interconnect is ruled out by capabilities.interconnect or
              highSpeedCollective
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 5 || !has(self.implementations[5].interconnect) || (!has(self.capabilities.interconnect) || self.implementations[5].interconnect in self.capabilities.interconnect) && !(self.capabilities.?highSpeedCollective.orValue(false) && self.implementations[5].interconnect in ['pcie', 'none'])"
          - fieldPath: .implementations
            message: implementations[6].maxMemoryGiB is below capabilities.minMemoryGiB
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 6 || !has(self.implementations[6].maxMemoryGiB) || self.implementations[6].maxMemoryGiB >= self.capabilities.?minMemoryGiB.orValue(0)"
          - fieldPath: .implementations
            message: >-
              implementations[6].interconnect is ruled out by capabilities.interconnect or
              highSpeedCollective
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 6 || !has(self.implementations[6].interconnect) || (!has(self.capabilities.interconnect) || self.implementations[6].interconnect in self.capabilities.interconnect) && !(self.capabilities.?highSpeedCollective.orValue(false) && self.implementations[6].interconnect in ['pcie', 'none'])"
          - fieldPath: .implementations
            message: implementations[7].maxMemoryGiB is below capabilities.minMemoryGiB
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 7 || !has(self.implementations[7].maxMemoryGiB) || self.implementations[7].maxMemoryGiB >= self.capabilities.?minMemoryGiB.orValue(0)"
          - fieldPath: .implementations
            message: >-
              implementations[7].interconnect is ruled out by capabilities.interconnect or
              highSpeedCollective
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 7 || !has(self.implementations[7].interconnect) || (!has(self.capabilities.interconnect) || self.implementations[7].interconnect in self.capabilities.interconnect) && !(self.capabilities.?highSpeedCollective.orValue(false) && self.implementations[7].interconnect in ['pcie', 'none'])"
          - fieldPath: .implementations
            message: implementations[8].maxMemoryGiB is below capabilities.minMemoryGiB
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 8 || !has(self.implementations[8].maxMemoryGiB) || self.implementations[8].maxMemoryGiB >= self.capabilities.?minMemoryGiB.orValue(0)"
          - fieldPath: .implementations
            message: >-
              implementations[8].interconnect is ruled out by capabilities.interconnect or
              highSpeedCollective
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 8 || !has(self.implementations[8].interconnect) || (!has(self.capabilities.interconnect) || self.implementations[8].interconnect in self.capabilities.interconnect) && !(self.capabilities.?highSpeedCollective.orValue(false) && self.implementations[8].interconnect in ['pcie', 'none'])"
          - fieldPath: .implementations
            message: implementations[9].maxMemoryGiB is below capabilities.minMemoryGiB
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 9 || !has(self.implementations[9].maxMemoryGiB) || self.implementations[9].maxMemoryGiB >= self.capabilities.?minMemoryGiB.orValue(0)"
          - fieldPath: .implementations
            message: >-
              implementations[9].interconnect is ruled out by capabilities.interconnect or
              highSpeedCollective
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 9 || !has(self.implementations[9].interconnect) || (!has(self.capabilities.interconnect) || self.implementations[9].interconnect in self.capabilities.interconnect) && !(self.capabilities.?highSpeedCollective.orValue(false) && self.implementations[9].interconnect in ['pcie', 'none'])"
          - fieldPath: .implementations
            message: implementations[10].maxMemoryGiB is below capabilities.minMemoryGiB
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 10 || !has(self.implementations[10].maxMemoryGiB) || self.implementations[10].maxMemoryGiB >= self.capabilities.?minMemoryGiB.orValue(0)"
          - fieldPath: .implementations
            message: >-
              implementations[10].interconnect is ruled out by capabilities.interconnect or
              highSpeedCollective
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 10 || !has(self.implementations[10].interconnect) || (!has(self.capabilities.interconnect) || self.implementations[10].interconnect in self.capabilities.interconnect) && !(self.capabilities.?highSpeedCollective.orValue(false) && self.implementations[10].interconnect in ['pcie', 'none'])"
          - fieldPath: .implementations
            message: implementations[11].maxMemoryGiB is below capabilities.minMemoryGiB
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 11 || !has(self.implementations[11].maxMemoryGiB) || self.implementations[11].maxMemoryGiB >= self.capabilities.?minMemoryGiB.orValue(0)"
          - fieldPath: .implementations
            message: >-
              implementations[11].interconnect is ruled out by capabilities.interconnect or
              highSpeedCollective
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 11 || !has(self.implementations[11].interconnect) || (!has(self.capabilities.interconnect) || self.implementations[11].interconnect in self.capabilities.interconnect) && !(self.capabilities.?highSpeedCollective.orValue(false) && self.implementations[11].interconnect in ['pcie', 'none'])"
          - fieldPath: .implementations
            message: implementations[12].maxMemoryGiB is below capabilities.minMemoryGiB
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 12 || !has(self.implementations[12].maxMemoryGiB) || self.implementations[12].maxMemoryGiB >= self.capabilities.?minMemoryGiB.orValue(0)"
          - fieldPath: .implementations
            message: >-
              implementations[12].interconnect is ruled out by capabilities.interconnect or
              highSpeedCollective
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 12 || !has(self.implementations[12].interconnect) || (!has(self.capabilities.interconnect) || self.implementations[12].interconnect in self.capabilities.interconnect) && !(self.capabilities.?highSpeedCollective.orValue(false) && self.implementations[12].interconnect in ['pcie', 'none'])"
          - fieldPath: .implementations
            message: implementations[13].maxMemoryGiB is below capabilities.minMemoryGiB
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 13 || !has(self.implementations[13].maxMemoryGiB) || self.implementations[13].maxMemoryGiB >= self.capabilities.?minMemoryGiB.orValue(0)"
          - fieldPath: .implementations
            message: >-
              implementations[13].interconnect is ruled out by capabilities.interconnect or
              highSpeedCollective
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 13 || !has(self.implementations[13].interconnect) || (!has(self.capabilities.interconnect) || self.implementations[13].interconnect in self.capabilities.interconnect) && !(self.capabilities.?highSpeedCollective.orValue(false) && self.implementations[13].interconnect in ['pcie', 'none'])"
          - fieldPath: .implementations
            message: implementations[14].maxMemoryGiB is below capabilities.minMemoryGiB
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 14 || !has(self.implementations[14].maxMemoryGiB) || self.implementations[14].maxMemoryGiB >= self.capabilities.?minMemoryGiB.orValue(0)"
          - fieldPath: .implementations
            message: >-
              implementations[14].interconnect is ruled out by capabilities.interconnect or
              highSpeedCollective
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 14 || !has(self.implementations[14].interconnect) || (!has(self.capabilities.interconnect) || self.implementations[14].interconnect in self.capabilities.interconnect) && !(self.capabilities.?highSpeedCollective.orValue(false) && self.implementations[14].interconnect in ['pcie', 'none'])"
          - fieldPath: .implementations
            message: implementations[15].maxMemoryGiB is below capabilities.minMemoryGiB
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 15 || !has(self.implementations[15].maxMemoryGiB) || self.implementations[15].maxMemoryGiB >= self.capabilities.?minMemoryGiB.orValue(0)"
          - fieldPath: .implementations
            message: >-
              implementations[15].interconnect is ruled out by capabilities.interconnect or
              highSpeedCollective
            rule: "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= 15 || !has(self.implementations[15].interconnect) || (!has(self.capabilities.interconnect) || self.implementations[15].interconnect in self.capabilities.interconnect) && !(self.capabilities.?highSpeedCollective.orValue(false) && self.implementations[15].interconnect in ['pcie', 'none'])"
        status:
          description: >-
            What the controller last found. The counts are of the devices of validated
            implementations.
          properties:
            conditions:
              description: Whether the class is ready for use, and if it is not, why.
              items:
                properties:
                  lastTransitionTime:
                    format: date-time
                    type: string
                  message:
                    type: string
                  observedGeneration:
                    type: integer
                  reason:
                    type: string
                  status:
                    type: string
                  type:
                    type: string
                required:
                - type
                type: object
              type: array
              x-kubernetes-list-map-keys:
              - type
              x-kubernetes-list-type: map
            free:
              description: How many of the matching devices are neither allocated nor tainted.
              type: integer
            implementations:
              description: The devices of each implementation, whatever its stage.
              items:
                description: The devices of one implementation.
                properties:
                  free:
                    description: How many of the matching devices are neither allocated nor tainted.
                    type: integer
                  matching:
                    description: How many published devices match.
                    type: integer
                  name:
                    description: The implementation's name.
                    type: string
                  stage:
                    description: The implementation's stage.
                    type: string
                type: object
              type: array
            matching:
              description: How many published devices match.
              type: integer
            observedGeneration:
              description: The generation of the spec that this status describes.
              type: integer
            runtimes:
              description: The runtimes of those devices, in alphabetical order.
              items:
                type: string
              type: array
          type: object
      required:
      - spec
      type: object
  served: true
  storage: true
  subresources:
    status: {}
