{{- if include "polydra.isOpenShift" . }}
# Only the agent and the supervisor need this binding. The other pods fit the restricted-v2 SCC, which every account
# may use.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: polydra-node-scc
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "polydra.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:privileged"}
subjects:
  - {kind: ServiceAccount, name: polydra-node, namespace: {{ .Release.Namespace | quote }}}
  - {kind: ServiceAccount, name: polydra-services, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
