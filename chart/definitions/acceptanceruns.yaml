# Generated from driver/api by: UPDATE_CRDS=1 cargo test --test crds
group: polydra.dev
names:
  kind: AcceptanceRun
  plural: acceptanceruns
  singular: acceptancerun
scope: Cluster
versions:
- additionalPrinterColumns:
  - jsonPath: .spec.class
    name: Class
    type: string
  - jsonPath: .spec.implementation
    name: Implementation
    type: string
  - jsonPath: .spec.count
    name: Count
    type: integer
  - jsonPath: .spec.result
    name: Result
    type: string
  - jsonPath: .spec.startedAt
    name: Age
    type: date
  - jsonPath: .spec.message
    name: Message
    priority: 1
    type: string
  name: v1beta1
  schema:
    openAPIV3Schema:
      description: One run of an admin's Job on one implementation of an AcceleratorClass.
      properties:
        spec:
          description: >-
            The conditions and the result of the run. It cannot be changed once it is
            stored.
          properties:
            baseline:
              description: The name of the AcceptanceRun that the figures were compared with.
              type: string
            class:
              description: The name of the AcceleratorClass.
              type: string
            count:
              description: The number of devices for each pod.
              maximum: 32.0
              minimum: 1.0
              type: integer
            figures:
              additionalProperties:
                type: number
              description: The measurements that the Job reported, by name.
              type: object
            figuresRefused:
              description: >-
                The Job succeeded on the right devices, and only the judgement of its figures
                kept the run from passing. Other bounds or another baseline can still let it pass.
              type: boolean
            implementation:
              description: The name of the implementation that the Job ran on.
              type: string
            message:
              description: Why the run did not pass.
              type: string
            pricePerHour:
              description: The implementation's pricePerHour at the time of the run, if it had one.
              type: number
            records:
              description: The allocation record of each pod.
              items:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              type: array
            result:
              description: >-
                The result by the class's bounds at the time of the run. Incomplete means that
                the Job succeeded, but its hardware or its figures are not known, or could not be
                judged.
              enum:
              - Passed
              - Failed
              - Incomplete
              type: string
            seconds:
              description: How long the slowest pod's container ran.
              type: integer
            settings:
              additionalProperties:
                type: string
              description: What the Job was told to do. Two runs are compared only if their settings agree.
              type: object
            stage:
              description: The implementation's stage at the time of the run.
              enum:
              - canary
              - validated
              - retired
              type: string
            startedAt:
              description: When the run started, to the second.
              format: date-time
              type: string
          required:
          - class
          - count
          - implementation
          - result
          - settings
          - startedAt
          type: object
          x-kubernetes-validations:
          - message: a result cannot be changed
            rule: self == oldSelf
      required:
      - spec
      type: object
  served: true
  storage: true
