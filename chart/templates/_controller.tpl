{{- /* Not empty if the chart installs the controller and its related objects. */}}
{{- define "polydra.hasController" -}}
{{ if (.Values.controller).enabled }}{{ include "polydra.resourceApi" . }}{{ end }}
{{- end }}

{{- /* Not empty if the controller should generate the telemetry token. */}}
{{- define "polydra.makesToken" -}}
{{ if eq ((.Values.metrics).token | default "generated") "generated" }}true{{ end }}
{{- end }}

{{- /* Not empty if the chart installs a DeviceClass for each extended resource. */}}
{{- define "polydra.hasExtendedClasses" -}}
{{- $classes := .Values.deviceClasses -}}
{{ if and $classes.install (dig "extendedResources" true $classes) (eq (include "polydra.resourceApi" .) "resource.k8s.io/v1") }}true{{ end }}
{{- end }}

{{- /*
A CEL expression that is true if an update does no more than this: it sets the extendedResourceName of one of the
chart's DeviceClasses to the resource that the class was made for, removes that name, or changes the controller's
annotations on such a class or on any class that has an extendedResourceName.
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

{{- /* Whether an update is of a pod whose only scheduling gate is ours, in CEL. */}}
{{- define "polydra.waitsForPlacement" -}}
oldObject.spec.?schedulingGates.orValue([]).map(gate, gate.name) == ["polydra.dev/placement"]
{{- end }}
