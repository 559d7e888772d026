{{- if and (.Values.controller).enabled (include "polydra.resourceApi" .) }}
# Roles for people. The chart binds none of them.
#
# For a RoleBinding in each of a tenant's namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: polydra-tenant
  labels: {{- include "polydra.labels" . | nindent 4 }}
rules:
  # Not the claims' status: whoever writes that allocates devices, past every class.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [resourcequotas, events]
    verbs: [get, list, watch]
---
# For a ClusterRoleBinding: what `polydra claim` reads. AcceleratorNodes are left out, since they
# name every tenant's pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: polydra-viewer
  labels: {{- include "polydra.labels" . | nindent 4 }}
rules:
  - apiGroups: [polydra.dev]
    resources: [acceleratorclasses]
    verbs: [get, list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices]
    verbs: [get, list, watch]
---
# For a ClusterRoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: polydra-admin
  labels: {{- include "polydra.labels" . | nindent 4 }}
rules:
  - apiGroups: [polydra.dev]
    resources: [acceleratorclasses, acceptanceruns]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [polydra.dev]
    resources: [acceleratornodes]
    verbs: [get, list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [get, list, watch, create, update, patch, delete]
  # Agents write slices, and write a deleted one again.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [get, list, watch, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [get, list, watch, create, update, patch, delete]
{{- end }}
