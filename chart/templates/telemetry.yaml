{{- if include "polydra.makesToken" . }}
apiVersion: v1
kind: Secret
metadata:
  name: polydra-telemetry
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "polydra.labels" . | nindent 4 }}
# Without a key of the chart's, a client-side apply would remove all of the data, or patch it for ever.
data:
  note: {{ b64enc "Polydra's controller adds the key token, and a copy of it.\n" }}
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
