{{- /*
The controller gives each of these classes its extendedResourceName, as long as the cluster has the DRAExtendedResource
gate and no other class has that name. Until then, a class only selects the devices that count as its resource.
*/}}
{{- if include "polydra.hasExtendedClasses" . }}
{{- $shipped := regexFindAll "(?m)^[^#\\s]+" (.Files.Get "deviceclasses/extended-resources.txt") -1 }}
{{- range concat $shipped (.Values.deviceClasses.moreResources | default list) | uniq }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ printf "%s.%s.polydra.dev" (base . | lower | replace "_" "-") (dir .) }}
  labels: {{- include "polydra.labels" $ | nindent 4 }}
  annotations:
    polydra.dev/extended-resource: {{ . }}
spec:
  selectors:
    - cel:
        {{- /* After a failed upgrade, an older agent may still run, and it may publish only resourceName. */}}
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].?extendedResourceName.orValue(device.attributes["polydra.dev"].?resourceName.orValue("")) == {{ quote . }}
{{- end }}
{{- end }}
