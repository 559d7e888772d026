{{- /*
In release 0.1.0, controller.shippedClasses created three classes at the install, and an upgrade never brought one back.
So the value is right to do nothing in an upgrade, but an install with it would lack the classes that it asks for.

Without a cluster, as in `helm template`, every lookup is empty and an upgrade cannot be told from an install.
*/}}
{{- if and (.Values.controller).shippedClasses (include "polydra.hasController" .) }}
{{- $missing := list "high-memory-training" "cost-optimized-inference" "edge-inference" }}
{{- if and .Release.IsInstall (lookup "v1" "Namespace" "" "kube-system") }}
{{- if lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "acceleratorclasses.polydra.dev" }}
{{- range (lookup "polydra.dev/v1beta1" "AcceleratorClass" "" "").items }}
{{- $missing = without $missing .metadata.name }}
{{- end }}
{{- end }}
{{- if $missing }}
{{- fail (printf "controller.shippedClasses: the chart no longer creates classes, and this cluster lacks %s. Remove the value and install again. Then run `polydra new-class NAME | kubectl apply -f -` for each class that you need" (join ", " $missing)) }}
{{- end }}
{{- end }}
{{- end }}
