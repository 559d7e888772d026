{{- /* The classes outlive a controller that is turned off, so their canaries must stay fenced. */}}
{{- if include "polydra.resourceApi" . }}
{{- $implementation := "[^.]+[.]impl[.][^.]+$" }}
{{- /* Of a claim or a template, in any API version. */}}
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
  # As it stands, this refuses every CLASS.impl.NAME. The controller adds the condition not-granted.
  matchConditions:
    # A claim may have been made before a demotion. One that has its devices keeps them.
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
  # The controller can edit the policy, but cannot make it reach further than this.
  matchResources:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [CREATE], resources: [resourceclaims, resourceclaimtemplates], scope: "*"}
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [UPDATE], resources: [resourceclaims/status], scope: "*"}
---
# The scheduler's claim for such a pod would meet the policy above, but only as a pod that never starts.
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
  validations:
    - expression: >-
        [dyn(object).spec.containers, dyn(object).spec.?initContainers.orValue([])].all(some, some.all(container,
        [container.?resources.?limits.orValue({}), container.?resources.?requests.orValue({})].all(amounts, amounts.all(name,
        !name.startsWith('deviceclass.resource.kubernetes.io/') || !name.matches('/{{ $implementation }}')))))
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
