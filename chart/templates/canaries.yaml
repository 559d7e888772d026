{{- /* The classes remain when the controller is turned off, so access to their canaries must stay restricted. */}}
{{- if include "polydra.resourceApi" . }}
{{- $implementation := "[^.]+[.]impl[.][^.]+$" }}
{{- /* The requests of a claim or of a claim template, in any API version. */}}
{{- $requests := "object.spec.?spec.orValue(object.spec).?devices.?requests.orValue([])" }}
{{- $names := printf "([r.?exactly.orValue(r)] + r.?firstAvailable.orValue([])).map(s, s.?deviceClassName.orValue('')).filter(name, name.matches('^%s'))" $implementation }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: polydra-canaries
  labels: {{- include "polydra.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [CREATE], resources: [resourceclaims, resourceclaimtemplates], scope: "*"}
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [UPDATE], resources: [resourceclaims/status], scope: "*"}
  # As installed, this policy refuses every CLASS.impl.NAME. The controller adds the match condition not-granted, which
  # exempts the namespaces that may use each implementation.
  matchConditions:
    # Allocation is checked too, because a claim may have been created before its implementation was demoted. A claim
    # that is already allocated keeps its devices.
    - name: creates-or-allocates
      expression: request.operation == "CREATE" || object.?status.?allocation.hasValue() && !oldObject.?status.?allocation.hasValue()
    - name: names-an-implementation
      expression: {{ printf "%s.exists(r, size(%s) > 0)" $requests $names | quote }}
  validations:
    - expression: "false"
      reason: Forbidden
      messageExpression: >-
        'namespace ' + request.namespace + ' may not use ' +
        {{ $requests }}.map(r, {{ $names }}.join(' or ')).filter(text, text != '').join(' or ') +
        ': an implementation must be validated, or be a canary that lists the namespace'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: polydra-canaries
  labels: {{- include "polydra.labels" . | nindent 4 }}
spec:
  policyName: polydra-canaries
  validationActions: [Deny]
  # The controller can edit the policy, but this binding keeps the policy to these resources.
  matchResources:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [CREATE], resources: [resourceclaims, resourceclaimtemplates], scope: "*"}
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [UPDATE], resources: [resourceclaims/status], scope: "*"}
---
# A pod can also request a DeviceClass as an implicit extended resource. The policy polydra-canaries would refuse the
# claim that the scheduler creates for it, but the pod would just never start. This policy refuses the pod.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: polydra-implicit-resources
  labels: {{- include "polydra.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: "*"}
  matchConditions:
    - name: names-an-implementation
      expression: >-
        ![dyn(object).spec.containers, dyn(object).spec.?initContainers.orValue([])].all(some, some.all(container,
        [container.?resources.?limits.orValue({}), container.?resources.?requests.orValue({})].all(amounts, amounts.all(name,
        !name.startsWith('deviceclass.resource.kubernetes.io/') || !name.matches('/{{ $implementation }}')))))
  validations:
    - expression: "false"
      reason: Forbidden
      message: ask for CLASS.impl.NAME in a claim, not as the resource deviceclass.resource.kubernetes.io/CLASS.impl.NAME
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: polydra-implicit-resources
  labels: {{- include "polydra.labels" . | nindent 4 }}
spec:
  policyName: polydra-implicit-resources
  validationActions: [Deny]
{{- end }}
