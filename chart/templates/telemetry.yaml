{{- if eq ((.Values.metrics).token | default "generated") "generated" }}
apiVersion: v1
kind: Secret
metadata:
  name: polydra-telemetry
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "polydra.labels" . | nindent 4 }}
data:
  token: {{ lookup "v1" "Secret" .Release.Namespace "polydra-telemetry" | dig "data" "token" "" | default (randAlphaNum 43 | b64enc) | quote }}
---
{{- end }}
# For people who run `polydra top`. The chart does not bind it. It is a Role, since the same rules
# for the whole cluster would reach into every pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: polydra-telemetry-reader
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "polydra.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods/proxy], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [polydra-telemetry], verbs: [get]}
