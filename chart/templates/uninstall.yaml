{{- /* Each hook's account exists only while that hook runs, and may do only its job. */}}
{{- $hooks := dict
  "before-uninstall" (dict "event" "pre-delete" "resource" "resourceclaims" "verb" "list")
  "after-uninstall" (dict "event" "post-delete" "resource" "resourceslices" "verb" "deletecollection") }}
{{- range $command, $hook := $hooks }}
{{- $name := printf "polydra-%s" $command }}
{{- $annotations := dict "helm.sh/hook" $hook.event "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $global := dict "name" $name "labels" (include "polydra.labels" $ | fromYaml) "annotations" $annotations }}
{{- $local := merge (dict "namespace" $.Release.Namespace) $global }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $name "namespace" $.Release.Namespace) }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $local }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ toJson $global }}
rules:
  - {apiGroups: [resource.k8s.io], resources: [{{ $hook.resource }}], verbs: [{{ $hook.verb }}]}
  {{- if eq $command "after-uninstall" }}
  # The policies in uninstall-policies.yaml restrict what this account deletes and patches.
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [deletecollection]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ toJson $global }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: {{ toJson $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ toJson $local }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  {{- if eq $command "before-uninstall" }}
  - {apiGroups: [""], resources: [pods/proxy], verbs: [get]}
  {{- else }}
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [polydra-node], verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ toJson $local }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: {{ toJson $subjects }}
---
{{- $flags := list
  (printf "--agent-selector=%s" (include "polydra.agentSelector" $ | replace ": " "=" | replace "\n" ","))
  (printf "--agent-port=%s" (include "polydra.agentPort" $)) }}
{{ include "polydra.hookJob" (dict "root" $ "command" $command "flags" $flags "event" $hook.event "weight" 1 "pod" (dict "serviceAccountName" $name)) }}
{{- end }}
