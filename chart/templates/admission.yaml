{{ include "polydra.agentPolicy" (dict "root" . "name" "polydra-node" "group" "resource.k8s.io" "resource" "resourceslices") }}
    - name: slice
      expression: 'request.operation == "DELETE" ? oldObject : object'
  validations:
    - expression: variables.node != ""
      message: a Polydra agent needs a token that is bound to its pod
    - expression: variables.slice.spec.?nodeName.orValue("") == variables.node && variables.slice.spec.driver == "polydra.dev"
      messageExpression: '"this agent may change only the polydra.dev slices of node " + variables.node'
    # Under another node's pool name or slice name, it could displace that node's devices.
    - expression: >-
        request.operation == "DELETE" || (object.spec.pool.name == variables.node &&
        (size(variables.node) > 235 || (size(object.metadata.name) > 5 &&
        object.metadata.name.substring(5) == "-polydra.dev-" + variables.node)))
      messageExpression: '"this agent must name its pool and slices after node " + variables.node'
---
{{ include "polydra.agentPolicy" (dict "root" . "name" "polydra-node-labels" "group" "" "resource" "nodes") }}
    - name: before
      expression: oldObject.metadata.?labels.orValue({})
    - name: after
      expression: object.metadata.?labels.orValue({})
    - name: changed
      expression: >-
        variables.before.filter(key, !(key in variables.after)) +
        variables.after.filter(key, !(key in variables.before) || variables.before[key] != variables.after[key])
  validations:
    - expression: >-
        object.metadata.name == variables.node && object.spec == oldObject.spec &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        dyn(object.metadata).?ownerReferences == dyn(oldObject.metadata).?ownerReferences &&
        variables.changed.all(key, key.startsWith("polydra.dev/count.") || key in ["polydra.dev/fabric", "polydra.dev/topology"])
      messageExpression: '"this agent may change only the count, fabric and topology labels of node " + variables.node'
---
{{ include "polydra.agentPolicy" (dict "root" . "name" "polydra-node-status" "group" "polydra.dev" "resource" "acceleratornodes") }}
  validations:
    - expression: object.metadata.name == variables.node
      messageExpression: '"this agent may change only the AcceleratorNode " + variables.node'
---
{{ include "polydra.agentPolicy" (dict "root" . "name" "polydra-node-events" "group" "" "resource" "events") }}
  validations:
    - expression: object.involvedObject.?kind.orValue("") == "Node" && object.involvedObject.name == variables.node
      messageExpression: '"this agent may record events only of node " + variables.node'
