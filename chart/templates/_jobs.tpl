{{- /*
A hook's Job that runs one command of the image. Its arguments are root, command, event and weight;
flags follow the command, and pod and container add or replace fields of those.

kubectl applies hooks like any other object, and cannot change a Job's pod. So the name ends in a digest of
the pod and of input, which is whatever else the outcome depends on.
*/}}
{{- define "polydra.hookJob" -}}
{{- $container := merge (.container | default dict) (dict
  "name" .command
  "args" (prepend (.flags | default list) .command)
  "terminationMessagePolicy" "FallbackToLogsOnError"
  "securityContext" (include "polydra.unprivileged" .root | fromYaml)) (include "polydra.image" .root | fromYaml) }}
{{- /* Any live node will do: the accelerator nodes may be all there is, or all gone. */}}
{{- $pod := merge .pod (dict
  "restartPolicy" "Never"
  "tolerations" (list (dict "operator" "Exists" "effect" "NoSchedule"))
  "nodeSelector" (dict "kubernetes.io/os" "linux")
  "imagePullSecrets" .root.Values.imagePullSecrets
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
  backoffLimit: 0
  # A pod whose image does not exist would otherwise wait for ever.
  activeDeadlineSeconds: 900
  template:
    spec: {{- include "polydra.unlessEmpty" $pod | nindent 6 }}
{{- end }}
