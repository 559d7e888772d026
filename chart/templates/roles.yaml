{{- if and (.Values.controller).enabled (include "polydra.resourceApi" .) }}
# These roles are for people. The chart binds none of them.
#
# Bind this role with a RoleBinding in each of a tenant's namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: polydra-tenant
  labels: {{- include "polydra.labels" . | nindent 4 }}
rules:
  # This leaves out the claims' status, because whoever can write it can allocate any device, regardless of classes.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [resourcequotas, events]
    verbs: [get, list, watch]
---
# Bind this role with a ClusterRoleBinding. It covers what `polydra claim` reads. It leaves out AcceleratorNodes,
# because they name every tenant's pods.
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
# Bind this role with a ClusterRoleBinding. It covers what `polydra devices`, `usage`, `topology` and `explain` read, in
# every namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: polydra-fleet-viewer
  labels: {{- include "polydra.labels" . | nindent 4 }}
rules:
  - apiGroups: [polydra.dev]
    resources: [acceleratorclasses, acceleratornodes, acceptanceruns]
    verbs: [get, list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events, nodes, pods, resourcequotas]
    verbs: [get, list, watch]
---
# Bind this role with a ClusterRoleBinding.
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
  # Only agents need to write slices. If someone deletes a slice, its agent writes it again.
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
