{{- /*
Helm stores a release's status as `uninstalling` before it runs a pre-delete hook. If the hook refuses, the status
stays, and Helm will no longer upgrade the release. This policy stops Helm from storing that status. Helm only logs that
failure, so an uninstall proceeds as usual, and a refused uninstall leaves the release deployed.
*/ -}}
{{ include "polydra.guard" (dict "root" . "name" "polydra-release-status") }}
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}}
    objectSelector: {matchLabels: {owner: helm, name: {{ .Release.Name | quote }}, status: uninstalling}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [secrets, configmaps], scope: Namespaced}
  validations:
    - expression: dyn(object).metadata.?labels.?status.orValue("") != "uninstalling"
      message: this is expected, and the uninstall goes on. The release keeps its status in case that is refused
{{- if include "polydra.resourceApi" . }}
---
{{- /*
kubectl ignores the annotations that keep these objects, so this policy protects them. `kubectl delete -f` reaches them
before it deletes the policy.
*/}}
{{ include "polydra.guard" (dict "root" . "name" "polydra-kept-resources") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: [v1]
        operations: [DELETE]
        resources: [customresourcedefinitions]
        resourceNames: [acceleratorclasses.polydra.dev, acceptanceruns.polydra.dev]
        scope: Cluster
  validations:
    - expression: "false"
      reason: Forbidden
      message: this would delete your classes or their runs, which outlive Polydra. To purge them, delete this again once Polydra is removed
{{- end }}
