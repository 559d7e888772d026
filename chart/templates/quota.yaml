# Some clusters, GKE among them, admit these priority classes only where a quota names them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: polydra-node
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "polydra.labels" . | nindent 4 }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
