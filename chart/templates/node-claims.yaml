{{- /* An agent writes its devices' facts to a claim's status, and tells the scheduler there that a partition is made. */}}
{{- if include "polydra.resourceApi" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: polydra-node-claims
  labels: {{- include "polydra.labels" . | nindent 4 }}
rules:
  # The agents of release 0.1.0 use patch, and they keep running until an upgrade has succeeded.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status], verbs: [update, patch]}
  # Kubernetes 1.36 and later also require this permission to write a claim's device status.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/driver], resourceNames: [polydra.dev], verbs: ["associated-node:update", "associated-node:patch"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: polydra-node-claims
  labels: {{- include "polydra.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: polydra-node-claims}
subjects:
  - {kind: ServiceAccount, name: polydra-node, namespace: {{ .Release.Namespace | quote }}}
---
{{ include "polydra.agentPolicy" (dict "root" . "name" "polydra-node-claims" "group" "resource.k8s.io" "resource" "resourceclaims/status") }}
    {{- range $name, $object := dict "before" "oldObject" "after" "object" }}
    - name: {{ $name }}
      expression: {{ $object }}.status.?devices.orValue([]).filter(entry, entry.driver != "polydra.dev" || entry.pool != variables.node)
    {{- end }}
  validations:
    - expression: >-
        variables.node != "" && variables.before == variables.after &&
        {{ include "polydra.changedKeys" (list "dyn(oldObject.metadata)" "dyn(object.metadata)") }}.all(key, key == "managedFields") &&
        {{ include "polydra.changedKeys" (list "dyn(oldObject.status)" "dyn(object.status)") }}.all(key, key == "devices")
      messageExpression: '"of a claim, this agent may change only the status of the polydra.dev devices of node " + variables.node'
{{- end }}
