{{- /* With its gate off the cluster drops the field, and the class does nothing until the next upgrade. */}}
{{- $classes := .Values.deviceClasses }}
{{- if and $classes.install (dig "extendedResources" true $classes) (eq (include "polydra.resourceApi" .) "resource.k8s.io/v1") }}
{{- /* Of two classes with one name the newer wins, on every node. */}}
{{- $carriers := dict }}
{{- range (lookup "resource.k8s.io/v1" "DeviceClass" "" "").items }}
{{- if .spec.extendedResourceName }}
{{- $_ := set $carriers .spec.extendedResourceName (append (get $carriers .spec.extendedResourceName | default list) .metadata.name) }}
{{- end }}
{{- end }}
{{- $shipped := regexFindAll "(?m)^[^#\\s]+" (.Files.Get "deviceclasses/extended-resources.txt") -1 }}
{{- range concat $shipped ($classes.moreResources | default list) | uniq }}
{{- $name := printf "%s.%s.polydra.dev" (base . | lower | replace "_" "-") (dir .) }}
{{- if not (without (get $carriers . | default list) $name) }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ $name }}
  labels: {{- include "polydra.labels" $ | nindent 4 }}
spec:
  extendedResourceName: {{ . }}
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].?resourceName.orValue("") == {{ quote . }}
{{- end }}
{{- end }}
{{- end }}
