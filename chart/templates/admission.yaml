{{ include "polydra.agentPolicy" (dict "root" . "name" "polydra-node" "group" "resource.k8s.io" "resource" "resourceslices") }}
    - name: slice
      expression: 'request.operation == "DELETE" ? oldObject : object'
  validations:
    - expression: variables.node != ""
      message: a Polydra agent needs a token that is bound to its pod
    - expression: variables.slice.spec.?nodeName.orValue("") == variables.node && variables.slice.spec.driver == "polydra.dev"
      messageExpression: '"this agent may change only the polydra.dev slices of node " + variables.node'
    # An agent that used another node's pool name or slice name could displace that node's devices.
    - expression: >-
        request.operation == "DELETE" || (object.spec.pool.name == variables.node &&
        (size(variables.node) > 235 || (size(object.metadata.name) > 5 &&
        object.metadata.name.substring(5) == "-polydra.dev-" + variables.node)))
      messageExpression: '"this agent must name its pool and slices after node " + variables.node'
    {{- include "polydra.blocksNoDeletion" . | nindent 4 }}
---
{{ include "polydra.agentPolicy" (dict "root" . "name" "polydra-node-labels" "group" "" "resource" "nodes") }}
    {{- include "polydra.nodeChanges" . | nindent 4 }}
  validations:
    - expression: >-
        object.metadata.name == variables.node && {{ include "polydra.onlyAgentMetadata" . }}
      messageExpression: '"this agent may change only the count, fabric, peer, services, topology and vendor labels of node " + variables.node'
    # The uninstall Job removes the labels that this annotation names.
    - expression: >-
        size(variables.annotations) == 0 ||
        object.metadata.?annotations[?"polydra.dev/vendor-labels"].orValue("").split(",").all(key,
        key == "" || {{ include "polydra.isAgentLabel" . }})
      message: this agent may name only vendor labels in polydra.dev/vendor-labels
    - expression: >-
        ({{ include "polydra.onlyAgentTaint" . }} ||
        {{ include "polydra.changedKeys" (list "dyn(oldObject.spec)" "dyn(object.spec)") }}.all(key, key == "taints") &&
        object.spec.?taints.orValue([]) == oldObject.spec.?taints.orValue([]).filter(taint, taint.key != {{ include "polydra.startupTaint" . | toJson }})) &&
        object.spec.?taints.orValue([]).all(taint, taint.effect == "NoSchedule" || taint in oldObject.spec.?taints.orValue([]))
      message: of a node's spec, this agent may change only the taint polydra.dev/migrating:NoSchedule, and remove the start-up taint
---
{{ include "polydra.agentPolicy" (dict "root" . "name" "polydra-node-resources" "group" "" "resource" "nodes/status") }}
    {{- include "polydra.nodeChanges" . | nindent 4 }}
    {{- range $name, $object := dict "before" "oldObject" "after" "object" }}
    - name: {{ $name }}
      expression: {{ $object }}.status.?conditions.orValue([]).filter(condition, !(condition.type in {{ include "polydra.agentConditions" $ }}))
    {{- end }}
  validations:
    - expression: >-
        object.metadata.name == variables.node && variables.metadata.all(key, key == "managedFields") &&
        {{ include "polydra.changedKeys" (list "dyn(oldObject.status)" "dyn(object.status)") }}.all(field,
        field == "conditions" ? variables.before == variables.after : field in ["capacity", "allocatable"] &&
        {{ include "polydra.changedKeys" (list "dyn(oldObject.status)[field]" "dyn(object.status)[field]") }}.all(key,
        !(key in dyn(object.status)[field]) && dyn(oldObject.status).allocatable[key] == "0" &&
        key.matches({{ include "polydra.vendorResources" . | quote }})))
      messageExpression: '"this agent may only remove an unused accelerator resource from, and set its two conditions in, the status of node " + variables.node'
---
{{ include "polydra.agentPolicy" (dict "root" . "name" "polydra-node-status" "group" "polydra.dev" "resource" "acceleratornodes") }}
  validations:
    - expression: object.metadata.name == variables.node
      messageExpression: '"this agent may change only the AcceleratorNode " + variables.node'
    {{- include "polydra.blocksNoDeletion" . | nindent 4 }}
---
{{ include "polydra.agentPolicy" (dict "root" . "name" "polydra-node-events" "group" "" "resource" "events") }}
  validations:
    # The controller skips a record whose event exists, so an agent must not be able to take that event's name.
    - expression: >-
        object.involvedObject.?kind.orValue("") == "Node" ?
        object.involvedObject.name == variables.node && request.namespace == "default" :
        variables.node != "" && object.involvedObject.?kind.orValue("") == "Pod" && object.metadata.name.startsWith("agent.") &&
        object.metadata.?labels[?"polydra.dev/recorded-by"].orValue("") == "agent" &&
        object.?reason.orValue("") in ["AllocationRecord", "DeviceUnhealthy", "DeviceRecovered", "EvictedForDeviceFault", "EvictionBlocked"]
      messageExpression: '"this agent may record events only of node " + variables.node + ", and of its pods'' devices"'
    {{- include "polydra.blocksNoDeletion" . | nindent 4 }}
---
{{- /* An event does not say where its pod runs, so this policy searches the namespace's pods for it. */}}
{{ include "polydra.agentPolicy" (dict "root" . "name" "polydra-node-pod-events" "group" "" "resource" "events" "eachOf" "Pod" "objectLabels" (dict "polydra.dev/recorded-by" "agent")) }}
  validations:
    - expression: >-
        (params.metadata.name != object.involvedObject.?name.orValue("") && params.metadata.uid != object.involvedObject.?uid.orValue("")) ||
        params.spec.?nodeName.orValue("") == variables.node
      messageExpression: '"this agent may record events only of the pods of node " + variables.node'
