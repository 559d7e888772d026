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
  # The policies in controller-policies.yaml restrict each write further.
  - {apiGroups: [polydra.dev], resources: [acceleratorclasses], verbs: [list, watch]}
  - {apiGroups: [polydra.dev], resources: [acceleratorclasses/status], verbs: [patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, resourceclaims], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list, watch, create, update, patch, delete]}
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
  {{- if include "polydra.makesToken" . }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [polydra-telemetry], verbs: [list, watch, patch]}
  {{- end }}
  # The controller tests the canary policy by creating a template in a dry run.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ toJson $local }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: polydra-controller}
subjects: {{ toJson $subjects }}
---
# The chart creates the controller's Lease, so that an uninstall removes it.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {{ toJson $local }}
{{- end }}
