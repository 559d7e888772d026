{{- if include "polydra.resourceApi" . }}
{{- $most := 16 }}
{{- $label := dict "type" "string" "maxLength" 63 "pattern" "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$" | toJson }}
{{- /* Attributes are in lower case, so a capital would be a limit that silently matches nothing. */}}
{{- $attribute := dict "type" "string" "maxLength" 64 "pattern" "^[^A-Z\\s]([^A-Z]*[^A-Z\\s])?$" | toJson }}
{{- $version := dict "type" "string" "maxLength" 20 "pattern" "^[0-9]{1,6}([.][0-9]{1,6}){0,2}$" | toJson }}
{{- $gib := "{type: integer, minimum: 1, maximum: 1048576}" }}
{{- $link := "{type: string, maxLength: 16, enum: [nvlink, xgmi, xelink, roce, ici, neuronlink, pcie, none]}" }}
{{- $quantity := dict "x-kubernetes-int-or-string" true "minimum" 0 "maxLength" 20 "pattern" "^[0-9]+([.][0-9]+)?([mkMGTP]|[KMGTP]i)?$" | toJson }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: acceleratorclasses.polydra.dev
  labels: {{- include "polydra.labels" . | nindent 4 }}
  annotations: {{- include "polydra.keep" . | nindent 4 }}
spec:
  group: polydra.dev
  scope: Cluster
  names:
    kind: AcceleratorClass
    plural: acceleratorclasses
    singular: acceleratorclass
    shortNames: [accclass]
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Matching, type: integer, jsonPath: .status.matching}
        - {name: Free, type: integer, jsonPath: .status.free}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.status=="False")].message'}
      schema:
        openAPIV3Schema:
          type: object
          description: What a workload needs of an accelerator, and which hardware is trusted to give it.
          required: [spec]
          properties:
            metadata:
              type: object
              properties:
                # It is a label's value, and with a dot it could be another class's DeviceClass.
                name: {{ $label }}
            spec:
              type: object
              x-kubernetes-validations:
                - rule: self.?anyImplementation.orValue(false) || has(self.implementations) && size(self.implementations) > 0
                  fieldPath: .implementations
                  reason: FieldValueRequired
                  message: "list implementations, or set anyImplementation: true"
                - rule: "!self.?anyImplementation.orValue(false) || !has(self.implementations) || size(self.implementations) == 0"
                  fieldPath: .anyImplementation
                  reason: FieldValueForbidden
                  message: it would admit what implementations leaves out; remove one of them
                {{- range $index := until $most }}
                {{- $own := printf "self.implementations[%d]" $index }}
                {{- $unless := printf "!has(self.capabilities) || !has(self.implementations) || size(self.implementations) <= %d" $index }}
                - rule: "{{ $unless }} || !has({{ $own }}.maxMemoryGiB) || {{ $own }}.maxMemoryGiB >= self.capabilities.?minMemoryGiB.orValue(0)"
                  fieldPath: .implementations
                  message: implementations[{{ $index }}].maxMemoryGiB is below capabilities.minMemoryGiB
                - rule: >-
                    {{ $unless }} || !has({{ $own }}.interconnect) ||
                    (!has(self.capabilities.interconnect) || {{ $own }}.interconnect in self.capabilities.interconnect) &&
                    !(self.capabilities.?highSpeedCollective.orValue(false) && {{ $own }}.interconnect in ['pcie', 'none'])
                  fieldPath: .implementations
                  message: implementations[{{ $index }}].interconnect is ruled out by capabilities.interconnect or highSpeedCollective
                {{- end }}
              properties:
                anyImplementation: {type: boolean, description: Every device with the capabilities counts as validated.}
                capabilities:
                  type: object
                  description: What every device of the class has. It has all of precision, and one of interconnect.
                  x-kubernetes-validations:
                    - rule: "!self.?highSpeedCollective.orValue(false) || !has(self.interconnect) || self.interconnect.exists(link, !(link in ['pcie', 'none']))"
                      fieldPath: .interconnect
                      message: highSpeedCollective needs a link other than pcie or none
                  properties:
                    minMemoryGiB: {{ $gib }}
                    precision:
                      type: array
                      maxItems: 10
                      items: {type: string, enum: [fp64, tf32, fp16, bf16, fp8, fp8fnuz, fp6, fp4, int8, int4]}
                    highSpeedCollective: {type: boolean, description: It has an interconnect other than pcie or none.}
                    interconnect: {type: array, minItems: 1, maxItems: 8, items: {{ $link }}}
                    rdma: {type: boolean, description: An RDMA NIC is close to it.}
                    ecc: {type: boolean, description: Its memory is error-corrected.}
                    allowPartitions: {type: boolean, description: It may be a part of a device.}
                    allowShared: {type: boolean, description: Others may use it at the same time.}
                    hostPerDevice:
                      type: object
                      description: What `polydra claim` makes a pod request of its node for each device.
                      properties:
                        cpu: {{ $quantity }}
                        memory: {{ $quantity }}
                        storage: {{ $quantity }}
                implementations:
                  type: array
                  description: A device belongs to the first that matches it, whatever that one's stage.
                  maxItems: {{ $most }}
                  # A rule for each place, since a message can name an index in no other way.
                  x-kubernetes-validations:
                    {{- range $index := untilStep 1 $most 1 }}
                    {{- $earlier := printf "size(self) <= %d || !%s.exists" $index (until $index | toJson) }}
                    - rule: {{ printf "%s(i, self[i].name == self[%d].name)" $earlier $index | quote }}
                      message: implementations[{{ $index }}].name is a duplicate
                    - rule: {{ printf "%s(i, %s)" $earlier (include "polydra.covers" (dict "a" "self[i]" "b" (printf "self[%d]" $index))) | quote }}
                      message: implementations[{{ $index }}] would never apply, since an earlier one matches all its devices; put the narrower one first
                    {{- end }}
                  items:
                    type: object
                    required: [name, stage]
                    x-kubernetes-validations:
                      {{- $limits := list "vendor" "kind" "model" "architecture" "runtime" "minMemoryGiB" "maxMemoryGiB" "interconnect" "driverVersion" "stack" }}
                      - rule: has(self.{{ join ") || has(self." $limits }})
                        message: it needs at least one of {{ join ", " $limits }}
                      - rule: "!has(self.maxMemoryGiB) || self.maxMemoryGiB >= self.?minMemoryGiB.orValue(0)"
                        fieldPath: .maxMemoryGiB
                        message: it is below minMemoryGiB
                    properties:
                      name: {{ $label }}
                      stage: {type: string, enum: [canary, validated, retired]}
                      namespaces:
                        type: array
                        description: The only namespaces that may use it while it is a canary.
                        maxItems: 64
                        items: {{ $label }}
                      vendor: {{ $attribute }}
                      kind: {type: string, maxLength: 16, enum: [gpu, igpu, tpu, asic, npu, fpga, cpu]}
                      model: {{ $attribute }}
                      architecture: {{ $attribute }}
                      runtime: {{ $label }}
                      minMemoryGiB: {{ $gib }}
                      maxMemoryGiB: {{ $gib }}
                      interconnect: {{ $link }}
                      stack: {type: string, minLength: 1, maxLength: 64}
                      driverVersion:
                        type: object
                        description: Quoted versions. The range includes min and excludes below.
                        minProperties: 1
                        x-kubernetes-validations:
                          - rule: "!has(self.min) || !has(self.below) || {{ include "polydra.versionNumber" "self.min" }} < {{ include "polydra.versionNumber" "self.below" }}"
                            fieldPath: .below
                            message: it is not above min
                        properties:
                          min: {{ $version }}
                          below: {{ $version }}
            status:
              type: object
              properties:
                observedGeneration: {type: integer}
                matching: {type: integer, description: The published devices of its validated implementations.}
                free: {type: integer, description: Those of them that are neither allocated nor tainted.}
                implementations:
                  type: array
                  items:
                    type: object
                    properties:
                      name: {type: string}
                      stage: {type: string}
                      matching: {type: integer}
                      free: {type: integer}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer}
                      lastTransitionTime: {type: string, format: date-time}
{{- end }}
