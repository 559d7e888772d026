{{- define "polydra.devicePluginDir" -}}
{{ .Values.devicePluginDir | default "/var/lib/kubelet/device-plugins" | clean }}
{{- end }}

{{- /* An upgrade with --reuse-values from a release without this value must not drop the priority. */}}
{{- define "polydra.agentPriority" -}}
{{ ternary .Values.priorityClassName "system-node-critical" (hasKey .Values "priorityClassName") }}
{{- end }}

{{- /* The agent's variables, as a container's env. The Job that checks an upgrade gets the same variables. */}}
{{- define "polydra.agentEnv" -}}
{{- /* Without these settings, glibc keeps memory for each thread, and never returns what a burst of claims used. */}}
{{- $defaults := dict "GLIBC_TUNABLES" "glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0:glibc.malloc.trim_threshold=131072:glibc.malloc.top_pad=0" }}
{{- $own := dict
  "POLYDRA_CONFIG" "/etc/polydra/config.yaml"
  "POLYDRA_KUBELET_DIR" (clean .Values.kubeletDir)
  "POLYDRA_STARTUP_TAINT" (include "polydra.startupTaint" .)
  "POLYDRA_DEVICE_PLUGIN_DIR" (include "polydra.devicePluginDir" .)
  "POLYDRA_CDI_DIR" .Values.cdiDir
  "POLYDRA_HOST_ROOT" (printf "/host/%s" .Values.hostRoot | clean)
  "POLYDRA_CDI_HOST_ROOT" .Values.hostRoot
  "POLYDRA_HTTP_ADDRESS" (printf ":%s" (include "polydra.agentPort" .)) }}
{{- $own = merge $own (.Files.Get "families.yaml" | fromYaml).guardEnv }}
{{- if ne (.Values.mode | default "auto") "auto" }}{{ $_ := set $own "POLYDRA_MODE" .Values.mode }}{{ end }}
{{- if include "polydra.hasToken" . }}{{ $_ := set $own "POLYDRA_TOKEN_FILE" "/etc/polydra-telemetry/token" }}{{ end }}
{{- $usage := .Values.usage | default dict }}
{{- $utilization := dig "usefulUtilization" 0.1 $usage | float64 }}
{{- if ne $utilization 0.1 }}{{ $_ := set $own "POLYDRA_USEFUL_UTILIZATION" $utilization }}{{ end }}
{{- $window := dig "usefulWindowSeconds" 300 $usage | int }}
{{- if ne $window 300 }}{{ $_ := set $own "POLYDRA_USEFUL_WINDOW" $window }}{{ end }}
{{- if not (include "polydra.evicts" .) }}{{ $_ := set $own "POLYDRA_UPGRADE_EVICT" "false" }}{{ end }}
{{- if (.Values.driverUpgrade).force }}{{ $_ := set $own "POLYDRA_UPGRADE_FORCE" "true" }}{{ end }}
{{- if (.Values.driverUpgrade).deleteEmptyDir }}{{ $_ := set $own "POLYDRA_UPGRADE_DELETE_EMPTY_DIR" "true" }}{{ end }}
{{- range $name, $_ := .Values.env }}
{{- if or (hasKey $own $name) (has $name (list "POLYDRA_NODE_NAME" "POLYDRA_POD_NAME")) }}
{{- fail (printf "env.%s: the chart sets this variable itself, from its other values" $name) }}
{{- end }}
{{- end -}}
- name: POLYDRA_NODE_NAME
  valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}
- name: POLYDRA_POD_NAME
  valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}
{{- range $name, $value := merge $own (.Values.env | default dict) $defaults }}
- name: {{ $name | quote }}
  value: {{ include "polydra.literal" $value }}
{{- end }}
{{- end }}

{{- /* The agent's config file. */}}
{{- define "polydra.nodeConfig" -}}
# From the chart value nodeConfig.
{{- range .Values.nodeConfig }}
---
{{ merge (dict "apiVersion" "polydra.dev/v1beta1" "kind" "NodeConfig") . | toYaml }}
{{- end }}
{{- end }}
