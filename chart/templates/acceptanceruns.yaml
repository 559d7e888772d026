{{- if include "polydra.resourceApi" . }}
# The results of `polydra accept`. They are cluster-scoped, so that they outlive the namespace of a
# trial and its users cannot write them.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: acceptanceruns.polydra.dev
  labels: {{- include "polydra.labels" . | nindent 4 }}
  annotations: {{- include "polydra.keep" . | nindent 4 }}
spec:
  group: polydra.dev
  scope: Cluster
  names: {kind: AcceptanceRun, plural: acceptanceruns, singular: acceptancerun}
  versions:
    - name: v1beta1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Class, type: string, jsonPath: .spec.class}
        - {name: Implementation, type: string, jsonPath: .spec.implementation}
        - {name: Count, type: integer, jsonPath: .spec.count}
        - {name: Result, type: string, jsonPath: .spec.result}
        - {name: Age, type: date, jsonPath: .spec.startedAt}
        - {name: Message, type: string, jsonPath: .spec.message, priority: 1}
      schema:
        openAPIV3Schema:
          type: object
          description: One run of an admin's Job on one implementation of an AcceleratorClass.
          required: [spec]
          properties:
            spec:
              type: object
              required: [class, implementation, count, result, startedAt, settings]
              x-kubernetes-validations:
                - {rule: self == oldSelf, message: a result cannot be changed}
              properties:
                class: {type: string}
                implementation: {type: string}
                stage: {type: string, enum: [canary, validated, retired]}
                count: {type: integer, minimum: 1, maximum: 32, description: Devices for each pod.}
                result: {type: string, enum: [Passed, Failed, Incomplete]}
                message: {type: string, description: Why it did not pass.}
                startedAt: {type: string, format: date-time}
                seconds: {type: integer, description: How long the slowest pod's container ran.}
                settings:
                  type: object
                  description: Runs are compared only if these agree.
                  additionalProperties: {type: string}
                figures:
                  type: object
                  description: What the Job reported.
                  additionalProperties: {type: number}
                records:
                  type: array
                  description: Each pod's allocation record.
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
{{- end }}
