{{- if include "polydra.hasController" . }}
{{- $global := dict "name" "polydra-controller" "labels" (include "polydra.labels" . | fromYaml) }}
{{- $local := merge (dict "namespace" .Release.Namespace) $global }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" "polydra-controller" "namespace" .Release.Namespace) }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $local }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ toJson $global }}
rules:
  - {apiGroups: [polydra.dev], resources: [acceleratorclasses], verbs: [list, watch, create]}
  - {apiGroups: [polydra.dev], resources: [acceleratorclasses/status], verbs: [patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, resourceclaims], verbs: [list, watch]}
  # The policy below narrows this to the generated ones.
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list, watch, create, update, delete]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies]
    resourceNames: [polydra-canaries]
    verbs: [list, watch, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicybindings]
    resourceNames: [polydra-canaries]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ toJson $global }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: polydra-controller}
subjects: {{ toJson $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ toJson $local }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [polydra-controller], verbs: [get, update]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [polydra-classes], verbs: [list, watch, patch]}
  # For the dry run that tests the canary policy.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ toJson $local }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: polydra-controller}
subjects: {{ toJson $subjects }}
---
# Here so that an uninstall removes it.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {{ toJson $local }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{ merge (dict "name" "polydra-controller-classes") $global | toJson }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [deviceclasses]}
  matchConditions:
    - name: is-the-controller
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:polydra-controller"
  validations:
    - expression: >-
        [dyn(object), dyn(oldObject)].all(class, class == null ||
        class.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == "AcceleratorClass"))
      message: the controller may change only the DeviceClasses that an AcceleratorClass owns
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{ merge (dict "name" "polydra-controller-classes") $global | toJson }}
spec:
  policyName: polydra-controller-classes
  validationActions: [Deny]
{{- end }}
