{{- /*
These policies are Helm hooks too, because the chart's other policies are gone by the time that the post-delete Job
runs.
*/}}
{{- $annotations := dict "helm.sh/hook" "post-delete" "helm.sh/hook-weight" "-1" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $job := dict "root" . "account" "polydra-after-uninstall" "annotations" $annotations }}
{{ include "polydra.accountPolicy" (merge (dict "name" "polydra-after-uninstall-slices" "group" "resource.k8s.io" "resource" "resourceslices") $job) }}
  validations:
    - expression: oldObject.spec.driver == "polydra.dev"
      message: the uninstall job may delete only the slices of polydra.dev
---
{{ include "polydra.accountPolicy" (merge (dict "name" "polydra-after-uninstall-classes" "group" "resource.k8s.io" "resource" "deviceclasses") $job) }}
  validations:
    - expression: '"polydra.dev/class" in oldObject.metadata.?labels.orValue({})'
      message: the uninstall job may delete only generated DeviceClasses
---
{{ include "polydra.accountPolicy" (merge (dict "name" "polydra-after-uninstall-nodes" "group" "" "resource" "nodes") $job) }}
  variables:
    {{- include "polydra.nodeChanges" . | nindent 4 }}
  validations:
    - expression: >-
        {{ include "polydra.onlyAgentMetadata" . }} &&
        variables.labels.all(key, !(key in object.metadata.?labels.orValue({}))) &&
        {{ include "polydra.onlyAgentTaint" . }} &&
        object.spec.?taints.orValue([]).all(taint, taint in oldObject.spec.?taints.orValue([]))
      message: of a node, the uninstall job may only remove the agent's labels and taint
---
{{ include "polydra.accountPolicy" (merge (dict "name" "polydra-after-uninstall-conditions" "group" "" "resource" "nodes/status") $job) }}
  variables:
    {{- include "polydra.nodeChanges" . | nindent 4 }}
  validations:
    - expression: >-
        variables.metadata.all(key, key == "managedFields") &&
        {{ include "polydra.changedKeys" (list "dyn(oldObject.status)" "dyn(object.status)") }}.all(field, field == "conditions") &&
        object.status.?conditions.orValue([]) == oldObject.status.?conditions.orValue([]).filter(condition, !(condition.type in {{ include "polydra.agentConditions" . }}))
      message: of a node's status, the uninstall job may only remove the agent's conditions
