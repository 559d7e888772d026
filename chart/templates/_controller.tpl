{{- /* Not empty if the controller and all that belongs to it are installed. */}}
{{- define "polydra.hasController" -}}
{{ if (.Values.controller).enabled }}{{ include "polydra.resourceApi" . }}{{ end }}
{{- end }}

{{- define "polydra.controllerSelector" -}}
app.kubernetes.io/name: polydra
app.kubernetes.io/component: controller
{{- end }}

{{- /* A version of up to three numbers as one number, in CEL. */}}
{{- define "polydra.versionNumber" -}}
{{- $parts := printf "(%s + '.0.0').split('.', 4)" . -}}
((int({{ $parts }}[0]) * 1000000 + int({{ $parts }}[1])) * 1000000 + int({{ $parts }}[2]))
{{- end }}

{{- /* Whether the implementation a matches every device that b does, in CEL. */}}
{{- define "polydra.covers" -}}
{{- $a := .a }}{{ $b := .b }}
{{- range list "vendor" "kind" "model" "architecture" "runtime" "interconnect" "stack" -}}
(!has({{ $a }}.{{ . }}) || has({{ $b }}.{{ . }}) && {{ $a }}.{{ . }} == {{ $b }}.{{ . }}) && {{ end }}
{{- range $field, $order := dict "minMemoryGiB" "<=" "maxMemoryGiB" ">=" -}}
(!has({{ $a }}.{{ $field }}) || has({{ $b }}.{{ $field }}) && {{ $a }}.{{ $field }} {{ $order }} {{ $b }}.{{ $field }}) && {{ end -}}
(!has({{ $a }}.driverVersion) || has({{ $b }}.driverVersion)
{{- range $field, $order := dict "driverVersion.min" "<=" "driverVersion.below" ">=" }} && (!has({{ $a }}.{{ $field }}) || has({{ $b }}.{{ $field }}) &&
{{- include "polydra.versionNumber" (printf "%s.%s" $a $field) }} {{ $order }} {{ include "polydra.versionNumber" (printf "%s.%s" $b $field) }})
{{- end }})
{{- end }}
