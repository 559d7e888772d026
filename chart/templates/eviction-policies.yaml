{{- if include "polydra.evicts" . }}
{{- /*
An Eviction does not say where its pod runs, so the second policy searches the namespace's pods for it. The first policy
requires a label on the agent's evictions, so that the search can skip everyone else's.
*/}}
{{- $target := dict "root" . "group" "" "resource" "pods/eviction" "operations" (list "CREATE") -}}
{{ include "polydra.agentPolicy" (merge (dict "name" "polydra-node-eviction-label") $target) }}
  validations:
    - expression: variables.node != "" && object.metadata.?labels[?"polydra.dev/evicted-by"].orValue("") == "agent"
      message: this agent must label an eviction polydra.dev/evicted-by=agent, and use a token that is bound to its pod
---
{{ include "polydra.agentPolicy" (merge (dict "name" "polydra-node-evictions" "eachOf" "Pod" "objectLabels" (dict "polydra.dev/evicted-by" "agent")) $target) }}
  validations:
    - expression: params.metadata.name != request.name || params.spec.?nodeName.orValue("") == variables.node
      messageExpression: '"this agent may evict only the pods of node " + variables.node'
{{- end }}
