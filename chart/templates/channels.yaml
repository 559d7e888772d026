{{- /*
An agent gives a claim the channel that its labels name, so only the controller may write those. The policy is there
even without a controller, since the agents would still obey the labels.
*/}}
{{ include "polydra.guard" (dict "root" . "name" "polydra-channels") }}
  matchConstraints:
    # This matches a claim that has the label before the request or after it.
    objectSelector:
      matchExpressions: [{key: polydra.dev/channel, operator: Exists}]
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [resourceclaims, resourceclaims/status]
        scope: "*"
  validations:
    - expression: >-
        request.operation == "CREATE"
        ? request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:polydra-controller"
        : ["polydra.dev/channel", "polydra.dev/channel-fabric", "polydra.dev/channel-job"].all(key,
        object.metadata.?labels[?key].orValue("-") == oldObject.metadata.?labels[?key].orValue("-"))
      message: only Polydra's controller gives a claim a channel, and nobody can change that
    # A claim that went while its pod ran on would free its channel for another job.
    - expression: >-
        request.operation == "CREATE" || !dyn(object).?status.?allocation.hasValue() ||
        !("resource.kubernetes.io/delete-protection" in oldObject.metadata.?finalizers.orValue([])) ||
        "resource.kubernetes.io/delete-protection" in object.metadata.?finalizers.orValue([])
      message: a claim with a channel keeps its finalizer for as long as it is allocated
