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

{{- /* Not empty if telemetry takes a token. */}}
{{- define "polydra.hasToken" -}}
{{ if ne ((.Values.metrics).token | default "generated") "none" }}true{{ end }}
{{- end }}

{{- define "polydra.image" -}}
{{- $name := list (trimSuffix "/" .Values.image.registry) .Values.image.repository | compact | join "/" -}}
image: {{ printf "%s:%s" $name (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/*
The newest version that the cluster serves, or nothing. Without a cluster, which shows in that no
kind is known, it is v1 unless --api-versions says otherwise.
*/}}
{{- define "polydra.resourceApi" -}}
{{- $chosen := ternary "" "resource.k8s.io/v1" (.Capabilities.APIVersions.Has "v1/Pod") -}}
{{- range list "v1beta1" "v1beta2" "v1" -}}
{{- if $.Capabilities.APIVersions.Has (printf "resource.k8s.io/%s/DeviceClass" .) }}{{ $chosen = printf "resource.k8s.io/%s" . }}{{ end -}}
{{- end -}}
{{ $chosen }}
{{- end }}

{{/* The keys that differ between two maps, as CEL. */}}
{{- define "polydra.changedKeys" -}}
({{ first . }}.filter(key, !(key in {{ last . }})) + {{ last . }}.filter(key, !(key in {{ first . }}) || {{ first . }}[key] != {{ last . }}[key]))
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

{{- /* Policy variables: which keys of a Node's metadata, labels and annotations a request changes. */}}
{{- define "polydra.nodeChanges" -}}
- name: metadata
  expression: {{ include "polydra.changedKeys" (list "dyn(oldObject.metadata)" "dyn(object.metadata)") | quote }}
{{- range list "labels" "annotations" }}
- name: {{ . }}
  expression: {{ include "polydra.changedKeys" (list (printf "oldObject.metadata.?%s.orValue({})" .) (printf "object.metadata.?%s.orValue({})" .)) | quote }}
{{- end }}
{{- end }}

{{- define "polydra.vendorLabels" -}}
^(nvidia[.]com/(gpu[.]|cuda[.]|mig[.-]|mps[.]capable$)|(beta[.])?amd[.]com/gpu[.]|gpu[.]intel[.]com/|habana[.]ai/|cloud[.]google[.]com/gke-(tpu-topology|tpu-ici-resiliency|accelerator-count)$|neuron[.]amazonaws[.]com/ultraserver-)
{{- end }}

{{- define "polydra.vendorResources" -}}
^(nvidia[.]com/|amd[.]com/|[gn]pu[.]intel[.]com/|habana[.]ai/|google[.]com/tpu$|aws[.]amazon[.]com/neuron|polydra[.]dev/)
{{- end }}
