{{- /* Not empty if the controller and all that belongs to it are installed. */}}
{{- define "polydra.hasController" -}}
{{ if (.Values.controller).enabled }}{{ include "polydra.resourceApi" . }}{{ end }}
{{- end }}

{{- /* Not empty if the controller is to make the telemetry token. */}}
{{- define "polydra.makesToken" -}}
{{ if eq ((.Values.metrics).token | default "generated") "generated" }}true{{ end }}
{{- end }}

{{- /* Not empty if the chart installs a DeviceClass for each extended resource. */}}
{{- define "polydra.hasExtendedClasses" -}}
{{- $classes := .Values.deviceClasses -}}
{{ if and $classes.install (dig "extendedResources" true $classes) (eq (include "polydra.resourceApi" .) "resource.k8s.io/v1") }}true{{ end }}
{{- end }}

{{- /*
Whether a request only gives one of the chart's DeviceClasses the resource that it was made for, takes that
away, or touches a class that has a resource, in CEL.
*/}}
{{- define "polydra.onlyNamesResource" -}}
{{- $annotations := include "polydra.changedKeys" (list "dyn(oldObject).metadata.?annotations.orValue({})" "dyn(object).metadata.?annotations.orValue({})") -}}
request.operation == "UPDATE" &&
{{ include "polydra.changedKeys" (list "dyn(oldObject.metadata)" "dyn(object.metadata)") }}.all(key, key in ["annotations", "generation", "managedFields"]) &&
{{ $annotations }}.all(key, key in ["polydra.dev/yielding", "polydra.dev/touched"]) &&
(oldObject.metadata.name.endsWith(".polydra.dev") || has(dyn(oldObject.spec).extendedResourceName)) &&
{{ include "polydra.changedKeys" (list "dyn(oldObject.spec)" "dyn(object.spec)") }}.all(key,
key == "extendedResourceName" && oldObject.metadata.name.endsWith(".polydra.dev") && (!(key in dyn(object.spec)) ||
dyn(object.spec)[key] == oldObject.metadata.?annotations[?"polydra.dev/extended-resource"].orValue("")))
{{- end }}

{{- /* The validations of a policy on the one Secret that the controller may write. */}}
{{- define "polydra.onlyMakesToken" -}}
- expression: >-
    {{ include "polydra.changedKeys" (list "dyn(oldObject)" "dyn(object)") }}.all(key, key in ["metadata", "data"]) &&
    {{ include "polydra.changedKeys" (list "dyn(oldObject.metadata)" "dyn(object.metadata)") }}.all(key, key == "managedFields") &&
    {{ include "polydra.changedKeys" (list "dyn(oldObject).?data.orValue({})" "dyn(object).?data.orValue({})") }}.all(key,
    key == "copy" || key == "token" && size(dyn(oldObject).?data.?token.orValue("")) == 0)
  message: the controller may give the Secret a token, but not change one
{{- end }}

{{- define "polydra.controllerSelector" -}}
app.kubernetes.io/name: polydra
app.kubernetes.io/component: controller
{{- end }}
