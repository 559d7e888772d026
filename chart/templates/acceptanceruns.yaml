{{- if include "polydra.resourceApi" . }}
# An AcceptanceRun holds a result of `polydra accept`. It is cluster-scoped, so that it outlives the namespace of the
# trial, and so that the users of that namespace cannot write it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: acceptanceruns.polydra.dev
  labels: {{- include "polydra.labels" . | nindent 4 }}
  annotations: {{- include "polydra.keep" . | nindent 4 }}
spec: {{- .Files.Get "definitions/acceptanceruns.yaml" | nindent 2 }}
{{- end }}
