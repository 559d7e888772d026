{{- if include "polydra.resourceApi" . }}
# The results of `polydra accept`. They are cluster-scoped, so that they outlive the namespace of a
# trial and its users cannot write them.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: acceptanceruns.polydra.dev
  labels: {{- include "polydra.labels" . | nindent 4 }}
  annotations: {{- include "polydra.keep" . | nindent 4 }}
spec: {{- .Files.Get "definitions/acceptanceruns.yaml" | nindent 2 }}
{{- end }}
