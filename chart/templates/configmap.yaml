apiVersion: v1
kind: ConfigMap
metadata:
  name: polydra-node
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "polydra.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- include "polydra.nodeConfig" . | nindent 4 }}
