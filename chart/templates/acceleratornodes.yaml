# This CRD is a template because Helm never upgrades what is in crds/. Unlike the other CRDs, it is removed with the
# chart, because the agents can write these objects again.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: acceleratornodes.polydra.dev
  labels: {{- include "polydra.labels" . | nindent 4 }}
spec: {{- .Files.Get "definitions/acceleratornodes.yaml" | nindent 2 }}
