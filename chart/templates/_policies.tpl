{{- /*
A binding, and the start of its admission policy, up to the variables. The policy checks one service account's writes to
one resource. The required arguments are `root`, `name`, `account`, `group` and `resource`, and `operations` and
`annotations` are optional. With `objectLabels`, the policy checks only objects that have those labels. With `eachOf`,
which names a kind of the API v1, the policy is evaluated once for each object of that kind in the request's namespace,
with that object as `params`.
*/}}
{{- define "polydra.accountPolicy" -}}
{{- $metadata := dict "name" .name "labels" (include "polydra.labels" .root | fromYaml) }}
{{- with .annotations }}{{ $_ := set $metadata "annotations" . }}{{ end -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{ toJson $metadata }}
spec:
  policyName: {{ .name }}
  validationActions: [Deny]
  {{- if .eachOf }}
  paramRef: {selector: {}, parameterNotFoundAction: Deny}
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{ toJson $metadata }}
spec:
  failurePolicy: Fail
  {{- with .eachOf }}
  paramKind: {apiVersion: v1, kind: {{ . }}}
  {{- end }}
  matchConstraints:
    {{- with .objectLabels }}
    objectSelector: {matchLabels: {{ toJson . }}}
    {{- end }}
    resourceRules:
      - apiGroups: [{{ .group | quote }}]
        apiVersions: ["*"]
        operations: {{ .operations | default (list "CREATE" "UPDATE" "DELETE") | toJson }}
        resources: [{{ .resource }}]
        scope: "*"
  matchConditions:
    - name: {{ .condition | default "is-the-account" }}
      expression: request.userInfo.username == "system:serviceaccount:{{ .root.Release.Namespace }}:{{ .account }}"
{{- end }}

{{- /* The start of a policy that confines an agent to its own node. The caller continues with its own variables. */}}
{{- define "polydra.agentPolicy" -}}
{{ include "polydra.accountPolicy" (merge (dict "account" "polydra-node" "condition" "is-an-agent") .) }}
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
{{- end }}

{{- define "polydra.controllerPolicy" -}}
{{ include "polydra.accountPolicy" (merge (dict "account" "polydra-controller" "condition" "is-the-controller") .) }}
{{- end }}

{{/* The keys that differ between two maps, as CEL. */}}
{{- define "polydra.changedKeys" -}}
({{ first . }}.filter(key, !(key in {{ last . }})) + {{ last . }}.filter(key, !(key in {{ first . }}) || {{ first . }}[key] != {{ last . }}[key]))
{{- end }}

{{- /*
A validation that refuses what could block a deletion. A finalizer would hold up an uninstall, and a blocking owner
reference would hold up the deletion of the owner.
*/}}
{{- define "polydra.blocksNoDeletion" -}}
- expression: >-
    request.operation == "DELETE" ||
    object.metadata.?finalizers.orValue([]).all(name, request.operation == "UPDATE" && name in oldObject.metadata.?finalizers.orValue([])) &&
    object.metadata.?ownerReferences.orValue([]).all(owner,
    owner.apiVersion == "v1" && owner.kind == "Node" && owner.name == variables.node && !owner.?blockOwnerDeletion.orValue(false))
  message: this agent may add no finalizer, and no owner but its node
{{- end }}

{{- /* Whether the label `key` is one that an agent writes, in CEL. */}}
{{- define "polydra.isAgentLabel" -}}
(key.startsWith("polydra.dev/count.") || key in ["polydra.dev/fabric", "polydra.dev/peer-fabric", "polydra.dev/peer-index", "polydra.dev/services", "polydra.dev/topology"] || (key.matches({{ include "polydra.vendorLabels" . | quote }}) && (key.endsWith(".config.state") || !key.matches("/gpu[.](deploy[.]|present$|workload[.])|[.]config"))))
{{- end }}

{{- /* Whether `taint` is the agent's, in CEL. A taint with the same key and a value belongs to someone else. */}}
{{- define "polydra.isAgentTaint" -}}
(taint.key == "polydra.dev/migrating" && taint.?value.orValue("") == "")
{{- end }}

{{- /*
Whether a request changes only the parts of a Node that an agent writes, in CEL. It needs the variables of
polydra.nodeChanges.
*/}}
{{- define "polydra.onlyAgentMetadata" -}}
variables.metadata.all(key, key in ["labels", "annotations", "managedFields"]) && variables.annotations.all(key, key == "polydra.dev/vendor-labels") && variables.labels.all(key, {{ include "polydra.isAgentLabel" . }})
{{- end }}

{{- define "polydra.onlyAgentTaint" -}}
{{- $others := printf "spec.?taints.orValue([]).filter(taint, !%s)" (include "polydra.isAgentTaint" .) -}}
{{ include "polydra.changedKeys" (list "dyn(oldObject.spec)" "dyn(object.spec)") }}.all(key, key == "taints") && object.{{ $others }} == oldObject.{{ $others }}
{{- end }}

{{- /* Policy variables: which keys of a Node's metadata, labels and annotations a request changes. */}}
{{- define "polydra.nodeChanges" -}}
- name: metadata
  expression: {{ include "polydra.changedKeys" (list "dyn(oldObject.metadata)" "dyn(object.metadata)") | quote }}
{{- range list "labels" "annotations" }}
- name: {{ . }}
  expression: {{ include "polydra.changedKeys" (list (printf "oldObject.metadata.?%s.orValue({})" .) (printf "object.metadata.?%s.orValue({})" .)) | quote }}
{{- end }}
{{- end }}

{{- define "polydra.vendorLabels" -}}
^({{ (.Files.Get "families.yaml" | fromYaml).labelPatterns | join "|" }})
{{- end }}

{{- define "polydra.vendorResources" -}}
^({{ (.Files.Get "families.yaml" | fromYaml).resourcePatterns | join "|" }}|polydra[.]dev/)
{{- end }}

{{- /*
A binding, and the start of its admission policy, for a policy that applies to every user. The arguments are `root`,
`name` and the optional `paramRef`.
*/}}
{{- define "polydra.guard" -}}
{{- $metadata := dict "name" .name "labels" (include "polydra.labels" .root | fromYaml) -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{ toJson $metadata }}
spec:
  policyName: {{ .name }}
  validationActions: [Deny]
  {{- with .paramRef }}
  paramRef: {{ toJson . }}
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{ toJson $metadata }}
spec:
  failurePolicy: Fail
{{- end }}

{{- define "polydra.startupTaint" -}}
{{ .Values.startupTaint | default "startup-taint.cluster-autoscaler.kubernetes.io/polydra" }}
{{- end }}

{{- /* The types of the Node conditions that an agent writes, in CEL. */}}
{{- define "polydra.agentConditions" -}}
["AcceleratorNeedsReboot", "AcceleratorNeedsReplacement"]
{{- end }}
