{{- if include "polydra.hasController" . }}
# The controller stores here how far it has got in writing allocation records.
apiVersion: v1
kind: ConfigMap
metadata:
  name: polydra-records
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "polydra.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: polydra-records
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "polydra.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [polydra-records], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: polydra-records
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "polydra.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: polydra-records}
subjects:
  - {kind: ServiceAccount, name: polydra-controller, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
