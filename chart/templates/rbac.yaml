apiVersion: v1
kind: ServiceAccount
metadata:
  name: polydra-node
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "polydra.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: polydra-node
  labels: {{- include "polydra.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  # RBAC cannot narrow these to one node. The admission policy does.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: polydra-node
  labels: {{- include "polydra.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: polydra-node}
subjects:
  - {kind: ServiceAccount, name: polydra-node, namespace: {{ .Release.Namespace | quote }}}
