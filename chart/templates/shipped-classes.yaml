{{- /*
In release 0.1.0, controller.shippedClasses created three classes at the install, and an upgrade never brought one back.
So the value is right to do nothing in an upgrade, but a first install with it would lack the classes that it asks for.

GitOps tools render each upgrade as an install, so a first install is known by a cluster that has no classes' CRD. Helm
lists v1/Pod only if it has been told what the cluster serves.
*/}}
{{- $served := .Capabilities.APIVersions }}
{{- $isFirstInstall := and .Release.IsInstall ($served.Has "v1/Pod") (not ($served.Has "polydra.dev/v1beta1/AcceleratorClass")) }}
{{- if and (.Values.controller).shippedClasses $isFirstInstall (include "polydra.hasController" .) }}
{{- fail "controller.shippedClasses: the chart no longer creates classes. Remove the value and install again. Then run `polydra new-class NAME | kubectl apply -f -` for high-memory-training, cost-optimized-inference or edge-inference" }}
{{- end }}
