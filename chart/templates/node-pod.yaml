{{- /* An agent marks its pod once it has passed its checks. The policy polydra-handover reads that mark. */ -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: polydra-node-pod
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "polydra.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: polydra-node-pod
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "polydra.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: polydra-node-pod}
subjects:
  - {kind: ServiceAccount, name: polydra-node, namespace: {{ .Release.Namespace | quote }}}
---
{{ include "polydra.agentPolicy" (dict "root" . "name" "polydra-node-pod" "group" "" "resource" "pods/status") }}
    {{- range $name, $object := dict "before" "oldObject" "after" "object" }}
    - name: {{ $name }}
      expression: {{ $object }}.status.?conditions.orValue([]).filter(condition, condition.type != "polydra.dev/ChecksPassed")
    {{- end }}
  validations:
    - expression: >-
        dyn(oldObject.metadata).uid == request.userInfo.?extra[?"authentication.kubernetes.io/pod-uid"][?0].orValue("") &&
        variables.before == variables.after &&
        {{ include "polydra.changedKeys" (list "dyn(oldObject.metadata)" "dyn(object.metadata)") }}.all(key, key == "managedFields") &&
        {{ include "polydra.changedKeys" (list "dyn(oldObject.status)" "dyn(object.status)") }}.all(key, key == "conditions")
      message: this agent may change only the condition polydra.dev/ChecksPassed of its own pod
