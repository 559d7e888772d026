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

{{- define "polydra.image" -}}
{{- $name := list (trimSuffix "/" .Values.image.registry) .Values.image.repository | compact | join "/" -}}
image: {{ printf "%s:%s" $name (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* The newest version that the cluster serves; v1 when rendering without one. */}}
{{- define "polydra.resourceApi" -}}
{{- $chosen := "v1" -}}
{{- range list "v1beta1" "v1beta2" "v1" -}}
{{- if $.Capabilities.APIVersions.Has (printf "resource.k8s.io/%s/DeviceClass" .) }}{{ $chosen = . }}{{ end -}}
{{- end -}}
resource.k8s.io/{{ $chosen }}
{{- end }}

{{/* Kubernetes expands $(NAME) in a variable's value, unless the $ is doubled. */}}
{{- define "polydra.literal" -}}
{{ . | toString | replace "$" "$$" | toJson }}
{{- end }}

{{- /* A policy that holds an agent to its own node, up to its own variables. */}}
{{- define "polydra.agentPolicy" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .name }}
  labels: {{- include "polydra.labels" .root | nindent 4 }}
spec:
  policyName: {{ .name }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .name }}
  labels: {{- include "polydra.labels" .root | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [{{ .group | quote }}]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [{{ .resource }}]
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .root.Release.Namespace }}:polydra-node"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
{{- end }}
