{{- /*
The Job of a Helm hook, which runs one command of the image. The required arguments are `root`, `command`, `event` and
`weight`. The optional `flags` follow the command, and `pod` and `container` add or replace fields of the pod and its
container.

kubectl applies hooks like any other object, and cannot change a Job's pod. So the Job's name ends in a digest of the
pod and of the argument `input`, which holds anything else that the outcome depends on.
*/}}
{{- define "polydra.hookJob" -}}
{{- $container := merge (.container | default dict) (dict
  "name" .command
  "args" (prepend (.flags | default list) .command)
  "terminationMessagePolicy" "FallbackToLogsOnError"
  "securityContext" (include "polydra.unprivileged" .root | fromYaml)) (include "polydra.image" .root | fromYaml) }}
{{- $values := .root.Values }}
{{- /* The Job may run on any live node, because a cluster may have only accelerator nodes, or none left. */}}
{{- $tolerations := list (dict "operator" "Exists" "effect" "NoSchedule") }}
{{- /*
These tolerations match no taint. Without them, Kubernetes adds ones that do, and the scheduler may pick a dead node.
*/}}
{{- range list "not-ready" "unreachable" }}
{{- $tolerations = append $tolerations (dict "key" (print "node.kubernetes.io/" .) "operator" "Equal" "value" "never" "effect" "NoExecute") }}
{{- end }}
{{- /* The Job prefers the agents' nodes, because the image is known to run there. */}}
{{- $terms := dig "nodeAffinity" "requiredDuringSchedulingIgnoredDuringExecution" "nodeSelectorTerms" list ($values.affinity | default dict) }}
{{- $labels := list }}
{{- range $key, $value := $values.nodeSelector }}{{ $labels = append $labels (dict "key" $key "operator" "In" "values" (list $value)) }}{{ end }}
{{- if $labels }}{{ $terms = append $terms (dict "matchExpressions" $labels) }}{{ end }}
{{- $preferences := list }}
{{- range $terms }}{{ $preferences = append $preferences (dict "weight" 100 "preference" .) }}{{ end }}
{{- $pod := merge .pod (dict
  "restartPolicy" "Never"
  "tolerations" (concat $tolerations (($values.controller).tolerations | default list))
  "nodeSelector" (merge (dict "kubernetes.io/os" "linux") (pick ($values.nodeSelector | default dict) "kubernetes.io/arch"))
  "affinity" (ternary dict (dict "nodeAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" $preferences)) (empty $preferences))
  "imagePullSecrets" $values.imagePullSecrets
  "containers" (list $container)) -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: polydra-{{ .command }}-{{ list $pod .input | toJson | sha256sum | trunc 8 }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{- include "polydra.labels" .root | nindent 4 }}
    app.kubernetes.io/component: {{ .command }}
  annotations:
    helm.sh/hook: {{ .event }}
    helm.sh/hook-weight: {{ .weight | quote }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
    helm.sh/hook-output-log-policy: hook-failed
spec:
  # If the command fails, the Job fails at once. If a node rejects the pod, as under disk pressure, the Job retries.
  backoffLimit: 4
  podFailurePolicy:
    rules:
      - {action: FailJob, onExitCodes: {operator: NotIn, values: [0]}}
  # Without a deadline, a pod whose image does not exist would wait forever.
  activeDeadlineSeconds: 900
  template:
    spec: {{- include "polydra.unlessEmpty" $pod | nindent 6 }}
{{- end }}
