{{- if and .Values.deviceClasses.install (include "polydra.resourceApi" .) }}
{{- range $path, $_ := .Files.Glob "deviceclasses/*.yaml" }}
{{- range $.Files.Get $path | splitList "\n---" }}
{{- with fromYaml . }}
{{- $_ := set . "apiVersion" (include "polydra.resourceApi" $) }}
{{- $_ := set .metadata "labels" (include "polydra.labels" $ | fromYaml) }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
