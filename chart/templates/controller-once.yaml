{{- /*
This hook runs the controller once, for the telemetry token and the extended-resource classes. Before an upgrade, it
keeps Helm from removing the token and the resource names that an earlier release's manifest contained. If no controller
is installed, the hook also runs after an install or an upgrade.
*/}}
{{- $events := ternary (list "pre-upgrade") list .Release.IsUpgrade }}
{{- if not (include "polydra.hasController" .) }}{{ $events = concat $events (list "post-install" "post-upgrade") }}{{ end }}
{{- $makesToken := include "polydra.makesToken" . }}
{{- $hasDra := include "polydra.resourceApi" . }}
{{- if and $events (or $makesToken (include "polydra.hasExtendedClasses" .)) }}
{{- $name := "polydra-controller-once" }}
{{- $annotations := dict "helm.sh/hook" (join "," $events) "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $labels := merge (dict "app.kubernetes.io/component" "controller-once") (include "polydra.labels" . | fromYaml) }}
{{- $global := dict "name" $name "labels" $labels "annotations" $annotations }}
{{- $local := merge (dict "namespace" .Release.Namespace) $global }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace) }}
{{- $policy := dict "root" . "account" $name "operations" (list "UPDATE") "annotations" (merge (dict "helm.sh/hook-weight" "-1") $annotations) }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $local }}
{{- if $makesToken }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ toJson $local }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [polydra-telemetry], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ toJson $local }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: {{ toJson $subjects }}
---
{{ include "polydra.accountPolicy" (merge (dict "name" (print $name "-token") "group" "" "resource" "secrets") $policy) }}
  validations: {{- include "polydra.onlyMakesToken" . | nindent 4 }}
{{- end }}
{{- if $hasDra }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ toJson $global }}
rules:
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ toJson $global }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: {{ toJson $subjects }}
---
{{ include "polydra.accountPolicy" (merge (dict "name" (print $name "-classes") "group" "resource.k8s.io" "resource" "deviceclasses") $policy) }}
  validations:
    - expression: >-
        {{- include "polydra.onlyNamesResource" . | nindent 8 }}
      message: this job may change only the resource names of the chart's DeviceClasses
{{- end }}
---
{{- $container := dict "command" (list "/usr/bin/polydra-controller") "args" (compact (list "--once" (and $makesToken "--make-token"))) }}
{{- /* The Job has some of the controller's permissions, so it runs only on the controller's nodes. */}}
{{- $pod := merge (dict "serviceAccountName" $name) (pick (.Values.controller | default dict | deepCopy) "nodeSelector" "affinity") }}
{{ include "polydra.hookJob" (dict "root" . "command" "controller-once" "event" (join "," $events) "weight" 1 "pod" $pod "container" $container "input" (list .Values.deviceClasses $hasDra)) }}
{{- end }}
