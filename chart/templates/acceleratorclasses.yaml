{{- if include "polydra.resourceApi" . }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: acceleratorclasses.polydra.dev
  labels: {{- include "polydra.labels" . | nindent 4 }}
  annotations: {{- include "polydra.keep" . | nindent 4 }}
spec: {{- .Files.Get "definitions/acceleratorclasses.yaml" | nindent 2 }}
{{- end }}
