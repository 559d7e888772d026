{{/* The driver's name is cluster-wide, so there is one release and its objects have fixed names. */}}
{{- define "polydra.labels" -}}
app.kubernetes.io/name: polydra
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "polydra.agentSelector" -}}
app.kubernetes.io/name: polydra
app.kubernetes.io/component: node
{{- end }}

{{- define "polydra.agentPort" -}}8080{{- end }}

{{- /* Not empty if reading telemetry needs a token. */}}
{{- define "polydra.hasToken" -}}
{{ if ne ((.Values.metrics).token | default "generated") "none" }}true{{ end }}
{{- end }}

{{- /* Not empty on OpenShift. */}}
{{- define "polydra.isOpenShift" -}}
{{- $isDetected := .Capabilities.APIVersions.Has "security.openshift.io/v1" -}}
{{ if ternary .Values.openShift $isDetected (kindIs "bool" .Values.openShift) }}true{{ end }}
{{- end }}

{{- /* Not empty if the agent evicts pods for a driver upgrade. */}}
{{- define "polydra.evicts" -}}
{{ if dig "evict" true (.Values.driverUpgrade | default dict) }}true{{ end }}
{{- end }}

{{- /* The security context of every container but the agent's. It meets Pod Security's level restricted. */}}
{{- define "polydra.unprivileged" -}}
runAsNonRoot: true
{{- /* OpenShift refuses a user outside the namespace's range, and fills in one that is within it. */}}
{{- if not (include "polydra.isOpenShift" .) }}
runAsUser: 65534
runAsGroup: 65534
{{- end }}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "polydra.image" -}}
{{- $name := list (trimSuffix "/" .Values.image.registry) .Values.image.repository | compact | join "/" -}}
{{- $tagged := printf "%s:%s" $name (.Values.image.tag | default .Chart.AppVersion) -}}
image: {{ list $tagged .Values.image.digest | compact | join "@" | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/*
The newest version of resource.k8s.io that the cluster serves, or nothing. When Helm renders without a cluster, it knows
no kinds, not even Pod. The version is then v1, unless --api-versions names another.
*/}}
{{- define "polydra.resourceApi" -}}
{{- $chosen := ternary "" "resource.k8s.io/v1" (.Capabilities.APIVersions.Has "v1/Pod") -}}
{{- range list "v1beta1" "v1beta2" "v1" -}}
{{- if $.Capabilities.APIVersions.Has (printf "resource.k8s.io/%s/DeviceClass" .) }}{{ $chosen = printf "resource.k8s.io/%s" . }}{{ end -}}
{{- end -}}
{{ $chosen }}
{{- end }}

{{/* Kubernetes expands $(NAME) in a variable's value, unless the $ is doubled. */}}
{{- define "polydra.literal" -}}
{{ . | toString | replace "$" "$$" | toJson }}
{{- end }}

{{- /*
The fields of a dict that have a value. The API server drops an empty field, so kubectl would patch it on every apply.
*/}}
{{- define "polydra.unlessEmpty" -}}
{{- $lines := list }}
{{- range $field, $value := . }}
{{- if or $value (kindIs "bool" $value) }}{{ $lines = append $lines (printf "%s: %s" $field (toJson $value)) }}{{ end }}
{{- end }}
{{- join "\n" $lines }}
{{- end }}

{{- /* The annotations that stop Helm, Argo CD and Flux from ever deleting an object. */}}
{{- define "polydra.keep" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Prune=false,Delete=false
kustomize.toolkit.fluxcd.io/prune: disabled
{{- end }}
