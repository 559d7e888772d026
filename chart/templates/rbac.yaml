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
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [list, watch]
  # The agent reads pods to learn who holds a device through a device plugin, whether a vendor's plugin runs, and which
  # pods are one job.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list]
  # The agent reads its own kubelet's metrics to learn whether the kubelet has the DRAExtendedResource gate.
  - apiGroups: [""]
    resources: [nodes/metrics]
    verbs: [get]
  # RBAC cannot restrict these permissions to one node, so the admission policies do.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if include "polydra.evicts" . }}
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
  # The agent asks whether a claim's class has hardware from several vendors, and whether it wants its pods evicted.
  - apiGroups: [polydra.dev]
    resources: [acceleratorclasses]
    verbs: [get]
  - apiGroups: [polydra.dev]
    resources: [acceleratornodes]
    verbs: [get, list, watch, create, update]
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
