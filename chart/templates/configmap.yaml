apiVersion: v1
kind: ConfigMap
metadata:
  name: polydra-node
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "polydra.labels" . | nindent 4 }}
data:
  config.yaml: |
    # From the chart value nodeConfig.
    {{- range .Values.nodeConfig }}
    ---
    {{- merge (dict "apiVersion" "polydra.dev/v1beta1" "kind" "NodeConfig") . | toYaml | nindent 4 }}
    {{- end }}
