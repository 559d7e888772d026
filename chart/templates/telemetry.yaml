{{- if include "polydra.makesToken" . }}
apiVersion: v1
kind: Secret
metadata:
  name: polydra-telemetry
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "polydra.labels" . | nindent 4 }}
# The chart must own at least one key. Otherwise a client-side apply would remove all of the data, or patch it every
# time.
data:
  note: {{ b64enc "Polydra's controller adds the key token, and a copy of it.\n" }}
---
{{- end }}
# This role is for people who run `polydra top`, and the chart does not bind it. It is a Role, because the same rules in
# a ClusterRole would give access to every pod in the cluster.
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
