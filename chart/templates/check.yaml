{{- /* Before an upgrade changes anything, the new image must start and accept the new flags and config. */}}
{{- $config := include "polydra.nodeConfig" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: polydra-check-config
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "polydra.labels" . | nindent 4 }}
    app.kubernetes.io/component: check-config
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-weight: "-11"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  config.yaml: |
    {{- $config | nindent 4 }}
---
{{- $pod := dict
  "automountServiceAccountToken" false
  "volumes" (list (dict "name" "config" "configMap" (dict "name" "polydra-check-config"))) }}
{{- $container := dict
  "env" (include "polydra.agentEnv" . | fromYamlArray)
  "volumeMounts" (list (dict "name" "config" "mountPath" "/etc/polydra" "readOnly" true)) }}
{{ include "polydra.hookJob" (dict "root" . "command" "check-config" "event" "pre-upgrade" "weight" -10 "pod" $pod "container" $container "input" $config) }}
