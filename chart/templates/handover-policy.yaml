{{- /*
Of two pods on a node, the DaemonSet controller deletes the older as soon as that is unready, whatever the
state of the newer. A kubelet's restart, an API outage and a missed heartbeat each make a working agent
unready for a moment, and no probe can hide the last. So this policy refuses that deletion.

It is evaluated once for each agent, as params. A refusal also holds up the rest of the rollout, so it
spares an agent that has never been ready, or that stopped being so long before its successor was made.
*/}}
{{- $agents := dict "matchLabels" (include "polydra.agentSelector" . | fromYaml) }}
{{- $eachAgent := dict "namespace" .Release.Namespace "selector" $agents "parameterNotFoundAction" "Allow" -}}
{{ include "polydra.guard" (dict "root" . "name" "polydra-handover" "paramRef" $eachAgent) }}
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}}
    objectSelector: {{ toJson $agents }}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods], scope: Namespaced}
  matchConditions:
    # A pod that has ended gets no grace period either.
    - name: is-not-forced
      expression: request.options.?gracePeriodSeconds.orValue(1) != 0 && !has(dyn(oldObject).metadata.deletionTimestamp)
    # Until a DaemonSet's pod is scheduled, only its affinity names its node.
    - name: has-a-successor
      expression: >-
        dyn(params).spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms.orValue([]).exists(term,
        term.?matchFields.orValue([]).exists(field, dyn(oldObject).spec.?nodeName.orValue("") in field.values)) &&
        timestamp(dyn(params).metadata.creationTimestamp) > timestamp(dyn(oldObject).metadata.creationTimestamp) &&
        !has(dyn(params).metadata.deletionTimestamp)
    # Up to Kubernetes 1.34, a kubelet that starts calls each running pod ready until it has probed it. Beside
    # a ready agent, minReadySeconds outlasts that. An unready one must have failed well before, by the kubelet's word.
    # Nor does it count if the old agent has recovered in that same moment, since a deletion may still be on its way.
    - name: successor-is-unproven
      expression: >-
        !dyn(params).status.?conditions.orValue([]).exists(successor, successor.type == "Ready" && successor.status == "True" &&
        dyn(oldObject).status.?conditions.orValue([]).exists(condition,
        condition.type == "Ready" && condition.status == "True" &&
        !(timestamp(condition.lastTransitionTime) >= timestamp(dyn(params).metadata.creationTimestamp) + duration("1s") &&
        timestamp(condition.lastTransitionTime) > timestamp(successor.lastTransitionTime) - duration("2s") &&
        timestamp(condition.lastTransitionTime) < timestamp(successor.lastTransitionTime) + duration("10s")) ||
        condition.type == "ContainersReady" && condition.status == "False" &&
        timestamp(condition.lastTransitionTime) < timestamp(successor.lastTransitionTime) - duration("10s")))
  validations:
    # A pod that has never been ready has had that condition since it started.
    - expression: >-
        !has(dyn(oldObject).status.startTime) || !dyn(oldObject).status.?conditions.orValue([]).exists(condition,
        condition.type == "Ready" && (condition.status == "True" ||
        timestamp(condition.lastTransitionTime) > timestamp(dyn(oldObject).status.startTime) + duration("1s") &&
        timestamp(condition.lastTransitionTime) > timestamp(dyn(params).metadata.creationTimestamp) - duration("1h")))
      reason: Forbidden
      messageExpression: >-
        "this agent stays until its successor " + string(dyn(params).metadata.name) +
        " is ready. Mend or roll back the upgrade. If the node is down, or fails a check with either agent, mend it or delete this pod with --force"
