{{- define "polydra.monitoringMetadata" -}}
name: {{ .name }}
namespace: {{ .root.Release.Namespace | quote }}
labels: {{ merge (include "polydra.labels" .root | fromYaml) (.values.labels | default dict) | toJson }}
{{- end }}

{{- $monitor := (.Values.metrics).podMonitor }}
{{- if ($monitor).enabled }}
{{- range $component := list "node" (include "polydra.hasController" . | empty | ternary "" "controller") | compact }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "polydra.monitoringMetadata" (dict "root" $ "name" (print "polydra-" $component) "values" $monitor) | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: polydra, app.kubernetes.io/component: {{ $component }}}
  podMetricsEndpoints:
    - port: http
      interval: {{ $monitor.interval | default "30s" }}
      # The namespace and pod labels of a series name the device's holder, and must not be replaced with the agent's.
      honorLabels: true
      {{- if and (eq $component "node") (include "polydra.hasToken" $) }}
      authorization:
        credentials: {name: polydra-telemetry, key: token}
      {{- end }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: polydra-{{ $component }}}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
        - {action: labeldrop, regex: namespace|pod|container}
{{- end }}
{{- end }}

{{- with (.Values.metrics).rules }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "polydra.monitoringMetadata" (dict "root" $ "name" "polydra" "values" .) | nindent 2 }}
spec: {{- $.Files.Get "monitoring/rules.yaml" | nindent 2 }}
{{- end }}
{{- end }}

{{- with (.Values.metrics).dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "polydra.monitoringMetadata" (dict "root" $ "name" "polydra-dashboard" "values" .) | nindent 2 }}
data:
  polydra.json: {{ $.Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
{{- end }}
